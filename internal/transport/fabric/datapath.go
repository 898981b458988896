//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

// slot is an operation in flight. It shares its index with a context in C memory. There are only
// as many as the provider's queues hold, so the completion queue cannot overrun.
type slot struct {
	id   uint64
	peer transport.Peer
	kind transport.Kind // zero while free
}

var kindNames = [...]string{
	transport.Write:    "write",
	transport.WriteImm: "write with immediate",
	transport.Read:     "read",
	transport.Send:     "send",
	transport.Recv:     "receive",
}

func (e *endpoint) describe(s slot) string {
	if s.kind == transport.Recv {
		return "receive on " + e.info.Device
	}
	return fmt.Sprintf("%s, peer %d, on %s", kindNames[s.kind], s.peer, e.info.Device)
}

func (e *endpoint) makeSlots(tx, rx int) {
	e.slots, e.batch = make([]slot, rx+tx), C.WR_BATCH
	for i := range uint16(rx) {
		e.freeRx = append(e.freeRx, i)
	}
	for i := range uint16(tx) {
		e.freeTx = append(e.freeTx, uint16(rx)+i)
	}
	if (e.offer.mode|e.offer.rx_attr.mode)&C.FI_RX_CQ_DATA != 0 {
		e.recvs = make([]C.struct_wr_op, rx)
		e.reposts = make([]uint16, 0, rx)
	}
}

func (e *endpoint) takeSlot(op *transport.Op) (index uint16, ok bool) {
	free := &e.freeRx
	if op.Kind != transport.Recv {
		free = &e.freeTx
		p := &e.peers[op.Peer]
		if !stall.HasRoom(p.inFlight, len(*free), e.reserve) {
			return 0, false
		}
		p.inFlight++
	}
	last := len(*free) - 1
	if last < 0 {
		return 0, false
	}
	index, *free = (*free)[last], (*free)[:last]
	e.slots[index] = slot{id: op.ID, peer: op.Peer, kind: op.Kind}
	return index, true
}

func (e *endpoint) freeSlot(index uint16) slot {
	s := e.slots[index]
	e.slots[index].kind = 0
	if s.kind == transport.Recv {
		e.freeRx = append(e.freeRx, index)
	} else {
		e.freeTx = append(e.freeTx, index)
		e.peers[s.peer].inFlight--
	}
	return s
}

// slotOf finds the operation that a completion's context stands for. Providers also report
// events that concern no operation of ours, such as a peer's write that broke off.
func (e *endpoint) slotOf(context uintptr) (index uint16, ok bool) {
	i := (context - uintptr(unsafe.Pointer(e.c.contexts))) / C.sizeof_struct_fi_context2
	return uint16(i), i < uintptr(len(e.slots)) && e.slots[i].kind != 0
}

func (e *endpoint) handle() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(e.c))) }

func (e *endpoint) Post(ops []transport.Op) (n int, err error) {
	if e.closed {
		return 0, errClosed
	}
	for more := true; more && n < len(ops); {
		count, traced := 0, false
		for ; count < e.batch && n+count < len(ops); count++ {
			if traced = e.wantsTrace(&ops[n+count]); traced {
				break
			}
			if more, err = e.prepare(&ops[n+count], &e.c.ops[count]); !more {
				break
			}
		}
		if count == 0 {
			if traced {
				if more, err = e.postTraced(&ops[n]); more {
					n++
				}
			}
			continue
		}
		C.wr_post(e.handle(), C.int(count))
		accepted := int(e.c.result)
		n += accepted
		if accepted < count {
			// A busy provider will most likely refuse the retry too, so prepare little for it.
			e.batch = 1
			return n, e.refused(e.c.ops[accepted:count])
		}
		e.batch = min(8*e.batch, C.WR_BATCH)
	}
	return n, err
}

// refused takes back operations that the provider did not accept, and says why unless it was busy.
func (e *endpoint) refused(ops []C.struct_wr_op) error {
	first := e.slots[ops[0].slot]
	for i := range ops {
		e.freeSlot(uint16(ops[i].slot))
	}
	if e.c.post_error == -C.FI_EAGAIN {
		return nil
	}
	err := &Error{Op: e.describe(first), Code: int(-e.c.post_error)}
	if rlimit.OutOfDescriptors(err) {
		err.Op += ": this process cannot open a connection"
	}
	return rlimit.Explain(err)
}

// prepare checks op, gives it a slot and translates it. It returns false and no error if no slot is free.
func (e *endpoint) prepare(op *transport.Op, w *C.struct_wr_op) (bool, error) {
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
	w.peer = C.FI_ADDR_UNSPEC
	if op.Kind != transport.Recv {
		p := &e.peers[op.Peer]
		if p.closed != nil && p.closed.Load() != 0 {
			return false, fmt.Errorf("%w: peer %d has closed its endpoint", errs.ErrPeerLost, op.Peer)
		}
		if p.abandoned { // the provider would try to connect for ever, and on verbs block while it does
			return false, fmt.Errorf("%w: peer %d was abandoned", errs.ErrPeerLost, op.Peer)
		}
		// A post that connects also handles other peers' disconnections, and rxm crashes on one
		// that leaves a message unread. So it reads them first.
		if p.untried {
			C.wr_poll(e.handle(), 0)
		}
		w.peer = p.address
	}
	index, ok := e.takeSlot(op)
	if !ok {
		return false, nil
	}
	w.slot = C.uint16_t(index)
	w.buffer = C.uintptr_t(local.start + uintptr(op.Offset))
	w.length = C.uint64_t(op.Length)
	w.descriptor = local.descriptor
	w.address = C.uint64_t(op.Remote.Base + op.RemoteOffset)
	w.key = C.uint64_t(op.Remote.Token)
	w.data = C.uint32_t(op.Imm)
	w.flags = C.FI_COMPLETION

	switch op.Kind {
	case transport.Send:
		w.call = C.WR_SEND
		w.flags |= unacknowledged(op.Length, local.injectSend)
	case transport.Recv:
		// No message needs more, and EFA's hardware has only 16 bits for a buffer's length.
		w.call, w.length = C.WR_RECV, C.uint64_t(min(op.Length, e.info.MaxSend))
		if e.recvs != nil {
			e.recvs[index] = *w
		}
	default:
		// With no bytes there is nothing to fetch or to confirm, and shm 1.17 would never answer.
		// So an empty read is an empty write, and an empty write does not wait for delivery.
		if op.Kind == transport.Read && op.Length > 0 {
			w.call = C.WR_READ
			break
		}
		w.call = C.WR_WRITE
		if op.Kind == transport.WriteImm {
			w.flags |= C.FI_REMOTE_CQ_DATA
		}
		if op.Flags&transport.Delivered != 0 && op.Length > 0 {
			w.flags |= C.FI_DELIVERY_COMPLETE
		} else {
			w.flags |= unacknowledged(op.Length, local.injectRMA)
		}
	}
	return true, nil
}

// unacknowledged gives the flags for an operation that is complete once its source is free.
func unacknowledged(length uint64, injectLimit uint64) C.uint64_t {
	if length <= injectLimit && injectLimit > 0 {
		return C.FI_INJECT_COMPLETE | C.FI_INJECT
	}
	return C.FI_INJECT_COMPLETE
}

func (e *endpoint) Poll(out []transport.Completion) (n int, err error) {
	if e.closed {
		return 0, errClosed
	}
	if len(e.abandoned) > 0 {
		e.abandoned.Expire(e.cut)
	}
	for {
		C.wr_poll(e.handle(), C.int(min(len(out)-n, C.WR_BATCH)))
		count := int(e.c.result)
		if count == -C.FI_EAVAIL && n < len(out) {
			taken, err := e.takeFailure(&out[n])
			if n += taken; err != nil {
				return n, err
			}
			continue
		}
		if count < 0 && count != -C.FI_EAGAIN && count != -C.FI_EAVAIL {
			return n, &Error{Op: "fi_cq_read", Code: -count}
		}
		for i := range count {
			n += e.complete(&e.c.done[i], &out[n])
		}
		if e.watched > 0 {
			if e.watched -= n; e.watched <= 0 {
				C.wr_unwatch(e.c)
			}
		}
		if len(e.reposts) > 0 {
			err = e.repost()
		}
		return n, err
	}
}

// complete translates one entry, and returns how many completions that made.
func (e *endpoint) complete(entry *C.struct_fi_cq_data_entry, out *transport.Completion) int {
	index, ours := e.slotOf(uintptr(entry.op_context))
	// Some providers repeat FI_REMOTE_CQ_DATA in the writer's own completion, and some omit
	// FI_REMOTE_WRITE from the target's.
	if entry.flags&C.FI_REMOTE_CQ_DATA != 0 && (entry.flags&C.FI_REMOTE_WRITE != 0 || !ours) {
		if ours && int(index) < len(e.recvs) {
			e.reposts = append(e.reposts, index)
		}
		*out = transport.Completion{Kind: transport.Notice, Imm: uint32(entry.data)}
		return 1
	}
	if !ours {
		return 0
	}
	s := e.freeSlot(index)
	*out = transport.Completion{Kind: s.kind, ID: s.id}
	if s.kind == transport.Recv {
		out.Length = uint64(entry.len)
	} else {
		e.peers[s.peer].untried = false
	}
	return 1
}

// takeFailure translates one failed entry, and returns how many completions that made.
func (e *endpoint) takeFailure(out *transport.Completion) (int, error) {
	var failure C.struct_wr_failure
	if rc := C.wr_read_failure(e.c, &failure); rc != 0 {
		return 0, &Error{Op: "fi_cq_readerr", Code: int(-rc)}
	}
	index, ours := e.slotOf(uintptr(failure.context))
	if !ours {
		return 0, nil
	}
	s := e.freeSlot(index)
	err := &Error{Op: e.describe(s), Code: int(failure.code), Detail: C.GoString(&failure.detail[0])}
	if e.offers.provider.name == "verbs" && failure.code == C.FI_EIO {
		err.sentinel = verbsStatuses[int(failure.provider_code)]
	}
	*out = transport.Completion{Kind: s.kind, ID: s.id, Err: err}
	return 1, nil
}

// repost puts back the receives that immediate data used up. Their buffers were not touched.
func (e *endpoint) repost() error {
	count := min(len(e.reposts), C.WR_BATCH)
	for i, index := range e.reposts[:count] {
		e.c.ops[i] = e.recvs[index]
	}
	C.wr_post(e.handle(), C.int(count))
	accepted := int(e.c.result)
	e.reposts = append(e.reposts[:0], e.reposts[accepted:]...)
	if accepted < count && e.c.post_error != -C.FI_EAGAIN {
		return &Error{Op: "post a receive again", Code: int(-e.c.post_error)}
	}
	return nil
}
