package teamgpu

// #include <warprail/collective/abi.h>
import "C"

import (
	"context"
	"sync/atomic"
	"unsafe"
)

// Each member of a team chooses for itself whether the CPU or a kernel makes a call. If they differ, the host's
// sync round waits for the members that have chosen a kernel, and those kernels wait for the others. So a kernel
// that has waited for a while summons the member's host, which then withdraws from its round and launches a kernel too.
//
// A summons counts only if its sender has finished as many of the host's rounds as this member, since it is
// otherwise for another call, and if it is for the round that this member's next kernel would run. The member's own
// queued calls go first. Unless the summons is binding, the host's call may also have overtaken a kernel of the
// program, or a graph, which is to answer. The host then answers only for the same call, and once its GPU is idle.
//
// A call that the host makes for a stream has overtaken nothing. The stream waits for it, and so do the kernels that
// are queued behind it.

// summonsState is what a member has made of its summonses.
type summonsState struct {
	checking atomic.Bool   // a goroutine is reading the GPU's state for one
	accepted atomic.Uint64 // one that it has found to count, until the host answers it
}

const summonsCount = 1<<C.WARPRAIL_SUMMONS_ROUND_SHIFT - 1

// Summoned reports whether the host's call is to be made by a kernel. The host has finished the sync round
// hostRound, and is in the next. forStream says that a stream waits for the call. call is asked for the call only if
// there is a summons. Summoned does not block, so call it again and again.
func (t *Team) Summoned(hostRound uint64, forStream bool, call func() *Call) bool {
	summons := load(&t.host.summons)
	if summons == 0 || (summons^hostRound)&summonsCount != 0 {
		return false
	}
	// The host answers only between two checks, so that none is overtaken by the kernel that answers.
	if t.summons.checking.Load() {
		return false
	}
	if t.summons.accepted.Swap(0) == summons {
		store(&t.host.summons, 0)
		return true
	}
	binding := summons>>C.WARPRAIL_SUMMONS_BINDING_BIT&1 != 0
	if !binding && !t.isFor(summons, call()) {
		return false
	}
	t.summons.checking.Store(true)
	t.job.Heaps.Memory.Go(func(ctx context.Context) {
		counts := t.awaitsNextKernel(ctx, summons, forStream)
		if counts && !binding && !forStream {
			counts = t.job.Heaps.Memory.GPU().Synchronize() == nil && t.awaitsNextKernel(ctx, summons, false)
		}
		if counts {
			t.summons.accepted.Store(summons)
		} else { // a kernel that goes on waiting sends it again
			atomic.CompareAndSwapUint64((*uint64)(&t.host.summons), summons, 0)
		}
		t.summons.checking.Store(false)
		t.job.Engine.Waits.Wake()
	})
	return false
}

// isFor reports whether a summons has the hash of a call's signature.
func (t *Team) isFor(summons uint64, c *Call) bool {
	const bits = C.WARPRAIL_SUMMONS_BINDING_BIT - C.WARPRAIL_SUMMONS_HASH_SHIFT
	const factor uint64 = C.WARPRAIL_INLINE_HASH_FACTOR
	return summons>>C.WARPRAIL_SUMMONS_HASH_SHIFT&(1<<bits-1) == uint64(t.parts(c)[0].c.signature)*factor>>(64-bits)
}

// awaitsNextKernel reports whether a summons is for the round after this member's last, with no stream's call queued for it.
func (t *Team) awaitsNextKernel(ctx context.Context, summons uint64, forStream bool) bool {
	if !forStream {
		if empty, err := t.queueIsEmpty(ctx); !empty || err != nil {
			return false
		}
	}
	round, err := t.readWord(ctx, unsafe.Offsetof(t.state.rounds))
	return err == nil && ((round+1)^(summons>>C.WARPRAIL_SUMMONS_ROUND_SHIFT))&summonsCount == 0
}

// SpareAddress is the heap address of a word of the team's host area that any member may overwrite.
func (t *Team) SpareAddress() uint64 {
	return uint64(t.state.host) + uint64(unsafe.Offsetof(t.host.spare))
}
