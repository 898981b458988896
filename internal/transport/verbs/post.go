//go:build !noverbs

package verbs

/*
#cgo noescape vb_post
#cgo nocallback vb_post
#include "shim.h"
*/
import "C"

import (
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

// signalEvery is the longest run of RC requests that one completion stands for.
const signalEvery = 16

// link is one lane to one remote. Its operations form a list, oldest first.
type link struct {
	queuePair
	handshake
	remote     *remote
	lane       lane
	head, tail *slot
	unposted   *slot // the first with a piece left to post
	held       int   // slots in the list
	posted     int   // requests in the send queue
	active     bool  // it is in endpoint.active
	err        error // why it is broken, for good
}

// slot is an accepted operation other than a Recv. It is posted as one piece or more.
type slot struct {
	link       *link // nil while free
	prev, next *slot
	id         uint64
	local      uint64 // these three describe what is left to post
	remote     uint64
	left       uint64
	lkey, rkey C.uint32_t
	imm        uint32
	generation uint32 // tells its completions from those of a broken link that had the slot before
	index      uint16
	flying     uint8 // pieces posted and not complete
	kind       transport.Kind
	inline     bool
	sent       bool // no piece is left to post
	err        error
}

// recv is a caller's Recv.
type recv struct {
	id, local uint64
	length    C.uint32_t
	lkey      C.uint32_t
}

// tag says what a work request is for.
type tag uint8

const (
	tagSlot tag = iota
	tagRecv
	tagNotice
	tagHeard
	tagSaid
)

func workID(t tag, index uint16, generation uint32) C.uint64_t {
	return C.uint64_t(t)<<48 | C.uint64_t(index)<<32 | C.uint64_t(generation)
}

func splitID(id C.uint64_t) (t tag, index uint16, generation uint32) {
	return tag(id >> 48), uint16(id >> 32), uint32(id)
}

func (e *endpoint) makeSlots(count int) {
	e.slots, e.recvs = make([]slot, count), make([]recv, e.info.RecvDepth)
	for i := range e.slots {
		e.slots[i].index = uint16(i)
		e.free = append(e.free, &e.slots[i])
	}
	for i := range e.recvs {
		e.freeRecvs = append(e.freeRecvs, uint16(i))
	}
	e.active = make([]*link, 0, count)
	e.done = make([]transport.Completion, 0, count+C.VB_BATCH)
}

func (e *endpoint) handle() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(e.c))) }

func (e *endpoint) Post(ops []transport.Op) (n int, err error) {
	if e.closed {
		return 0, errClosed
	}
	for ; n < len(ops); n++ {
		var accepted bool
		if accepted, err = e.accept(&ops[n]); !accepted {
			break
		}
	}
	e.flush()
	return n, err
}

// accept checks op and queues it. It returns false and no error if there is no room.
func (e *endpoint) accept(op *transport.Op) (bool, error) {
	local, size := e.spare, uint64(0)
	if op.Local != nil {
		local, _ = op.Local.(*region)
		if local == nil || local.owner != e {
			return false, opcheck.ErrForeignRegion
		}
		if local.mr == nil {
			return false, opcheck.ErrClosedRegion
		}
		size = local.key.Length
	}
	if err := opcheck.Op(op, size, len(e.peers), &e.info); err != nil {
		return false, err
	}
	start := local.key.Base + op.Offset
	if op.Length == 0 {
		local, start = e.spare, e.spare.key.Base
	}
	if op.Kind == transport.Recv {
		last := len(e.freeRecvs) - 1
		if last < 0 {
			return false, nil
		}
		index := e.freeRecvs[last]
		e.freeRecvs = e.freeRecvs[:last]
		longest := uint64(maxPiece)
		if e.isSRD() { // its descriptors have 16 bits for the length
			longest = 1<<16 - 1
		}
		e.recvs[index] = recv{op.ID, start, C.uint32_t(min(op.Length, longest)), local.lkey}
		e.expectMessage(index)
		return true, nil
	}

	l := &e.peers[op.Peer].links[transfers]
	if op.Kind == transport.Send {
		l = &e.peers[op.Peer].links[messages]
	}
	if l.err != nil {
		return false, e.failure(l, op.Kind, l.aftermath())
	}
	if !stall.HasRoom(l.held, len(e.free), len(e.slots)/4) {
		return false, nil
	}
	s := e.free[len(e.free)-1]
	e.free = e.free[:len(e.free)-1]
	*s = slot{
		link: l, prev: l.tail, index: s.index, generation: s.generation + 1,
		id: op.ID, kind: op.Kind, imm: op.Imm, left: op.Length,
		local: start, lkey: local.lkey, inline: !local.device && op.Kind != transport.Read,
		remote: op.Remote.Base + op.RemoteOffset, rkey: C.uint32_t(op.Remote.Token),
	}
	if l.tail == nil {
		l.head = s
	} else {
		l.tail.next = s
	}
	if l.tail, l.held = s, l.held+1; l.unposted == nil {
		l.unposted = s
	}
	e.activate(l)
	return true, nil
}

func (e *endpoint) activate(l *link) {
	if !l.active && l.unposted != nil {
		l.active, e.active = true, append(e.active, l)
	}
}

// flush posts whatever can be posted now.
func (e *endpoint) flush() {
	for i := 0; i < len(e.active); i++ {
		l := e.active[i]
		if !l.ready && !l.asking && l.err == nil {
			e.ask(l)
		}
		if l.ready {
			e.drain(l)
		}
		l.active = false
	}
	e.active = e.active[:0]
	if len(e.greeter.asking) > 0 {
		e.greet()
	}
	e.submit()
}

// drain batches a link's pieces, until its send queue is full or an operation must wait.
func (e *endpoint) drain(l *link) {
	srd := e.isSRD()
	longest := uint64(min(e.self.MaxMessage, l.remote.MaxMessage))
	var r *C.struct_vb_request
	for run := 1; l.unposted != nil && l.posted < l.depth; run++ {
		if e.batched == C.VB_BATCH {
			e.submit()
			r = nil
			continue // that may have broken the link
		}
		s := l.unposted
		last := s.left <= longest || s.kind == transport.Send
		// SRD keeps no order, so there the piece with the notice waits for the others to land.
		if s.flying == slotPieces || srd && last && s.flying > 0 && s.kind == transport.WriteImm {
			break
		}
		length := s.left
		if !last {
			length = longest
		}
		r = e.request()
		*r = C.struct_vb_request{
			queue: l.sender, id: workID(tagSlot, s.index, s.generation), opcode: opcode(s.kind, length, last),
			local: C.uint64_t(s.local), lkey: s.lkey, length: C.uint32_t(length),
			remote: C.uint64_t(s.remote), rkey: s.rkey, imm: C.uint32_t(s.imm),
		}
		if srd {
			r.ah, r.qpn, r.qkey = l.remote.ah, C.uint32_t(l.remote.QPN[l.lane]), C.uint32_t(l.remote.QKey)
		}
		if s.inline && length <= l.inline && length > 0 {
			r.flags = C.IBV_SEND_INLINE
		}
		// Only an operation's sole piece in flight may go unsignalled, so a completion retires
		// exactly one piece of its own slot and all of the slots before.
		if !last || s.flying > 0 || run%signalEvery == 0 || e.batched == C.VB_BATCH {
			r.flags |= C.IBV_SEND_SIGNALED
		}
		s.local, s.remote, s.left = s.local+length, s.remote+length, s.left-length
		s.flying++
		if l.posted++; last {
			s.sent, l.unposted = true, s.next
		}
	}
	if r != nil { // nothing may wait for a request that is yet to come
		r.flags |= C.IBV_SEND_SIGNALED
	}
}

func opcode(kind transport.Kind, length uint64, last bool) C.uint8_t {
	switch {
	case kind == transport.Send:
		return C.IBV_WR_SEND
	case kind == transport.Read && length > 0: // an empty read has the effect of an empty write
		return C.IBV_WR_RDMA_READ
	case kind == transport.WriteImm && last:
		return C.IBV_WR_RDMA_WRITE_WITH_IMM
	}
	return C.IBV_WR_RDMA_WRITE
}

func (e *endpoint) expectMessage(index uint16) {
	e.expect(messages, workID(tagRecv, index, 0), e.recvs[index])
}

// expectNotice posts the receive that a WriteImm uses up. Nothing is written to its buffer.
func (e *endpoint) expectNotice() {
	e.expect(transfers, workID(tagNotice, 0, 0), recv{local: e.spare.key.Base, length: helloRoom, lkey: e.spare.lkey})
}

func (e *endpoint) expect(on lane, id C.uint64_t, buffer recv) {
	r := e.request()
	*r = C.struct_vb_request{
		queue: unsafe.Pointer(e.shared[on]), opcode: C.VB_SHARED_RECV,
		id: id, local: C.uint64_t(buffer.local), length: buffer.length, lkey: buffer.lkey,
	}
	if e.isSRD() {
		r.queue, r.opcode = unsafe.Pointer(e.srd[on].qp), C.VB_RECV
	}
}

// request returns the batch's next entry, to be filled at once.
func (e *endpoint) request() *C.struct_vb_request {
	if e.batched == C.VB_BATCH {
		e.submit()
	}
	e.batched++
	return &e.c.requests[e.batched-1]
}

// submit hands the batch to the NIC. Queues are never overfilled, so a refusal is a failure.
func (e *endpoint) submit() {
	count := e.batched
	if e.batched = 0; count == 0 || C.vb_post(e.handle(), C.int(count)) == 0 {
		return
	}
	for i := range count {
		r := &e.c.requests[i]
		err := check("post a work request", r.error)
		switch t, index, generation := splitID(r.id); {
		case err == nil:
		case t == tagRecv:
			e.received(index, 0, err)
		case t == tagSlot:
			e.finishPiece(index, generation, err)
		default:
			e.stop(err)
		}
	}
}
