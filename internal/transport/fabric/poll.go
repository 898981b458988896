//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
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
	for {
		C.wr_poll(e.handle(), C.int(min(len(out)-n, C.WR_BATCH)))
		count := int(e.c.result)
		if e.c.events.code != 0 {
			return n, e.providerError()
		}
		if count == -C.FI_EAVAIL && n < len(out) {
			taken, err := e.takeFailure(&out[n])
			n += taken
			if err != nil {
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
			e.watched -= n
			if e.watched <= 0 {
				C.wr_unwatch(e.c)
			}
		}
		if len(e.reposts) > 0 {
			err = e.repost()
		}
		return n, err
	}
}

// providerError is the failure that the provider has reported on its event queue.
func (e *endpoint) providerError() error {
	return e.memory.withLockLimit(&Error{
		Op: "the provider has failed on " + e.memory.where, Code: int(e.c.events.code),
		Detail: fmt.Sprintf("its own code is %d, which FI_LOG_LEVEL=warn explains", e.c.events.provider_code),
	}, 0)
}

// complete translates one entry of the completion queue into out. It returns 1, or 0 for an entry
// that concerns no operation.
func (e *endpoint) complete(entry *C.struct_fi_cq_data_entry, out *transport.Completion) int {
	index, ours := e.slots.lookUp(uintptr(entry.op_context))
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
	s := e.slots.release(index)
	*out = transport.Completion{Kind: s.kind, ID: s.id}
	if s.kind == transport.Recv {
		out.Length = uint64(entry.len)
	} else {
		e.peers[s.peer].mayConnect = false
	}
	return 1
}

// takeFailure is complete for the failed entry at the head of the completion queue.
func (e *endpoint) takeFailure(out *transport.Completion) (int, error) {
	var failure C.struct_wr_failure
	if rc := C.wr_read_failure(e.c, &failure); rc != 0 {
		return 0, &Error{Op: "fi_cq_readerr", Code: int(-rc)}
	}
	index, ours := e.slots.lookUp(uintptr(failure.context))
	if !ours {
		return 0, nil
	}
	s := e.slots.release(index)
	err := &Error{Op: s.describe(e.info.Device), Code: int(failure.code), Detail: C.GoString(&failure.detail[0])}
	if e.provider.name == "verbs" && failure.code == C.FI_EIO {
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

// watchFor is how many completions after Idle its descriptor is closed, as it slows every packet.
const watchFor = 32

// Idle implements transport.Idler.
func (e *endpoint) Idle() idle.Fabric {
	if e.closed || len(e.abandoned) > 0 {
		return idle.Nothing.Fabric
	}
	watch := idle.Fabric{Probe: C.wr_probe, Arg: unsafe.Pointer(e.c), FD: -1}
	if e.nativeTCP() {
		watch.FD, e.watched = int(C.wr_watch(e.c)), watchFor
	}
	return watch
}
