package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// ErrNoBuffer is the error for a buffer without memory.
var ErrNoBuffer = fmt.Errorf("%w: the buffer is nil or empty", errs.ErrOutOfRange)

// Registration is a memory region outside the heaps, which puts read and gets fill without a copy.
type Registration struct {
	pe     *PE
	region rma.RegionID
	closed bool
}

// Register registers host or device memory. Kernels can then use device memory in their calls, and also host
// memory for which kernelAddress is not zero: that is where they see it.
func (pe *PE) Register(buffer *memref.Ref, kernelAddress uint64) (*Registration, error) {
	err := pe.heaps.Check(buffer)
	if err == nil && buffer.Len() == 0 {
		err = ErrNoBuffer
	}
	if err != nil {
		return nil, fmt.Errorf("register a buffer: %w", err)
	}
	if buffer.OnDevice() {
		kernelAddress = buffer.Address()
	}
	pe.registering.Lock()
	defer pe.registering.Unlock()
	region, err := pe.engine.Regions.Register(context.Background(), buffer.Bytes(), ring.Heap{Base: kernelAddress, Size: uint64(buffer.Len())})
	if err != nil {
		return nil, fmt.Errorf("register a buffer of %d bytes: %w", buffer.Len(), err)
	}
	return &Registration{pe: pe, region: region}, nil
}

// Close completes the PE's operations, and ends the registration. After an error it can be repeated.
func (r *Registration) Close(ctx context.Context) error {
	r.pe.registering.Lock()
	defer r.pe.registering.Unlock()
	if r.closed {
		return nil
	}
	err := r.pe.engine.Regions.Unregister(ctx, r.region)
	if errors.Is(err, errs.ErrClosed) {
		err = r.pe.Close() // waits for the Close that is delivering the last transfers
	}
	if err != nil {
		return fmt.Errorf("close a registration: %w", err)
	}
	r.closed = true
	return nil
}
