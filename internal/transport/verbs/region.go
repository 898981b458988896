//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/memreg"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

type region = memreg.Region[registration]

// registration is a memory region as the NIC knows it.
type registration struct {
	mr      *C.struct_ibv_mr
	address uint64
	lkey    C.uint32_t
	onGPU   bool // the CPU cannot read it, so it is never inlined
}

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	r, err := e.registerHost(memory)
	if err != nil {
		return nil, e.explainRegistration(err, len(memory))
	}
	return r, nil
}

func (e *endpoint) registerHost(memory []byte) (*region, error) {
	return e.regions.AddPinned(memory, func(address uintptr) (*region, error) {
		return e.register(transport.DeviceMemory{Address: uint64(address), Length: uint64(len(memory)), DMABuf: -1}, false)
	})
}

// explainRegistration adds the remedy to the failure to register size bytes of host memory.
func (e *endpoint) explainRegistration(err error, size int) error {
	switch explained := memlock.Explain(err, e.regions.PinnedBytes()+uint64(size)); {
	case errors.Is(err, memreg.ErrEmpty):
		return err
	case errors.Is(err, unix.EFAULT):
		err = fmt.Errorf("%w; the memory must be mapped, writable and not backed by a file on disk", err)
	case !errors.Is(err, explained):
		err = explained
	default:
		err = fmt.Errorf("%w; register less memory or fewer regions, or see the kernel's log for the driver's reason", err)
	}
	return fmt.Errorf("register %d bytes on %s: %w", size, e.info.Device, err)
}

// RegisterDevice implements transport.DeviceRegistrar.
func (e *endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	if m.Length == 0 {
		return nil, memreg.ErrEmpty
	}
	remedy := "load the nvidia-peermem module"
	if m.DMABuf >= 0 {
		remedy = "dma-buf needs Linux 5.12, a NIC driver that supports it, and NVIDIA's open kernel modules"
		if page := uint64(os.Getpagesize()); m.Address%page != m.Offset%page {
			return nil, fmt.Errorf("register: address %#x and dma-buf offset %#x lie differently in their pages", m.Address, m.Offset)
		}
	}
	r, err := e.register(m, true)
	if err != nil {
		return nil, fmt.Errorf("register %d bytes of GPU %d on %s: %w: %w; %s",
			m.Length, m.Ordinal, e.info.Device, errs.ErrNotSupported, memlock.Explain(err, e.regions.PinnedBytes()+m.Length), remedy)
	}
	return r, nil
}

// register registers host or GPU memory with the NIC.
func (e *endpoint) register(m transport.DeviceMemory, onGPU bool) (*region, error) {
	call := "ibv_reg_mr"
	if m.DMABuf >= 0 {
		call = "ibv_reg_dmabuf_mr"
	}
	access := C.int(C.IBV_ACCESS_LOCAL_WRITE | C.IBV_ACCESS_REMOTE_WRITE | C.IBV_ACCESS_REMOTE_READ)
	if e.settings.RelaxedOrdering { // it gives up the order among writes, but a completion still follows them all
		access |= C.IBV_ACCESS_RELAXED_ORDERING
	}
	var mr *C.struct_ibv_mr
	rc := C.vb_register(e.c, C.uint64_t(m.Address), C.uint64_t(m.Length), C.int(m.DMABuf), C.uint64_t(m.Offset), access, &mr)
	if rc != 0 {
		return nil, check(call, rc)
	}
	key := transport.Key{Base: m.Address, Token: uint64(mr.rkey), Length: m.Length}
	return e.regions.Add(key, registration{mr: mr, address: m.Address, lkey: mr.lkey, onGPU: onGPU}), nil
}

func (e *endpoint) deregister(r *region) error {
	if e.c == nil { // closing the device has ended the registration
		return nil
	}
	if err := check("ibv_dereg_mr", C.vb_deregister(e.c, r.Handle.mr)); err != nil {
		return fmt.Errorf("close a region on %s: %w", e.info.Device, err)
	}
	return nil
}
