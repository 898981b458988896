//go:build !noverbs

package verbs

/*
#cgo noescape vb_poll
#cgo nocallback vb_poll
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

func (e *endpoint) Poll(out []transport.Completion) (n int, err error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	if len(e.abandoned) > 0 {
		e.abandoned.Expire(e.disconnect)
	}
	e.mail.run()
	if len(e.done) == 0 {
		count := int(C.vb_poll(e.handle()))
		if count < 0 {
			e.breakEndpoint(fmt.Errorf("ibv_poll_cq returned %d", count))
		}
		for i := range count {
			e.complete(&e.c.done[i])
		}
	}
	e.flush()
	n = copy(out, e.done[e.delivered:])
	e.delivered += n
	if e.delivered == len(e.done) {
		e.done, e.delivered = e.done[:0], 0
	}
	return n, e.broken
}

// complete handles one work completion. It goes by the request's ID alone, since a failed completion
// has no valid opcode.
func (e *endpoint) complete(wc *C.struct_ibv_wc) {
	var err error
	t, index, generation := splitID(wc.wr_id)
	if wc.status != C.IBV_WC_SUCCESS {
		err = e.statusError(wc)
	}
	// A shared receive is flushed when one connection breaks in the middle of a message.
	interrupted := wc.status == C.IBV_WC_WR_FLUSH_ERR && !e.isSRD()
	switch {
	case t == tagSlot:
		e.completeFragment(index, generation, err)
	case t == tagRecv && interrupted:
		e.postCallerReceive(index)
	case t == tagRecv:
		e.completeReceive(index, uint64(wc.byte_len), err)
	case t == tagNotice && err == nil:
		e.done = append(e.done, transport.Completion{Kind: transport.Notice, Imm: binary.BigEndian.Uint32(wc.anon0[:])})
		e.postNoticeReceive()
	case t == tagNotice && (interrupted || wc.status != C.IBV_WC_WR_FLUSH_ERR): // the writer gets the error
		e.postNoticeReceive()
	case t == tagHelloSend:
		e.handshake.sent(index, uint32(wc.status))
	case t == tagHelloReceive && err == nil:
		e.handshake.received(index, int(wc.byte_len))
	default:
		e.breakEndpoint(err)
	}
}

func (e *endpoint) completeReceive(index uint16, length uint64, err error) {
	if err != nil {
		length, err = 0, fmt.Errorf("receive on %s: %w", e.info.Device, err)
	}
	id := e.receives.remove(index)
	e.done = append(e.done, transport.Completion{Kind: transport.Recv, ID: id, Length: length, Err: err})
}

// completeFragment takes the outcome of one of a slot's work requests, and retires the operations
// that it finishes.
func (e *endpoint) completeFragment(index uint16, generation uint32, err error) {
	s := &e.slots.all[index]
	c := s.conn
	if c == nil || s.generation != generation {
		return
	}
	if !e.isSRD() {
		if err != nil {
			s.err = err
			e.breakConnection(c, err)
			return
		}
		for c.head != s { // RC completes in order, so the unsignalled ones before are done
			c.posted--
			e.retire(c.head)
		}
	}
	c.posted--
	s.inFlight--
	if err != nil { // on SRD, that concerns this operation alone
		s.err = cmp.Or(s.err, err)
		if !s.fullyPosted {
			s.fullyPosted, c.unposted = true, s.next
		}
	}
	if s.fullyPosted && s.inFlight == 0 {
		e.retire(s)
	}
	if err != nil && errors.Is(err, errs.ErrPeerLost) {
		e.breakConnection(c, err)
	}
	e.activate(c)
}

// retire gives an operation its completion, and frees its slot.
func (e *endpoint) retire(s *slot) {
	done := transport.Completion{Kind: s.kind, ID: s.id}
	if s.err != nil {
		done.Err = e.operationError(s.conn.peer, s.kind, s.err)
	}
	e.done = append(e.done, done)
	s.conn.remove(s)
	e.slots.put(s)
}

// breakEndpoint records the first failure of the endpoint's own queues, which Poll then reports.
// It ignores a nil err.
func (e *endpoint) breakEndpoint(err error) {
	if err != nil && e.broken == nil {
		e.broken = fmt.Errorf("%s has failed: %w", e.info.Device, err)
	}
}

// breakConnection ends a connection for good, and fails every operation of it that the NIC is not
// working on.
func (e *endpoint) breakConnection(c *connection, cause error) {
	c.err = cmp.Or(c.err, cause)
	srd := e.isSRD()
	if c.cancelSetUp != nil {
		c.cancelSetUp() // finishSetUp then stops the queue pair
	} else if !srd && c.qp != nil {
		// This stops its transfers. Destroying it would also drop messages that it has received.
		e.breakEndpoint(e.queues.modify(c.qp, C.IBV_QPS_ERR, new(C.struct_ibv_qp_attr), 0))
	}
	c.unposted = nil
	for s := c.head; s != nil; s = s.next {
		if !srd || !s.fullyPosted {
			s.fullyPosted, s.err = true, cmp.Or(s.err, c.lostError())
		}
		if !srd || s.inFlight == 0 {
			e.retire(s)
		}
	}
}

// Abandon implements transport.Abandoner. A send to a paused peer would wait for its receive for ever.
func (e *endpoint) Abandon(number transport.Peer) { e.abandoned.Add(number) }

var errAbandoned = fmt.Errorf("%w: the operation was abandoned", errs.ErrPeerLost)

// disconnect breaks those connections to an abandoned peer that still have operations.
func (e *endpoint) disconnect(number transport.Peer) {
	for _, c := range e.peers[number].connections {
		if c.head != nil {
			e.breakConnection(c, errAbandoned)
		}
	}
}
