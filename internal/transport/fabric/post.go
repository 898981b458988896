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
)

func (e *endpoint) handle() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(e.c))) }

// Post translates operations into C memory, and posts each batch of them in one call into C.
func (e *endpoint) Post(ops []transport.Op) (n int, err error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	for more := true; more && n < len(ops); {
		count, traced := 0, false
		for ; count < e.batch && n+count < len(ops); count++ {
			op := &ops[n+count]
			traced = e.wantsTrace(op)
			if traced {
				break
			}
			more, err = e.prepare(op, &e.c.ops[count])
			if !more {
				break
			}
		}
		if count == 0 {
			if traced { // it is posted alone, once those before it have been
				more, err = e.postTraced(&ops[n])
				if more {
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

// refused frees the slots of operations that the provider did not accept, and says why unless it was busy.
func (e *endpoint) refused(ops []C.struct_wr_op) error {
	first := e.slots.all[ops[0].slot]
	for i := range ops {
		e.slots.release(uint16(ops[i].slot))
	}
	if e.c.post_error == -C.FI_EAGAIN {
		return nil
	}
	err := &Error{Op: first.describe(e.info.Device), Code: int(-e.c.post_error)}
	if rlimit.OutOfDescriptors(err) {
		err.Op += ": this process cannot open a connection"
	}
	return rlimit.Explain(err)
}

// prepare checks op, gives it a slot and translates it. It returns false and no error if no slot is free.
func (e *endpoint) prepare(op *transport.Op, w *C.struct_wr_op) (bool, error) {
	region, err := e.memory.regions.Local(op.Local)
	if err != nil {
		return false, err
	}
	if err := opcheck.Op(op, region.Length(), len(e.peers), &e.info); err != nil {
		return false, err
	}
	if op.Length > efaLongestNotice && op.Kind == transport.WriteImm && e.provider.isEFA() {
		return false, fmt.Errorf("%w: a write of %d bytes with immediate data, where EFA allows %d", errs.ErrOutOfRange, op.Length, efaLongestNotice)
	}
	local := &region.Handle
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
		// that leaves a message unread. So the provider is polled first, for no completions.
		if p.mayConnect {
			C.wr_poll(e.handle(), 0)
		}
		w.peer = p.address
	}
	index, ok := e.slots.take(op)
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
