package core

import (
	"fmt"
	"sort"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/mem/ipc"
)

// A new segment is at least as large as its heap already is, within these bounds.
const leastStep, greatestStep = 8 << 20, 256 << 20

// allocator keeps track of one heap's free parts and segments. The world's turn guards it.
type allocator struct {
	memory   memref.Memory
	free     *heap.Heap    // of the heap's whole range, backed or not
	limit    uint64        // the size of that range
	room     uint64        // the most bytes that can be in use at once
	remedy   string        // for a heap that is full
	segments []ipc.Segment // adjacent, from offset 0 on
	// confined says that no array may span two segments. Each is pinned by itself, and the driver refuses a
	// copy whose host range spans two pins.
	confined bool

	used    uint64 // bytes, the retired ones included
	retired uint64 // bytes that a lost PE may still write to
	touched uint64 // the heap has never been allocated from here on
}

// backed is where the heap's last segment ends.
func (a *allocator) backed() uint64 {
	if len(a.segments) == 0 {
		return 0
	}
	return a.segments[len(a.segments)-1].End()
}

// take places bytes at the offset from or beyond, where the heap may have yet to grow.
func (a *allocator) take(from, bytes uint64) (offset uint64, err error) {
	size := heap.Round(bytes)
	for size <= a.room-a.used {
		offset, fits := a.free.AllocFrom(from, size)
		if !fits {
			break
		}
		in := sort.Search(len(a.segments), func(i int) bool { return a.segments[i].End() > offset })
		if !a.confined || in == len(a.segments) || offset+size <= a.segments[in].End() {
			a.used += size
			return offset, nil
		}
		a.free.Free(offset, size)
		from = a.segments[in].End()
	}
	return 0, a.fullError(bytes)
}

// release gives memory back to the heap if it is reusable, which it is once no PE can write to it any more.
func (a *allocator) release(offset, bytes uint64, reusable bool) {
	if reusable {
		a.free.Free(offset, bytes)
		a.used -= heap.Round(bytes)
	} else {
		a.retired += bytes
	}
}

func (a *allocator) fullError(needed uint64) error {
	_, largest := a.free.Available()
	total := a.room - a.used
	err := fmt.Errorf("%w: the %v heap is full: %d bytes are needed and %d are free, %d in one piece; %s",
		errs.ErrOutOfRange, a.memory, needed, total, min(largest, total), a.remedy)
	if a.retired != 0 {
		err = fmt.Errorf("%w (%d bytes are out of use, as a lost PE may still write to them)", err, a.retired)
	}
	return err
}

// nextSegment returns the least segment that backs the heap up to end, and the size that it had better have,
// so that the heap seldom grows. PEs with the same segments find the same.
func (a *allocator) nextSegment(end uint64) (least ipc.Segment, ample uint64) {
	start := a.backed()
	least = ipc.Segment{OnDevice: a.memory == memref.Device, Offset: start, Size: device.WholeGranules(end - start)}
	ample = min(max(start, leastStep), greatestStep)
	if a.confined {
		// A buffer that is reallocated a little larger each time must not leave a segment behind each time.
		var largest uint64
		for _, s := range a.segments {
			largest = max(largest, s.Size)
		}
		if least.Size > largest {
			ample = max(ample, largest+largest/2)
		}
	}
	return least, max(least.Size, device.WholeGranules(min(ample, a.room, a.limit-start)))
}

// checkLength refuses an array that no heap could hold.
func checkLength(count, size int) error {
	if count < 0 || size != 0 && uint64(count) > config.MaxHeap/uint64(size) {
		return fmt.Errorf("%w: an array has from 0 bytes to %s", errs.ErrOutOfRange, config.FormatSize(config.MaxHeap))
	}
	return nil
}
