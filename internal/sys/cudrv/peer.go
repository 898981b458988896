package cudrv

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// An exported handle is the driver's IPC handle, which names a whole allocation, followed by an offset into it.
const (
	driverHandleSize = C.sizeof_wr_ipc_handle
	handleSize       = driverHandleSize + 8
)

// imports remembers where the allocation behind each imported address starts.
type imports struct {
	sync.Mutex
	open []imported
}

type imported struct{ address, start uint64 }

// Export returns a handle by which other processes can map the allocation that address lies in.
func (c *Context) Export(address uint64) ([]byte, error) {
	r, ok, err := c.Locate(address)
	if err != nil {
		return nil, err
	}
	if !ok {
		return nil, fmt.Errorf("export %#x: %w: it is not device memory", address, errs.ErrOutOfRange)
	}
	var handle C.wr_ipc_handle
	if err := check("export device memory", C.wr_cu_ipc_export(c.handle, C.uint64_t(r.Start), &handle)); err != nil {
		return nil, err
	}
	return binary.LittleEndian.AppendUint64(C.GoBytes(unsafe.Pointer(&handle), driverHandleSize), address-r.Start), nil
}

// Import maps what another process exported, with peer access if it is on another GPU, and returns
// the exported address as it is here.
func (c *Context) Import(handle []byte) (uint64, error) {
	if len(handle) != handleSize {
		return 0, fmt.Errorf("import device memory: the handle has %d bytes, not %d", len(handle), handleSize)
	}
	var start C.uint64_t
	code := C.wr_cu_ipc_open(c.handle, (*C.wr_ipc_handle)(unsafe.Pointer(&handle[0])), &start)
	if err := check("import device memory", code); err != nil {
		return 0, err
	}
	address := uint64(start) + binary.LittleEndian.Uint64(handle[driverHandleSize:])
	c.imports.Lock()
	defer c.imports.Unlock()
	c.imports.open = append(c.imports.open, imported{address, uint64(start)})
	return address, nil
}

// Unimport undoes one Import. It may wait for running kernels: call it through Defer.
func (c *Context) Unimport(address uint64) error {
	start, ok := c.imports.take(address)
	if !ok {
		return fmt.Errorf("unmap %#x: %w: it was not imported", address, errs.ErrOutOfRange)
	}
	return checkRelease("unmap imported memory", C.wr_cu_ipc_close(c.handle, C.uint64_t(start)))
}

func (m *imports) take(address uint64) (start uint64, ok bool) {
	m.Lock()
	defer m.Unlock()
	i := slices.IndexFunc(m.open, func(e imported) bool { return e.address == address })
	if i < 0 {
		return 0, false
	}
	start = m.open[i].start
	m.open = slices.Delete(m.open, i, i+1)
	return start, true
}

// PCI is the GPU's address, which names it alike in every process of a host.
func (c *Context) PCI() string { return c.properties.PCI }

// link finds the GPU at a PCI address, if this one can reach it, and says whether atomics between
// the two are native.
func (c *Context) link(pci string) (ordinal int, atomics bool, err error) {
	if strings.EqualFold(pci, c.PCI()) {
		return c.ordinal, true, nil
	}
	n, err := Count()
	if err != nil {
		return 0, false, err
	}
	for ordinal := range n {
		p, err := Describe(ordinal)
		if err != nil {
			return 0, false, err
		}
		if !strings.EqualFold(pci, p.PCI) {
			continue
		}
		var access, native C.int
		err = check("ask about peer access", C.wr_cu_peer_attributes(C.int(c.ordinal), C.int(ordinal), &access, &native))
		if err == nil && access == 0 {
			err = fmt.Errorf("%w: GPU %s has no peer access to GPU %s", errs.ErrNotSupported, c.PCI(), pci)
		}
		return ordinal, native != 0, err
	}
	return 0, false, fmt.Errorf("%w: GPU %s is not visible to this process", errs.ErrNotSupported, pci)
}

// EnablePeer lets this GPU use the memory that this process has on the GPU at a PCI address, for as
// long as the process lasts. It is safe to repeat.
func (c *Context) EnablePeer(pci string) error {
	ordinal, _, err := c.link(pci)
	if err != nil || ordinal == c.ordinal {
		return err
	}
	peer, err := Open(ordinal)
	if err != nil {
		return err
	}
	code := C.wr_cu_enable_peer(c.handle, peer.handle.handle)
	if code == C.WR_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED {
		return nil
	}
	return check("enable peer access to GPU "+pci, code)
}

// NativeAtomics reports whether this GPU's atomics on the memory of the GPU at a PCI address are
// known to be atomic against that GPU's own.
func (c *Context) NativeAtomics(pci string) bool {
	_, native, err := c.link(pci)
	return native && err == nil
}
