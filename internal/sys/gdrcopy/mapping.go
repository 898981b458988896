package gdrcopy

// #cgo noescape wr_gdr_write
// #cgo nocallback wr_gdr_write
// #cgo noescape wr_gdr_read
// #cgo nocallback wr_gdr_read
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// Page is the unit in which a GPU's memory is mapped. CUDA does not align allocations to it.
const Page = 64 << 10

// Mapping is device memory that the CPU reaches without the CUDA driver. Writes are quick, and each
// read waits for the bus. All but Close is safe for concurrent use. An access outside the range,
// or after Close, panics.
type Mapping struct {
	c            C.wr_gdr_mapping
	skip, length uint64 // the caller's range within the pages
}

// Map maps a range of device memory. Every Page that it touches lies within one allocation, which
// outlives the mapping. Where GDRCopy is missing or refuses, the error is ErrNotSupported.
func Map(address, length uint64) (*Mapping, error) {
	if length == 0 || length > math.MaxInt64 || address > math.MaxUint64-Page-length {
		return nil, fmt.Errorf("map %d bytes at %#x with GDRCopy: %w", length, address, errs.ErrOutOfRange)
	}
	mu.Lock()
	defer mu.Unlock()
	lib, connection, err := connect()
	if err != nil {
		return nil, err
	}
	m := &Mapping{skip: address % Page, length: length}
	m.c = C.wr_gdr_mapping{lib: lib, connection: connection, length: C.size_t((m.skip + length + Page - 1) &^ (Page - 1))}
	var call *C.char
	if code := C.wr_gdr_map(&m.c, C.uint64_t(address-m.skip), &call); code != 0 {
		err = fmt.Errorf("%w: GDRCopy cannot map %d bytes of device memory (%w): it needs a GPU with GPUDirect RDMA, "+
			"and that much room in its BAR1, which nvidia-smi -q shows", errs.ErrNotSupported, length, failure(C.GoString(call), code))
		return nil, errors.Join(err, failure("gdr_close", C.wr_gdr_close(lib, connection)))
	}
	return m, nil
}

// resolve checks a range, and returns its offset in the pages.
func (m *Mapping) resolve(offset uint64, n int) C.size_t {
	if offset > m.length || uint64(n) > m.length-offset {
		panic(fmt.Sprintf("gdrcopy: %d bytes at offset %d of a mapping of %d", n, offset, m.length))
	}
	return C.size_t(m.skip + offset)
}

func chars(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

// Write stores src, with aligned words of up to 8 bytes whole. They may stay unseen until Fence.
func (m *Mapping) Write(offset uint64, src []byte) {
	if code := C.wr_gdr_write(&m.c, m.resolve(offset, len(src)), chars(src), C.size_t(len(src))); code != 0 {
		panic(failure("gdr_copy_to_mapping", code)) // it fails only on what is not mapped
	}
}

// Read fills dst, after earlier writes and reads. Aligned words of up to 8 bytes are read whole,
// in any order.
func (m *Mapping) Read(dst []byte, offset uint64) {
	if code := C.wr_gdr_read(&m.c, chars(dst), m.resolve(offset, len(dst)), C.size_t(len(dst))); code != 0 {
		panic(failure("gdr_copy_from_mapping", code))
	}
}

// Fence returns once earlier writes are in device memory. It costs one read, which on the bus
// cannot pass them.
func (m *Mapping) Fence() {
	var b [1]byte
	m.Read(b[:], 0)
}

// Word returns an aligned word for polling with atomic loads, until Close.
func (m *Mapping) Word(offset uint64) *uint64 {
	return (*uint64)(unsafe.Add(m.c.pages, m.resolve(offset, 8)))
}

// Close unmaps the memory. It is safe to repeat.
func (m *Mapping) Close() error {
	mu.Lock()
	defer mu.Unlock()
	if m.length == 0 {
		return nil
	}
	m.length = 0
	unmapped := failure("unmap device memory", C.wr_gdr_unmap(&m.c))
	return errors.Join(unmapped, failure("gdr_close", C.wr_gdr_close(m.c.lib, m.c.connection)))
}
