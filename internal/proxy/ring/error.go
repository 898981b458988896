package ring

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// detail/error.cuh describes how errors pass between kernels and the host, and what a halt is.

// SetError sets the PE's asynchronous error, with which kernels' waits end. OutOfRange stands for any
// refused call: if a kernel has reported that call as a Mismatch, kernels go on seeing that.
func (r *Ring) SetError(status Status) {
	if f := r.Fault(); status == OutOfRange && f != nil && f.Status() == Mismatch {
		status = Mismatch
	}
	store(&r.state.prefix.async_error, r.epoch<<8|uint64(status))
}

// Acknowledge forgets the asynchronous error and the fault.
func (r *Ring) Acknowledge() {
	r.epoch++
	store(&r.state.prefix.stale_version, 0)
	r.SetError(OK)
}

// Fault returns the first kernel error since Acknowledge, or nil. A kernel of another ABI version
// gives a fault of the activity InVersionCheck, whose Length is that version.
func (r *Ring) Fault() *Fault {
	if load(&r.state.fault.stamp)>>8 == r.epoch {
		return (*Fault)(unsafe.Pointer(&r.state.fault))
	}
	if prefix := &r.state.prefix; load(&prefix.stale_stamp)>>8 == r.epoch {
		return &Fault{stamp: uint64(OutOfRange), Activity: InVersionCheck, Length: max(load(&prefix.stale_version), 1)}
	}
	return nil
}

// Resume lets kernels that a failed call has halted work again. It may wait for the GPU, and is safe beside the ring's consumer.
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
