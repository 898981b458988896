package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/gpudirect"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

// RegisterGPU lets every rail's NIC reach size bytes at a device pointer of the GPU with that CUDA
// ordinal. They must lie in one allocation, which must outlive the region. Where GPUDirect cannot
// work, the error matches ErrNotSupported and gives the reasons: nothing is staged through the host.
func (e *Endpoint) RegisterGPU(ordinal int, pointer uintptr, size int) (*Region, error) {
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	if pointer == 0 || size <= 0 || uint64(size) > math.MaxUint64-uint64(pointer) {
		return nil, fmt.Errorf("register %d bytes of GPU memory at %#x: that is %w", size, pointer, ErrOutOfRange)
	}
	registered, method, err := gpudirect.Register(e.backend, ordinal, uint64(pointer), uint64(size))
	if err != nil {
		return nil, fmt.Errorf("register %d bytes of GPU %d: %w", size, ordinal, err)
	}
	r := &Region{owner: e, region: registered, method: method, gpu: ordinal}
	e.regions[r] = struct{}{}
	if err := r.prepareFlush(uint64(pointer)); err != nil {
		return nil, errors.Join(fmt.Errorf("register %d bytes of GPU %d: %w", size, ordinal, err), r.Close())
	}
	return r, nil
}

// prepareFlush gives the region at that address a flusher, if its GPU's driver cannot flush a NIC's writes.
func (r *Region) prepareFlush(address uint64) error {
	gpu, err := cudrv.Open(r.gpu)
	if err != nil || !gpudirect.NeedsReadFlush(gpu) {
		return err
	}
	rails := r.owner.backend.Info()
	r.flusher, err = gpudirect.NewReadFlusher(rails, gpu, address, func(nic string) (transport.Endpoint, error) {
		return backend.OpenRail(rails, nic, backend.Options{Address: r.owner.address})
	})
	return err
}

// Method says how the region was registered: "host", or for GPU memory "dma-buf" or "peer memory".
func (r *Region) Method() string { return cmp.Or(r.method, "host") }

// Flush makes the bytes that have landed in GPU memory visible to kernels that are already running,
// which neither a completion nor a Notice does. Call it after learning of the bytes and before
// telling the kernel. It does nothing for host memory.
func (r *Region) Flush() error {
	if r.method == "" {
		return nil
	}
	if r.flusher != nil {
		if err := r.flusher.Flush(); err != nil {
			return err
		}
	}
	return gpudirect.Flush(r.gpu)
}
