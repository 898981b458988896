package ring

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// A kernel's call that fails halts the PE's kernels; detail/alarm.cuh says what that means.

// Resume ends a halt, if there is one. It may wait for the GPU, and is safe beside the ring's consumer.
func (r *Ring) Resume(ctx context.Context, m *device.Memory) error {
	epoch := atomic.SwapUint64((*uint64)(&r.state.halted), 0)
	if epoch == 0 {
		return nil
	}
	err := copyWords(ctx, m, r.context.inState(unsafe.Offsetof(cDevice.halted)), 0)
	if err != nil {
		atomic.CompareAndSwapUint64((*uint64)(&r.state.halted), 0, epoch)
	}
	return err
}

// HaltOutlivesError reports whether kernels are halted by an error that has been acknowledged. That
// happens when a call fails between Resume and Acknowledge.
func (r *Ring) HaltOutlivesError() bool {
	epoch := load(&r.state.halted)
	return epoch != 0 && epoch != r.epoch
}

// Halted reports whether kernels are halted. It is safe beside the ring's consumer.
func (r *Ring) Halted() bool { return load(&r.state.halted) != 0 }

// SetStreamHalt gives kernels the address of a word to set when they halt, or with 0 none.
func (r *Ring) SetStreamHalt(address uint64) { store(&r.state.stream_halt, address) }
