//go:build !noverbs

package verbs

/*
#cgo noescape vb_post
#cgo nocallback vb_post
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

// An operation takes three steps to the NIC. accept gives it a slot on its connection, batchFragments
// turns slots into work requests in C memory, and submit posts all of those in one call into C.

// signalEvery is the longest run of RC requests that one completion stands for.
const signalEvery = 16

// tag says what a work request is for, and so what the index in its ID counts.
type tag uint8

const (
	tagSlot         tag = iota // a fragment of a slot
	tagRecv                    // a caller's Recv
	tagNotice                  // the receive that a peer's WriteImm uses up; it has no index
	tagHelloReceive            // a buffer of the handshaker
	tagHelloSend               // the same
)

func workID(t tag, index uint16, generation uint32) C.uint64_t {
	return C.uint64_t(t)<<48 | C.uint64_t(index)<<32 | C.uint64_t(generation)
}

func splitID(id C.uint64_t) (t tag, index uint16, generation uint32) {
	return tag(id >> 48), uint16(id >> 32), uint32(id)
}

func (e *endpoint) Post(ops []transport.Op) (n int, err error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	for ; n < len(ops); n++ {
		var accepted bool
		accepted, err = e.accept(&ops[n])
		if !accepted {
			break
		}
	}
	e.flush()
	return n, err
}

// accept checks op and queues it. It returns false and no error if there is no room.
func (e *endpoint) accept(op *transport.Op) (bool, error) {
	region, err := e.regions.Local(op.Local)
	if err != nil {
		return false, err
	}
	if err := opcheck.Op(op, region.Length(), len(e.peers), &e.info); err != nil {
		return false, err
	}
	local, start := &region.Handle, region.Handle.address+op.Offset
	if op.Length == 0 {
		local, start = &e.scratch, e.scratch.address
	}
	if op.Kind == transport.Recv {
		if local.onGPU && e.scattersToCQE != nil {
			return false, fmt.Errorf("a receive into GPU memory is %w on %s: %w", errs.ErrNotSupported, e.info.Device, e.scattersToCQE)
		}
		longest := uint64(maxFragment)
		if e.isSRD() { // its descriptors have 16 bits for the length
			longest = 1<<16 - 1
		}
		index, ok := e.receives.add(receive{op.ID, start, C.uint32_t(min(op.Length, longest)), local.lkey})
		if ok {
			e.postCallerReceive(index)
		}
		return ok, nil
	}

	c := e.connectionFor(op)
	if c.err != nil {
		return false, e.operationError(c.peer, op.Kind, c.lostError())
	}
	if !stall.HasRoom(c.peer.held[c.role()], len(e.slots.free), len(e.slots.all)/4) {
		return false, nil
	}
	s := e.slots.take()
	*s = slot{
		index: s.index, generation: s.generation + 1,
		id: op.ID, kind: op.Kind, imm: op.Imm, left: op.Length,
		local: start, lkey: local.lkey, inline: !local.onGPU && op.Kind != transport.Read,
		remote: op.Remote.Base + op.RemoteOffset, rkey: C.uint32_t(op.Remote.Token),
	}
	c.append(s)
	e.activate(c)
	return true, nil
}

// connectionFor chooses the connection of an operation other than a Recv. Switches pick a path by the queue
// pair, so rotating over several spreads the load.
func (e *endpoint) connectionFor(op *transport.Op) *connection {
	p := e.peers[op.Peer]
	if op.Kind == transport.Send || op.Kind == transport.Write && e.info.Ordered {
		return p.connection(uint8(sendRole))
	}
	p.turn++
	if int(p.turn) >= e.settings.QueuePairs {
		p.turn = 0
	}
	return p.connection(uint8(rmaRole) + p.turn)
}

// activate has the next flush look at a connection, if that has something to post.
func (e *endpoint) activate(c *connection) {
	if !c.active && c.unposted != nil {
		c.active = true
		e.active = append(e.active, c)
	}
}

// flush posts whatever can be posted now. The requests of one queue pair lie together in one batch, so they cost
// one doorbell. With SRD all the connections of a role have the same queue pair.
func (e *endpoint) flush() {
	if held := len(e.slots.all) - len(e.slots.free); e.batched+held*slotFragments > C.VB_REQUESTS {
		e.submit()
	}
	for role := range qpRoles {
		for _, c := range e.active {
			if c.role() != role {
				continue
			}
			c.active = false
			if c.state == established {
				e.batchFragments(c)
			} else if !c.hellos.started && c.err == nil {
				e.handshake.begin(c)
			}
		}
	}
	e.active = e.active[:0]
	if len(e.handshake.pending) > 0 {
		e.handshake.sendDue()
	}
	e.submit()
}

// batchFragments makes work requests of a connection's fragments, until its send queue is full or an
// operation must wait for its earlier fragments.
func (e *endpoint) batchFragments(c *connection) {
	srd := e.isSRD()
	longest := uint64(min(e.self.MaxMessage, c.peer.MaxMessage))
	var r *C.struct_vb_request
	for run := 1; c.unposted != nil && c.posted < c.depth; run++ {
		s := c.unposted
		last := s.left <= longest || s.kind == transport.Send
		// SRD keeps no order, so there the fragment with the notice waits for the others to land.
		if s.inFlight == slotFragments || srd && last && s.inFlight > 0 && s.kind == transport.WriteImm {
			break
		}
		length := s.left
		if !last {
			length = longest
		}
		r = e.nextRequest()
		*r = C.struct_vb_request{
			queue: c.sender, id: workID(tagSlot, s.index, s.generation), opcode: opcode(s.kind, length, last),
			local: C.uint64_t(s.local), lkey: s.lkey, length: C.uint32_t(length),
			remote: C.uint64_t(s.remote), rkey: s.rkey, imm: C.uint32_t(s.imm),
		}
		if srd {
			r.ah, r.qpn, r.qkey = c.peer.ah, C.uint32_t(c.peer.QPN[c.role()]), C.uint32_t(c.peer.QKey)
		}
		if s.inline && length <= c.inline && length > 0 {
			r.flags = C.IBV_SEND_INLINE
		}
		// Only an operation's sole fragment in flight may go unsignalled, so a completion retires
		// exactly one fragment of its own slot and all of the slots before.
		if !last || s.inFlight > 0 || run%signalEvery == 0 {
			r.flags |= C.IBV_SEND_SIGNALED
		}
		s.local, s.remote, s.left = s.local+length, s.remote+length, s.left-length
		s.inFlight++
		c.posted++
		if last {
			s.fullyPosted, c.unposted = true, s.next
		}
	}
	if r != nil { // the last is signalled, or its completion would depend on a later Post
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

// postCallerReceive posts the Recv that has an index in the receive pool.
func (e *endpoint) postCallerReceive(index uint16) {
	e.postReceive(sendRole, workID(tagRecv, index, 0), e.receives.all[index])
}

// postNoticeReceive posts the receive that a peer's WriteImm uses up. Nothing is written to its buffer.
func (e *endpoint) postNoticeReceive() {
	e.postReceive(rmaRole, workID(tagNotice, 0, 0), receive{local: e.scratch.address, length: helloRoom, lkey: e.scratch.lkey})
}

func (e *endpoint) postReceive(role qpRole, id C.uint64_t, buffer receive) {
	r := e.nextRequest()
	*r = C.struct_vb_request{
		queue: unsafe.Pointer(e.queues.shared[role]), opcode: C.VB_SHARED_RECV,
		id: id, local: C.uint64_t(buffer.local), length: buffer.length, lkey: buffer.lkey,
	}
	if e.isSRD() {
		r.queue, r.opcode = unsafe.Pointer(e.queues.srd[role].qp), C.VB_RECV
	}
}

// nextRequest returns the batch's next work request, which the caller fills at once.
func (e *endpoint) nextRequest() *C.struct_vb_request {
	if e.batched == C.VB_REQUESTS {
		e.submit()
	}
	e.batched++
	return &e.c.requests[e.batched-1]
}

// submit hands the batch to the NIC. Queues are never overfilled, so a refusal is a failure.
func (e *endpoint) submit() {
	count := e.batched
	if count == 0 {
		return
	}
	e.batched = 0
	if failed := C.vb_post(e.handle(), C.int(count)); failed == 0 {
		return
	}
	for i := range count {
		r := &e.c.requests[i]
		err := check("post a work request", r.error)
		switch t, index, generation := splitID(r.id); {
		case err == nil:
		case t == tagRecv:
			e.completeReceive(index, 0, err)
		case t == tagSlot:
			e.completeFragment(index, generation, err)
		default:
			e.breakEndpoint(err)
		}
	}
}
