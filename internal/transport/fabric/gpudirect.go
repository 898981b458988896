//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"errors"
	"fmt"
	"os"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

// RegisterDevice implements transport.DeviceRegistrar.
func (e *endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	return e.memory.registerDevice(m)
}

func (r *registrar) registerDevice(m transport.DeviceMemory) (transport.Region, error) {
	means, remedy := "by dma-buf", "it needs Linux 5.12, rdma-core 34 and NVIDIA's open kernel modules"
	if m.DMABuf < 0 {
		means, remedy = "by address", "load the nvidia-peermem module or, on EFA, a driver built for GPUDirect"
	}
	op := fmt.Sprintf("register %d bytes of GPU %d on %s %s", m.Length, m.Ordinal, r.where, means)
	if m.Length == 0 || m.DMABuf >= 0 && (m.Offset > m.Address || (m.Address-m.Offset)%uint64(os.Getpagesize()) != 0) {
		return nil, fmt.Errorf("%s: the memory is empty, or its dma-buf does not start on a page", op)
	}
	if why := r.noGPUDirect(m.DMABuf >= 0); why != "" {
		return nil, fmt.Errorf("%s: %w: %s", op, errs.ErrNotSupported, why)
	}
	made, code := r.register(C.struct_wr_memory{
		address: C.uintptr_t(m.Address), length: C.size_t(m.Length),
		on_gpu: true, gpu: C.int(m.Ordinal), dmabuf: C.int(m.DMABuf), offset: C.uint64_t(m.Offset),
	})
	switch code {
	case 0:
		return made, nil
	case C.FI_ENOSYS:
		remedy = needsCUDA
	case C.FI_ENOMEM:
		remedy += "; the GPU's BAR1 window (nvidia-smi -q) must also have room for it"
	}
	err := fmt.Errorf("%w; %s", &Error{Op: op, Code: code}, remedy)
	if !errors.Is(err, errs.ErrNotSupported) {
		err = fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
	}
	return nil, err
}

const needsCUDA = "use a libfabric that was built with CUDA, such as the AWS EFA installer's, or the verbs transport"

// noGPUDirect gives the cause and the remedy, if a registration is not worth trying. Some
// providers would accept one and then reach the memory through the CPU or the CUDA API.
func (r *registrar) noGPUDirect(dmabuf bool) string {
	switch {
	case !r.provider.nic:
		return "this provider moves data with the CPU; GPUDirect needs an RDMA NIC"
	case r.offer.caps&C.FI_HMEM == 0:
		return "libfabric does not offer FI_HMEM here; " + needsCUDA
	case r.c.forbid_cuda == -C.FI_EOPNOTSUPP:
		return "the provider would copy through the CUDA API, as it has no peer-to-peer path to the GPU; check the NIC's driver and FI_HMEM_DISABLE_P2P"
	case r.c.forbid_cuda == -C.FI_EINVAL:
		return "libfabric has not found CUDA; " + needsCUDA
	case dmabuf && C.wr_version() < C.WR_API:
		return "dma-bufs need libfabric 1.20 or later"
	}
	return ""
}
