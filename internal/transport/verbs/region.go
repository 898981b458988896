//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/cgo"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
)

type region struct {
	owner  *endpoint
	mr     *C.struct_ibv_mr // nil once closed
	lkey   C.uint32_t
	key    transport.Key
	device bool       // the CPU cannot read it, so it is never inlined
	pin    cgo.Handle // of a Pinner, so host memory outlives an endpoint that is dropped unclosed
}

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	if e.closed {
		return nil, errClosed
	}
	if len(memory) == 0 {
		return nil, errors.New("register: the memory is empty")
	}
	r, err := e.register(memory)
	if err == nil {
		return r, nil
	}
	switch explained := memlock.Explain(err, e.locked+uint64(len(memory))); {
	case errors.Is(err, unix.EFAULT):
		err = fmt.Errorf("%w; the memory must be mapped, writable and not backed by a file on disk", err)
	case !errors.Is(err, explained):
		err = explained
	default:
		err = fmt.Errorf("%w; register less memory or fewer regions, or see the kernel's log for the driver's reason", err)
	}
	return nil, fmt.Errorf("register %d bytes on %s: %w", len(memory), e.info.Device, err)
}

func (e *endpoint) register(memory []byte) (*region, error) {
	start := unsafe.Pointer(&memory[0])
	pinner := new(runtime.Pinner)
	pinner.Pin(start)
	r, err := e.addRegion("ibv_reg_mr", transport.DeviceMemory{Address: uint64(uintptr(start)), Length: uint64(len(memory)), DMABuf: -1})
	if err != nil {
		pinner.Unpin()
		return nil, err
	}
	r.pin = cgo.NewHandle(pinner)
	e.locked += r.key.Length
	return r, nil
}

// RegisterDevice implements transport.DeviceRegistrar.
func (e *endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if e.closed {
		return nil, errClosed
	}
	if m.Length == 0 {
		return nil, errors.New("register: the memory is empty")
	}
	call, remedy := "ibv_reg_mr", "load the nvidia-peermem module"
	if m.DMABuf >= 0 {
		call, remedy = "ibv_reg_dmabuf_mr", "dma-buf needs Linux 5.12, a NIC driver that supports it, and NVIDIA's open kernel modules"
		if page := uint64(os.Getpagesize()); m.Address%page != m.Offset%page {
			return nil, fmt.Errorf("register: address %#x and dma-buf offset %#x lie differently in their pages", m.Address, m.Offset)
		}
	}
	r, err := e.addRegion(call, m)
	if err != nil {
		return nil, fmt.Errorf("register %d bytes of GPU %d on %s: %w: %w; %s",
			m.Length, m.Ordinal, e.info.Device, errs.ErrNotSupported, memlock.Explain(err, e.locked+m.Length), remedy)
	}
	r.device = true
	return r, nil
}

func (e *endpoint) addRegion(call string, m transport.DeviceMemory) (*region, error) {
	var mr *C.struct_ibv_mr
	rc := C.vb_register(e.c, C.uint64_t(m.Address), C.uint64_t(m.Length), C.int(m.DMABuf), C.uint64_t(m.Offset), &mr)
	if rc != 0 {
		return nil, check(call, rc)
	}
	r := &region{owner: e, mr: mr, lkey: mr.lkey, key: transport.Key{Base: m.Address, Token: uint64(mr.rkey), Length: m.Length}}
	e.regions[r] = struct{}{}
	return r, nil
}

func (r *region) Key() transport.Key { return r.key }

func (r *region) Close() error {
	e := r.owner
	if r.mr == nil || e.c == nil {
		return nil
	}
	if err := check("ibv_dereg_mr", C.vb_deregister(e.c, r.mr)); err != nil {
		return fmt.Errorf("close a region on %s: %w", e.info.Device, err)
	}
	r.mr = nil
	delete(e.regions, r)
	if !r.device {
		e.locked -= r.key.Length
		r.pin.Value().(*runtime.Pinner).Unpin()
		r.pin.Delete()
	}
	return nil
}
