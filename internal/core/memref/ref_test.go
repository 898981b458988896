package memref

import (
	"errors"
	"math"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/rma"
)

const (
	heapSize   = 4096
	deviceBase = 1 << 40
)

// newHeaps has a device heap that is only an address range.
func newHeaps() *Heaps {
	h := &Heaps{Extents: new([2]atomic.Uint64)}
	h.Init(0, 2)
	for _, memory := range []Memory{Host, Device} {
		h.LayOut(memory, 2*heapSize)
		h.Extents[memory].Store(heapSize)
	}
	h.Host.Bytes = make([]byte, h.Range(Host).Size)
	h.Device.Base, h.Device.Size = deviceBase, h.Range(Device).Size
	return h
}

func TestRangeCheck(t *testing.T) {
	r := *OfSlice(make([]int32, 10))
	for _, c := range []struct {
		index, stride, n int
		want             bool
	}{
		{0, 1, 10, true}, {10, 1, 0, true}, {9, 1, 1, true}, {0, 3, 4, true}, {9, math.MaxInt, 1, true},
		{0, 1, 11, false}, {11, 1, 0, false}, {10, 1, 1, false}, {-1, 1, 1, false}, {1, 3, 4, false},
		{math.MaxInt, 1, math.MaxInt, false}, {math.MinInt, 1, 1, false}, {0, math.MaxInt, 3, false},
	} {
		if got := r.HoldsStrided(c.index, c.stride, c.n); got != c.want {
			t.Errorf("HoldsStrided of %+v is %v", c, got)
		}
		if c.stride != 1 {
			continue
		}
		sub := r.Sub(c.index, c.n)
		err := newHeaps().Check(&sub)
		if r.Holds(c.index, c.n) != c.want || errors.Is(err, errs.ErrOutOfRange) == c.want {
			t.Errorf("%+v: Holds is %v, and the check of Sub gives %v", c, r.Holds(c.index, c.n), err)
		}
	}
}

func TestPartsShareTheirArraysLifetimeAndPE(t *testing.T) {
	h := newHeaps()
	var lifetime Allocation
	array := h.Allocated(&lifetime, HeapAddress(Device, 256), 8, 4)
	part := array.Sub(2, 3)
	if part.Address() != deviceBase+264 || part.Offset(1) != 268 || part.Len() != 12 || h.Check(&part) != nil {
		t.Errorf("the part is %+v", part)
	}
	if err := newHeaps().Check(&part); !errors.Is(err, errs.ErrOutOfRange) {
		t.Errorf("another PE's check gives %v", err)
	}
	lifetime.Freed.Store(true)
	if err := h.Check(&part); !errors.Is(err, errs.ErrClosed) || part.Holds(0, 0) {
		t.Errorf("after the free the check gives %v", err)
	}
}

func TestAddressesStayOutOfTheReserve(t *testing.T) {
	h := newHeaps()
	for _, memory := range []Memory{Host, Device} {
		last, err := h.At(HeapAddress(memory, heapSize-8), 1, 8)
		if address, found := h.Find(last.Address()); err != nil || !found || address != last.HeapAddress(0) {
			t.Errorf("the %v heap's last word: error %v, found %v at %#x", memory, err, found, address)
		}
		reserve := h.Reserve(memory, 0, 8)
		if _, found := h.Find(reserve.Address()); found {
			t.Errorf("the %v reserve was found", memory)
		}
		for _, c := range [][3]int{{heapSize - 4, 1, 8}, {heapSize, 1, 8}, {int(reserve.Offset(0)), 1, 8}, {0, -1, 8}, {0, 1 << 61, 8}} {
			if _, err := h.At(HeapAddress(memory, uint64(c[0])), c[1], c[2]); !errors.Is(err, errs.ErrOutOfRange) {
				t.Errorf("offset, count and size %v of the %v heap give %v", c, memory, err)
			}
		}
		if _, err := h.AtOrInReserve(HeapAddress(memory, heapSize), 8); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("the library's address past the %v heap's extent gives %v", memory, err)
		}
		if _, err := h.AtOrInReserve(reserve.HeapAddress(0), 8); err != nil {
			t.Errorf("the library cannot name the %v reserve: %v", memory, err)
		}
	}
}

func TestTransferNamesEachKindOfMemory(t *testing.T) {
	h := newHeaps()
	slice, local, buffer := OfBytes(make([]byte, 8)), OfBytes(h.Host.Bytes[64:72]), OfDevice(1<<30, 8, 1, nil)
	h.Promote(&slice)
	h.Promote(&local)
	for r, want := range map[*Ref]rma.Ref{&slice: {}, &local: rma.InHeap(64), &buffer: {Region: rma.AnyDevice, Offset: 1 << 30}} {
		if data, local := r.LocalEnd(); local != want || r.Len() != 8 || (data != nil) != (r == &slice) {
			t.Errorf("%+v gives %x and %+v", *r, data, local)
		}
	}
}
