// Package heap places allocations in a symmetric heap. It touches no memory, and PEs that make the
// same calls get the same offsets.
package heap

import (
	"cmp"
	"slices"
)

// Align is the alignment of every allocation, as for cudaMalloc.
const Align = 256

// gap is a free range.
type gap struct{ offset, size uint64 }

// Heap is a first-fit allocator. It is not safe for concurrent use.
type Heap struct {
	gaps []gap // sorted, and never adjacent
}

// New returns an empty heap whose size is a multiple of Align.
func New(size uint64) *Heap { return &Heap{gaps: []gap{{0, size}}} }

// Round returns the room that an allocation of n bytes takes. An empty one takes room too, so that
// its offset is unique.
func Round(n uint64) uint64 { return (max(n, 1) + Align - 1) &^ (Align - 1) }

// Alloc reserves n bytes, where n is under 2^63.
func (h *Heap) Alloc(n uint64) (offset uint64, ok bool) { return h.AllocFrom(0, n) }

// AllocFrom is Alloc at an offset of at least from, which must be aligned.
func (h *Heap) AllocFrom(from, n uint64) (offset uint64, ok bool) {
	n = Round(n)
	i := slices.IndexFunc(h.gaps, func(g gap) bool { return g.offset+g.size >= max(g.offset, from)+n })
	if i < 0 {
		return 0, false
	}
	if g := h.gaps[i]; g.offset < from {
		h.gaps = slices.Replace(h.gaps, i, i+1, gap{g.offset, from - g.offset}, gap{from, g.offset + g.size - from})
		i++
	}
	offset = h.gaps[i].offset
	h.gaps[i] = gap{offset + n, h.gaps[i].size - n}
	if h.gaps[i].size == 0 {
		h.gaps = slices.Delete(h.gaps, i, i+1)
	}
	return offset, true
}

// Free returns what Alloc(n) reserved.
func (h *Heap) Free(offset, n uint64) {
	freed := gap{offset, Round(n)}
	from, _ := slices.BinarySearchFunc(h.gaps, offset, func(g gap, at uint64) int { return cmp.Compare(g.offset, at) })
	to := from
	if to < len(h.gaps) && h.gaps[to].offset == offset+freed.size {
		freed.size += h.gaps[to].size
		to++
	}
	if from > 0 && h.gaps[from-1].offset+h.gaps[from-1].size == offset {
		from--
		freed = gap{h.gaps[from].offset, h.gaps[from].size + freed.size}
	}
	h.gaps = slices.Replace(h.gaps, from, to, freed)
}

// Available returns the free bytes in all, and the most that one allocation can have.
func (h *Heap) Available() (total, largest uint64) {
	for _, g := range h.gaps {
		total, largest = total+g.size, max(largest, g.size)
	}
	return total, largest
}
