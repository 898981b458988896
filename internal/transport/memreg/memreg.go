// Package memreg keeps the memory regions of an endpoint: which are open, which endpoint each belongs
// to, and the pins that hold their Go memory. A backend supplies only the calls into its own library.
package memreg

import (
	"errors"
	"runtime"
	"runtime/cgo"
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

// ErrEmpty refuses the registration of no bytes.
var ErrEmpty = errors.New("register: the memory is empty")

// Table is the open regions of one endpoint. H is what the backend keeps for each, such as its
// library's handle. A Table is not safe for concurrent use, and must not be copied once it has a region.
type Table[H any] struct {
	// Deregister ends a registration in the backend. If it fails, the region stays open.
	Deregister func(*Region[H]) error
	// None has no bytes, and is what Local gives for an operation without a local region.
	None Region[H]

	open        map[*Region[H]]struct{}
	pinnedBytes uint64
}

// Region implements transport.Region.
type Region[H any] struct {
	Handle H

	table  *Table[H]
	closed bool
	key    transport.Key
	pinner cgo.Handle // of a runtime.Pinner, or zero; it outlives an endpoint that is dropped unclosed
}

// Add records a registration that the backend has made.
func (t *Table[H]) Add(key transport.Key, handle H) *Region[H] {
	if t.open == nil {
		t.open = map[*Region[H]]struct{}{}
	}
	r := &Region[H]{Handle: handle, table: t, key: key}
	t.open[r] = struct{}{}
	return r
}

// AddPinned pins host memory, which may lie in the Go heap, and then has register make the region
// for its address with Add. The memory stays pinned until the region is closed.
func (t *Table[H]) AddPinned(memory []byte, register func(address uintptr) (*Region[H], error)) (*Region[H], error) {
	if len(memory) == 0 {
		return nil, ErrEmpty
	}
	start := unsafe.Pointer(&memory[0])
	pinner := new(runtime.Pinner)
	pinner.Pin(start)
	r, err := register(uintptr(start))
	if err != nil {
		pinner.Unpin()
		return nil, err
	}
	r.pinner = cgo.NewHandle(pinner)
	t.pinnedBytes += r.key.Length
	return r, nil
}

// PinnedBytes is the size of the open regions from AddPinned, which count against RLIMIT_MEMLOCK on a NIC.
func (t *Table[H]) PinnedBytes() uint64 { return t.pinnedBytes }

// Local returns an operation's local region, if that is an open one of this table, or None if local
// is nil. It is on every backend's data path, so it must stay small enough to be inlined.
func (t *Table[H]) Local(local transport.Region) (*Region[H], error) {
	r, _ := local.(*Region[H])
	switch {
	case local == nil:
		return &t.None, nil
	case r == nil || r.table != t:
		return nil, opcheck.ErrForeignRegion
	case r.closed:
		return nil, opcheck.ErrClosedRegion
	}
	return r, nil
}

// CloseAll closes every open region.
func (t *Table[H]) CloseAll() (err error) {
	for r := range t.open {
		err = errors.Join(err, r.Close())
	}
	return err
}

// Key implements transport.Region.
func (r *Region[H]) Key() transport.Key { return r.key }

// Length is the region's size in bytes.
func (r *Region[H]) Length() uint64 { return r.key.Length }

// Close implements transport.Region. It is safe to repeat.
func (r *Region[H]) Close() error {
	if r.closed {
		return nil
	}
	if err := r.table.Deregister(r); err != nil {
		return err
	}
	r.closed = true
	delete(r.table.open, r)
	if r.pinner != 0 {
		r.table.pinnedBytes -= r.key.Length
		r.pinner.Value().(*runtime.Pinner).Unpin()
		r.pinner.Delete()
	}
	return nil
}
