//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// An RC link is made when it is first used, by hellos over a UD queue pair. The side with work asks,
// again and again, until it hears that the other can receive. Every hello describes the sender's
// whole state, so loss, repeats and both sides asking at once need no cases of their own.

const (
	helloDepth = 64  // buffers each way
	helloRoom  = 128 // bytes in each
	grhSize    = 40  // what precedes a UD message
	firstPause = 5 * time.Millisecond
	lastPause  = 500 * time.Millisecond
)

type greeter struct {
	queuePair
	memory []byte   // helloDepth buffers for receiving, then as many for sending
	free   []uint16 // of the latter
	asking []*link
	due    time.Time // when one of them next needs attention
}

// handshake is how far a link has come.
type handshake struct {
	psn    uint32
	joined bool // it knows the peer's side, and can receive
	ready  bool // so can the peer
	asking bool
	due    time.Time
	pause  time.Duration // between hellos
	waited time.Duration // the sum of the pauses, which leaves out time that this side did not poll
}

func (e *endpoint) startGreeter() (err error) {
	g := &e.greeter
	if g.queuePair, err = e.createPair(C.IBV_QPT_UD, nil, helloDepth, helloDepth, 0); err != nil {
		return err
	}
	if err := e.startDatagrams(g.qp, 0); err != nil {
		return err
	}
	e.self.QPN = [lanes]uint32{uint32(g.qp.qp_num), uint32(g.qp.qp_num)}
	for i := range uint16(helloDepth) {
		e.expectHello(i)
		g.free = append(g.free, helloDepth+i)
	}
	return nil
}

func (e *endpoint) helloRequest(t tag, buffer uint16, length int) C.struct_vb_request {
	return C.struct_vb_request{
		queue: e.greeter.sender, id: workID(t, buffer, 0), lkey: e.spare.lkey,
		local: C.uint64_t(e.spare.key.Base) + C.uint64_t(buffer)*helloRoom, length: C.uint32_t(length),
	}
}

func (e *endpoint) expectHello(buffer uint16) {
	r := e.helloRequest(tagHeard, buffer, helloRoom)
	r.opcode = C.VB_RECV
	*e.request() = r
}

// say sends a link's hello. It reports false if there is no buffer for it now.
func (e *endpoint) say(l *link) bool {
	g := &e.greeter
	if len(g.free) == 0 {
		return false
	}
	h := hello{From: e.self.ID, To: l.remote.ID, QPN: uint32(l.qp.qp_num), PSN: l.psn, Lane: l.lane}
	if l.joined {
		h.Flags |= helloReady
	}
	if l.asking && !l.ready {
		h.Flags |= helloAsk
	}
	buffer := g.free[len(g.free)-1]
	g.free = g.free[:len(g.free)-1]
	r := e.helloRequest(tagSaid, buffer, copy(g.memory[int(buffer)*helloRoom:], encode(helloMagic, h)))
	r.opcode, r.flags = C.IBV_WR_SEND, C.IBV_SEND_SIGNALED
	r.ah, r.qpn, r.qkey = l.remote.ah, C.uint32_t(l.remote.QPN[0]), C.uint32_t(l.remote.QKey)
	*e.request() = r
	return true
}

// prepareLink makes what a link needs before it can say hello.
func (e *endpoint) prepareLink(l *link) error {
	if l.qp != nil {
		return nil
	}
	if err := e.findHandle(l.remote); err != nil {
		return err
	}
	return e.createRC(l)
}

// ask begins the handshake of a link that has work.
func (e *endpoint) ask(l *link) {
	err := e.prepareLink(l)
	if err == nil && l.remote.ID == e.self.ID {
		err, l.ready = e.joinRC(l, uint32(l.qp.qp_num), l.psn), true
	}
	if err != nil {
		e.fail(l, err)
	} else if !l.ready {
		g := &e.greeter
		l.asking, g.asking, g.due = true, append(g.asking, l), time.Time{}
	}
}

// greet sends the hellos that are due, and gives up on peers that stay silent.
func (e *endpoint) greet() {
	g, now := &e.greeter, time.Now()
	if now.Before(g.due) {
		return
	}
	g.due = now.Add(lastPause)
	for _, l := range g.asking {
		switch {
		case l.ready || l.err != nil:
			continue
		case now.Before(l.due):
		case l.waited >= e.patience:
			e.fail(l, fmt.Errorf("%w: no answer in %v: the peer has gone or does not poll, or the link to it is "+
				"cut; check the port with `rdma link`", errs.ErrPeerLost, e.patience))
		case e.say(l):
			l.pause = min(max(2*l.pause, firstPause), lastPause)
			pause := l.pause + rand.N(l.pause/2) // so that a crowd does not come back together
			l.due, l.waited = now.Add(pause), l.waited+pause
		}
		if l.due.Before(g.due) {
			g.due = l.due
		}
	}
	g.asking = slices.DeleteFunc(g.asking, func(l *link) bool { return l.ready || l.err != nil })
}

// hear takes a datagram. One from a stranger is dropped; a peer that is connected later asks again.
func (e *endpoint) hear(buffer uint16, length int) {
	h, ok := parseHello(e.greeter.memory[int(buffer)*helloRoom:][grhSize:min(max(length, grhSize), helloRoom)])
	e.expectHello(buffer)
	r := e.remotes[h.From]
	if !ok || h.To != e.self.ID || r == nil || r.links[h.Lane].err != nil {
		return
	}
	l := &r.links[h.Lane]
	news := !l.joined
	if news {
		err := e.prepareLink(l)
		e.stop(err) // a limit of this host, which the peer would see only as silence
		if err == nil {
			err = e.joinRC(l, h.QPN, h.PSN)
		}
		if err != nil {
			e.fail(l, err)
			return
		}
	}
	if h.Flags&helloReady != 0 && !l.ready {
		l.ready, e.greeter.due = true, time.Time{}
		e.activate(l)
	}
	if news || h.Flags&helloAsk != 0 {
		e.say(l)
	}
}

// said takes back a hello's buffer. A failed send stops a UD queue pair until it is told to go on.
func (e *endpoint) said(buffer uint16, status uint32) {
	g := &e.greeter
	g.free = append(g.free, buffer)
	if status != C.IBV_WC_SUCCESS && status != C.IBV_WC_WR_FLUSH_ERR {
		e.stop(e.move(g.qp, C.IBV_QPS_RTS, new(C.struct_ibv_qp_attr), 0))
	}
}
