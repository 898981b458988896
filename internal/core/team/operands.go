package team

import (
	"context"
	"errors"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/teamgpu"
	"github.com/warprail/warprail/internal/device"
)

// kernelOperands is where kernels see the operands of the host's call. They reach device memory and the host heap,
// and any other memory is copied through temporary device memory.
type kernelOperands struct {
	dst, src uint64

	memory  *device.Memory
	result  []byte // the destination, if it is copied
	release func()
}

// reachOperands readies the operands of a checked call, which may be nil.
func (t *Team) reachOperands(ctx context.Context, c *collective.Call) (o kernelOperands, err error) {
	heaps := t.set.Heaps
	o.memory, o.release = heaps.Memory, func() {}
	if c == nil {
		return o, nil
	}
	copied := func(r *memref.Ref) bool { return onHost(r) && !r.Symmetric() }
	address := func(r *memref.Ref) uint64 {
		if r.Symmetric() && !r.OnDevice() {
			return heaps.Host.Address + r.Offset(0)
		}
		return r.Address()
	}
	o.dst, o.src = address(&c.Dst), address(&c.Src)
	var dstBytes, srcBytes uint64
	if copied(&c.Dst) {
		o.result, dstBytes = c.Dst.Bytes(), uint64(c.Dst.Len()+15)&^15
	}
	if copied(&c.Src) {
		srcBytes = uint64(c.Src.Len())
	}
	if dstBytes+srcBytes == 0 {
		return o, nil
	}
	start, release, err := o.memory.Temporary(dstBytes + srcBytes)
	if err != nil {
		return o, err
	}
	o.release = release
	if dstBytes != 0 {
		o.dst = start
	}
	if srcBytes != 0 {
		o.src = start + dstBytes
		err = o.memory.CopyIn(ctx, o.src, c.Src.Bytes())
	}
	if err != nil {
		release()
	}
	return o, err
}

// releaseAfter frees the temporary memory of a call that has ended with err. Memory that a kernel may still use is
// kept until the PE closes.
func (o *kernelOperands) releaseAfter(err error) {
	if !errors.Is(err, teamgpu.ErrStillRunning) {
		o.release()
		return
	}
	o.memory.OnFree(func() error {
		o.release()
		return nil
	})
}

// copyBack fills a destination that kernels could not reach.
func (o *kernelOperands) copyBack(ctx context.Context) error {
	if o.result == nil {
		return nil
	}
	return o.memory.CopyOut(ctx, o.result, o.dst)
}
