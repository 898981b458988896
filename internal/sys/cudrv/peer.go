package cudrv

// #include "shim.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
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

// ErrHidden is the error for a GPU that the driver does not show to this process.
var ErrHidden = errors.New("not visible to this process")

// ordinalOf finds the GPU at a PCI address.
func ordinalOf(pci string) (int, error) {
	n, err := Count()
	for ordinal := 0; ordinal < n && err == nil; ordinal++ {
		var p Properties
		p, err = Describe(ordinal)
		if err == nil && strings.EqualFold(pci, p.PCI) {
			return ordinal, nil
		}
	}
	return 0, cmp.Or(err, fmt.Errorf("%w: GPU %s is %w", errs.ErrNotSupported, pci, ErrHidden))
}

// PeerAccess says whether this GPU can reach the memory of the one at a PCI address, and whether its
// atomics there are atomic against that GPU's own.
func (c *Context) PeerAccess(pci string) (access, atomics bool, err error) {
	if strings.EqualFold(pci, c.PCI()) {
		return true, true, nil
	}
	ordinal, err := ordinalOf(pci)
	if err != nil {
		return false, false, err
	}
	var can, native C.int
	err = check("ask about peer access", C.wr_cu_peer_attributes(C.int(c.ordinal), C.int(ordinal), &can, &native))
	return can != 0, can != 0 && native != 0, err
}

// EnablePeer lets this GPU use the memory that this process has on the GPU at a PCI address, to which it has
// PeerAccess, for as long as the process lasts. It is safe to repeat.
func (c *Context) EnablePeer(pci string) error {
	ordinal, err := ordinalOf(pci)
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
