//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

const (
	helloDepth = 64  // buffers each way
	helloRoom  = 128 // bytes in each
	grhSize    = 40  // the routing header that precedes a UD message

	// The interval between a connection's hellos doubles from the first of these to the second.
	firstInterval = 5 * time.Millisecond
	lastInterval  = 500 * time.Millisecond
)

// handshaker sets up an RC connection when it is first used, by hellos over a UD queue pair. The side
// that has work repeats its hello until a reply says that the other side can receive. Every hello
// describes the sender's whole state, so loss, repeats and both sides starting at once need no cases
// of their own, but for the order that ECE needs.
type handshaker struct {
	endpoint *endpoint
	ud       queuePair
	timeout  time.Duration // for resolving an address, and for the reply to a hello, which needs the peer to poll
	setUps   int           // how many are running
	calls    chan struct{} // has an entry for each set-up that is in the kernel
	buffers  []byte        // helloDepth for receiving, then as many for sending
	free     []uint16      // send buffers
	pending  []*connection // those that wait for a reply
	due      time.Time     // when one of them next needs a hello
}

// helloTimer paces the hellos of one connection.
type helloTimer struct {
	started  bool // this side has work, and so is the one that repeats its hello
	due      time.Time
	interval time.Duration
	waited   time.Duration // the sum of the intervals, which leaves out time that this side did not poll
}

// restart sets the time of the next hello, after one has been sent.
func (t *helloTimer) restart(now time.Time) {
	t.interval = min(max(2*t.interval, firstInterval), lastInterval)
	wait := t.interval + rand.N(t.interval/2) // jitter, so that many senders do not retry together
	t.due = now.Add(wait)
	t.waited += wait
}

func newHandshaker(e *endpoint) handshaker {
	return handshaker{endpoint: e, timeout: time.Minute, calls: make(chan struct{}, maxSetUpCalls), buffers: make([]byte, 2*helloDepth*helloRoom)}
}

// start creates the UD queue pair, and posts its receives.
func (h *handshaker) start() (err error) {
	e := h.endpoint
	h.ud, err = e.queues.createPair(C.IBV_QPT_UD, nil, helloDepth, helloDepth, 0)
	if err != nil {
		return err
	}
	if err := e.queues.startDatagrams(h.ud.qp, 0); err != nil {
		return err
	}
	e.self.QPN = [qpRoles]uint32{h.ud.number(), h.ud.number()}
	for i := range uint16(helloDepth) {
		h.postReceive(i)
		h.free = append(h.free, helloDepth+i)
	}
	return nil
}

func (h *handshaker) buffer(index uint16) []byte { return h.buffers[int(index)*helloRoom:][:helloRoom] }

// request returns a work request, without an opcode, for the first length bytes of a buffer.
func (h *handshaker) request(t tag, buffer uint16, length int) C.struct_vb_request {
	scratch := &h.endpoint.scratch
	return C.struct_vb_request{
		queue: h.ud.sender, id: workID(t, buffer, 0), lkey: scratch.lkey,
		local: C.uint64_t(scratch.address) + C.uint64_t(buffer)*helloRoom, length: C.uint32_t(length),
	}
}

func (h *handshaker) postReceive(buffer uint16) {
	r := h.request(tagHelloReceive, buffer, helloRoom)
	r.opcode = C.VB_RECV
	*h.endpoint.nextRequest() = r
}

// sendHello tells a connection's peer the state of this side. It reports false if no buffer is free.
func (h *handshaker) sendHello(c *connection) bool {
	last := len(h.free) - 1
	if last < 0 {
		return false
	}
	message := hello{From: h.endpoint.self.ID, To: c.peer.ID, QPN: c.number(), PSN: c.psn, ECE: c.ece, Index: c.index}
	if c.state != unconnected {
		message.Flags |= helloReady
	}
	if c.hellos.started && c.state != established {
		message.Flags |= helloWantsReply
	}
	buffer := h.free[last]
	h.free = h.free[:last]
	length := copy(h.buffer(buffer), encode(helloMagic, message))
	r := h.request(tagHelloSend, buffer, length)
	r.opcode, r.flags = C.IBV_WR_SEND, C.IBV_SEND_SIGNALED
	r.ah, r.qpn, r.qkey = c.peer.ah, C.uint32_t(c.peer.QPN[0]), C.uint32_t(c.peer.QKey)
	*h.endpoint.nextRequest() = r
	return true
}

// begin starts the handshake of a connection that has work.
func (h *handshaker) begin(c *connection) {
	c.hellos.started = true
	h.pending = append(h.pending, c)
	h.due = time.Time{}
	if c.qp == nil && c.cancelSetUp == nil {
		h.startSetUp(c, nil)
	}
}

// startSetUp has a goroutine give a connection the address handle and the queue pair that its hello needs, and
// connect that to the peer's if remote is not nil. A connection to the endpoint itself needs no hello.
func (h *handshaker) startSetUp(c *connection, remote *hello) {
	e := h.endpoint
	s := &setUp{
		queues: e.queues, to: &c.peer.address, role: c.role(), remote: remote, lockedBytes: e.regions.PinnedBytes(),
		ah: c.peer.ah, rcPair: c.rcPair,
	}
	ctx, cancel := context.WithCancel(e.lifetime)
	c.cancelSetUp = cancel
	h.setUps++
	timeout := h.timeout
	e.background.Go(func() {
		defer cancel()
		err := s.run(ctx, h.calls, timeout)
		e.mail.post(func() { h.finishSetUp(c, s, err) })
	})
}

// finishSetUp adopts what a set-up has made, and takes the handshake's next step.
func (h *handshaker) finishSetUp(c *connection, s *setUp, err error) {
	e := h.endpoint
	h.setUps--
	h.due = time.Time{}
	c.cancelSetUp, c.rcPair = nil, s.rcPair
	if s.ah != nil {
		c.peer.ah = s.ah
	}
	if err != nil || c.err != nil {
		if c.err == nil && !c.hellos.started && !errors.Is(err, errs.ErrPeerLost) {
			e.breakEndpoint(err) // a limit of this host, which the peer would see only as silence
		}
		e.breakConnection(c, err)
		return
	}
	if s.remote == nil {
		return
	}
	c.state = canReceive
	e.logConnection(c)
	h.heard(c, s.remote)
	if !s.toSelf() {
		h.sendHello(c)
	}
}

// heard lets a connection that can receive post its work, if a hello says that the peer can receive too.
func (h *handshaker) heard(c *connection, message *hello) {
	if message.Flags&helloReady != 0 && c.state == canReceive {
		c.state = established
		h.due = time.Time{}
		h.endpoint.activate(c)
	}
}

// sendDue sends the hellos that are due, and breaks the connections whose peers stay silent.
func (h *handshaker) sendDue() {
	now := time.Now()
	if now.Before(h.due) {
		return
	}
	over := func(c *connection) bool { return c.state == established || c.err != nil }
	h.due = now.Add(lastInterval)
	for _, c := range h.pending {
		switch {
		case over(c) || c.cancelSetUp != nil:
			continue
		case now.Before(c.hellos.due):
		case c.hellos.waited >= h.timeout:
			h.endpoint.breakConnection(c, fmt.Errorf("%w: no answer in %v: the peer has gone or does not poll, or the link to it is "+
				"cut; check the port with `rdma link`", errs.ErrPeerLost, h.timeout))
		default:
			if h.sendHello(c) {
				c.hellos.restart(now)
			}
		}
		if c.hellos.due.Before(h.due) {
			h.due = c.hellos.due
		}
	}
	h.pending = slices.DeleteFunc(h.pending, over)
}

// received handles a datagram that has arrived in a buffer. One from an unknown endpoint is dropped:
// if that is a peer whose Connect is yet to come here, it repeats its hello.
func (h *handshaker) received(buffer uint16, length int) {
	e := h.endpoint
	message, ok := parseHello(h.buffer(buffer)[grhSize:min(max(length, grhSize), helloRoom)])
	h.postReceive(buffer)
	p := e.peersByID[message.From]
	if !ok || message.To != e.self.ID || p == nil {
		return
	}
	c := p.connection(message.Index)
	if c.err != nil || c.cancelSetUp != nil { // a set-up ends with a hello, and the peer repeats its own
		return
	}
	// ECE takes an offer and a reply. If both sides have made an offer, that of the lower ID stands.
	ownOfferStands := c.hellos.started && message.Flags&helloReady == 0 && e.self.ID < p.ID
	if c.state == unconnected && !ownOfferStands {
		h.startSetUp(c, &message)
		return
	}
	h.heard(c, &message)
	if message.Flags&helloWantsReply != 0 {
		h.sendHello(c)
	}
}

// sent frees the buffer of a hello whose send has completed. A failed send stops a UD queue pair,
// so then it is moved back to the state in which it can send.
func (h *handshaker) sent(buffer uint16, status uint32) {
	h.free = append(h.free, buffer)
	if status != C.IBV_WC_SUCCESS && status != C.IBV_WC_WR_FLUSH_ERR {
		e := h.endpoint
		e.breakEndpoint(e.queues.modify(h.ud.qp, C.IBV_QPS_RTS, new(C.struct_ibv_qp_attr), 0))
	}
}
