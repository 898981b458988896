package teamgpu

// #include <warprail/collective/abi.h>
import "C"

import (
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Caller says who queues a call on a stream.
type Caller struct {
	Binding   bool // no other call of its PE on the team can be under way
	Capturing bool
	// If a failure is to hold the stream while the job ends, the kernel stores Number in the pinned word at FailedCall.
	FailedCall uint64
	Number     uint32
}

// launch returns the launch for a call, or for the first part of an all-to-all with counts.
func (t *Team) launch(c *Call, by Caller, ticket uint64) *device.Launch {
	s := t.shapeOf(c)
	argument := &C.warprail_collective_launch{call: c.c, ticket: C.warprail_u64(ticket)}
	argument.failed_call, argument.call_number = C.warprail_u64(by.FailedCall), C.warprail_u32(by.Number)
	if s.attempts {
		argument.attempts = 1
	}
	if by.Binding {
		argument.by |= C.WARPRAIL_BY_BINDING
	}
	if ticket == 0 && !by.Capturing {
		argument.by |= C.WARPRAIL_BY_QUEUE
	}
	context := t.job.Engine.Context()
	if ticket != 0 { // the kernel can say whom it awaits, so it times out ahead of the host
		context.TimeoutNanos -= context.TimeoutNanos / 16
	}
	*(*ring.Context)(unsafe.Pointer(&argument.context)) = context
	copy(cudrv.ArgumentOf(&argument.team), t.argument)
	if c.movesData() { // a barrier is the same call from a program's kernel
		argument.call.variant |= C.warprail_u32(s.stripes) << 8
	}
	return &device.Launch{Kernel: s.kernel, Blocks: s.stripes, Threads: s.threads, Argument: cudrv.ArgumentOf(argument)}
}

// parts returns the calls that kernels make for c, one after another.
func (t *Team) parts(c *Call) []*Call {
	if c.kind() != C.WARPRAIL_CALL_ALLTOALLV {
		return []*Call{c}
	}
	counts := blocks(t.address(unsafe.Offsetof(t.state.counts)), 0, 16, everyMember)
	return []*Call{{c: C.warprail_call{
		signature: signature(C.WARPRAIL_CALL_COUNTS, C.WARPRAIL_REDUCE_SUM_MAX<<C.WARPRAIL_SIGNATURE_REDUCTION_SHIFT, 0, 0),
		longest:   16, sent: counts, received: counts, variant: c.c.variant,
	}}, c}
}

// eachTable calls f for the words that must be in the team's area before a call's kernels run.
func (t *Team) eachTable(c *Call, f func(address uint64, words []uint64)) {
	if c.lists != nil {
		f(t.address(uintptr(t.state.lists_at)), c.lists)
	}
	if c.kind() == C.WARPRAIL_CALL_ALLTOALLV {
		f(t.address(unsafe.Offsetof(t.state.counts)), c.counts[:])
	}
}

// Launches returns the kernels with which a stream makes a call.
func (t *Team) Launches(c *Call, by Caller) (launches []*device.Launch) {
	t.eachTable(c, func(address uint64, words []uint64) {
		for at := 0; at < len(words); at += C.WARPRAIL_STORED_WORDS {
			argument := &C.warprail_words_launch{address: C.warprail_u64(address + 8*uint64(at))}
			argument.count = C.warprail_u64(copy((*[C.WARPRAIL_STORED_WORDS]uint64)(unsafe.Pointer(&argument.words))[:], words[at:]))
			launches = append(launches, &device.Launch{Kernel: "warprail_store_words", Blocks: 1, Threads: 64, Argument: cudrv.ArgumentOf(argument)})
		}
	})
	for _, part := range t.parts(c) {
		l := t.launch(part, by, 0)
		if !by.Capturing {
			l.Queued = &t.queued
		}
		launches = append(launches, l)
	}
	return launches
}
