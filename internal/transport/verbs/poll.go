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
)

func (e *endpoint) Poll(out []transport.Completion) (n int, err error) {
	if e.closed {
		return 0, errClosed
	}
	if len(e.abandoned) > 0 {
		e.abandoned.Expire(e.cut)
	}
	if len(e.done) == 0 {
		count := int(C.vb_poll(e.handle()))
		if count < 0 {
			e.stop(fmt.Errorf("ibv_poll_cq returned %d", count))
		}
		for i := range count {
			e.complete(&e.c.done[i])
		}
	}
	e.flush()
	n = copy(out, e.done[e.taken:])
	if e.taken += n; e.taken == len(e.done) {
		e.done, e.taken = e.done[:0], 0
	}
	return n, e.broken
}

// stop records a failure of the endpoint's own queues, which Poll then reports.
func (e *endpoint) stop(err error) {
	if err != nil && e.broken == nil {
		e.broken = fmt.Errorf("%s has failed: %w", e.info.Device, err)
	}
}

// complete goes by the request's ID alone, since a failed completion has no valid opcode.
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
		e.finishPiece(index, generation, err)
	case t == tagRecv && interrupted:
		e.expectMessage(index)
	case t == tagRecv:
		e.received(index, uint64(wc.byte_len), err)
	case t == tagNotice && err == nil:
		e.done = append(e.done, transport.Completion{Kind: transport.Notice, Imm: binary.BigEndian.Uint32(wc.anon0[:])})
		e.expectNotice()
	case t == tagNotice && (interrupted || wc.status != C.IBV_WC_WR_FLUSH_ERR): // the writer is told
		e.expectNotice()
	case t == tagSaid:
		e.said(index, uint32(wc.status))
	case t == tagHeard && err == nil:
		e.hear(index, int(wc.byte_len))
	default:
		e.stop(err)
	}
}

func (e *endpoint) received(index uint16, length uint64, err error) {
	if err != nil {
		length, err = 0, fmt.Errorf("receive on %s: %w", e.info.Device, err)
	}
	e.done = append(e.done, transport.Completion{Kind: transport.Recv, ID: e.recvs[index].id, Length: length, Err: err})
	e.freeRecvs = append(e.freeRecvs, index)
}

// finishPiece takes the outcome of one request.
func (e *endpoint) finishPiece(index uint16, generation uint32, err error) {
	s := &e.slots[index]
	l := s.link
	if l == nil || s.generation != generation {
		return
	}
	if !e.isSRD() {
		if err != nil {
			s.err = err
			e.fail(l, err)
			return
		}
		for l.head != s { // RC completes in order, so the unsignalled ones before are done
			l.posted--
			e.retire(l.head)
		}
	}
	l.posted--
	s.flying--
	if err != nil { // on SRD, that concerns this operation alone
		s.err = cmp.Or(s.err, err)
		if !s.sent {
			s.sent, l.unposted = true, s.next
		}
	}
	if s.sent && s.flying == 0 {
		e.retire(s)
	}
	if err != nil && errors.Is(err, errs.ErrPeerLost) {
		e.fail(l, err)
	}
	e.activate(l)
}

// retire gives an operation its completion, and frees its slot.
func (e *endpoint) retire(s *slot) {
	l, done := s.link, transport.Completion{Kind: s.kind, ID: s.id}
	if s.err != nil {
		done.Err = e.failure(l, s.kind, s.err)
	}
	if s.prev == nil {
		l.head = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		l.tail = s.prev
	} else {
		s.next.prev = s.prev
	}
	l.held--
	s.link = nil
	e.done, e.free = append(e.done, done), append(e.free, s)
}

// fail breaks a link, and ends every operation of it that the NIC is not working on.
func (e *endpoint) fail(l *link, cause error) {
	l.err = cmp.Or(l.err, cause)
	srd := e.isSRD()
	if !srd && l.qp != nil {
		// This stops its transfers. Destroying it would also drop messages that it has received.
		e.stop(e.move(l.qp, C.IBV_QPS_ERR, new(C.struct_ibv_qp_attr), 0))
	}
	l.unposted = nil
	for s := l.head; s != nil; s = s.next {
		if !srd || !s.sent {
			s.sent, s.err = true, cmp.Or(s.err, l.aftermath())
		}
		if !srd || s.flying == 0 {
			e.retire(s)
		}
	}
}

// Abandon implements transport.Abandoner. A send to a paused peer would wait for its receive for ever.
func (e *endpoint) Abandon(peer transport.Peer) { e.abandoned.Add(peer) }

var errAbandoned = fmt.Errorf("%w: the operation was abandoned", errs.ErrPeerLost)

func (e *endpoint) cut(peer transport.Peer) {
	for i := range lanes {
		if l := &e.peers[peer].links[i]; l.held > 0 {
			e.fail(l, errAbandoned)
		}
	}
}

// aftermath is the error of an operation that found the link broken.
func (l *link) aftermath() error {
	if errors.Is(l.err, errs.ErrPeerLost) {
		return l.err
	}
	return fmt.Errorf("%w: the connection failed: %w", errs.ErrPeerLost, l.err)
}

var kindNames = [...]string{
	transport.Write:    "write to",
	transport.WriteImm: "write with immediate to",
	transport.Read:     "read from",
	transport.Send:     "send to",
}

func (e *endpoint) failure(l *link, kind transport.Kind, cause error) error {
	return fmt.Errorf("%s peer %d (%s) over %s: %w", kindNames[kind], l.remote.number, &l.remote.address, e.info.Device, cause)
}
