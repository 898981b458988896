package cudrv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/warprail/warprail/internal/errs"
)

// This file makes device memory with the virtual memory calls: a reserved range of addresses, parts of which
// are backed by segments. Such memory belongs to no context. So a reset leaves it alone, these calls never
// wait for a kernel, and a private context can copy it while the program blocks the primary one.

// Granule divides the address and the size of every reserved range and every segment.
const Granule = 2 << 20

// reserved is the ranges of the whole process.
var reserved struct {
	sync.RWMutex
	ranges []Range
}

// segments maps the address of each segment to the driver's handle for its memory.
var segments sync.Map

// Capacity is the size of the GPU's memory.
func (c *Context) Capacity() uint64 { return c.properties.Memory }

// Reserve returns the start of n bytes of addresses, which take no memory.
func (c *Context) Reserve(n uint64) (uint64, error) {
	var ptr C.uint64_t
	if err := check(fmt.Sprintf("reserve %d bytes of device addresses", n), C.wr_cu_reserve(C.size_t(n), Granule, &ptr)); err != nil {
		return 0, err
	}
	reserved.Lock()
	defer reserved.Unlock()
	reserved.ranges = append(reserved.ranges, Range{Ordinal: c.ordinal, Start: uint64(ptr), Size: n})
	return uint64(ptr), nil
}

// Unreserve undoes Reserve, once the range has no segments.
func (c *Context) Unreserve(address, n uint64) error {
	reserved.Lock()
	reserved.ranges = slices.DeleteFunc(reserved.ranges, func(r Range) bool { return r.Start == address })
	reserved.Unlock()
	return check("release device addresses", C.wr_cu_unreserve(C.uint64_t(address), C.size_t(n)))
}

// IsReserved reports whether an address lies in a range that Reserve has returned, on any GPU.
func (c *Context) IsReserved(address uint64) bool {
	reserved.RLock()
	defer reserved.RUnlock()
	return slices.ContainsFunc(reserved.ranges, func(r Range) bool { return address-r.Start < r.Size })
}

// Commit backs n bytes of a reserved range with a new segment of this GPU's memory, which is not zeroed.
func (c *Context) Commit(address, n uint64) error {
	var memory C.uint64_t
	code := C.wr_cu_create_memory(C.int(c.ordinal), C.size_t(n), &memory)
	if err := check(fmt.Sprintf("allocate %d bytes on GPU %d", n, c.ordinal), code); err != nil {
		return err
	}
	return c.mapSegment(address, n, memory)
}

// ImportSegment is Commit for a segment of n bytes that another process has exported. The memory lasts until
// every process has given it up. The caller closes fd.
func (c *Context) ImportSegment(address, n uint64, fd int) error {
	var memory C.uint64_t
	if err := check("import device memory", C.wr_cu_import_memory(C.int(fd), &memory)); err != nil {
		return err
	}
	return c.mapSegment(address, n, memory)
}

// mapSegment takes over the memory, even if it fails.
func (c *Context) mapSegment(address, n uint64, memory C.uint64_t) error {
	if err := check("map device memory", C.wr_cu_map(C.uint64_t(address), C.size_t(n), memory)); err != nil {
		return errors.Join(err, releaseMemory(memory))
	}
	segments.Store(address, memory)
	if err := c.Allow(address, n); err != nil {
		return errors.Join(err, c.Decommit(address, n))
	}
	return nil
}

func releaseMemory(memory C.uint64_t) error {
	return check("free device memory", C.wr_cu_release_memory(memory))
}

// Allow lets this GPU use whole segments that another GPU of this process has committed.
func (c *Context) Allow(address, n uint64) error {
	return check(fmt.Sprintf("give GPU %d access to device memory", c.ordinal), C.wr_cu_allow(C.int(c.ordinal), C.uint64_t(address), C.size_t(n)))
}

// Decommit undoes Commit or ImportSegment. It does not wait for kernels, so none may be using the segment.
func (c *Context) Decommit(address, n uint64) error {
	memory, ok := segments.LoadAndDelete(address)
	if !ok {
		return errNoSegment(address)
	}
	return errors.Join(check("unmap device memory", C.wr_cu_unmap(C.uint64_t(address), C.size_t(n))), releaseMemory(memory.(C.uint64_t)))
}

// ExportSegment returns a descriptor for the segment that starts at an address. The caller closes it. Only a
// Unix socket can take it to another process.
func (c *Context) ExportSegment(address uint64) (fd int, err error) {
	memory, ok := segments.Load(address)
	if !ok {
		return -1, errNoSegment(address)
	}
	exported := C.int(-1)
	err = check("export device memory", C.wr_cu_export_memory(memory.(C.uint64_t), &exported))
	return int(exported), err
}

func errNoSegment(address uint64) error {
	return fmt.Errorf("%w: no segment of device memory starts at %#x", errs.ErrOutOfRange, address)
}
