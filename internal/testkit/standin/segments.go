package standin

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
)

const privateMapping = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

// Capacity implements device.GPU.
func (g *GPU) Capacity() uint64 { return cmp.Or(g.Memory, 64<<30) }

// Reserve implements device.GPU. The CPU faults wherever no segment backs the range.
func (g *GPU) Reserve(n uint64) (uint64, error) {
	if n == 0 || n%device.Granule != 0 {
		return 0, fmt.Errorf("reserve %d bytes: not whole granules", n)
	}
	room, err := unix.MmapPtr(-1, 0, nil, uintptr(n+device.Granule), unix.PROT_NONE, privateMapping)
	if err != nil {
		return 0, err
	}
	skip := -uintptr(room) % device.Granule
	start := unsafe.Add(room, skip)
	if skip != 0 {
		_ = unix.MunmapPtr(room, skip) // it has just been mapped
	}
	_ = unix.MunmapPtr(unsafe.Add(start, n), device.Granule-skip)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory.reserved = append(g.memory.reserved, unsafe.Slice((*byte)(start), n))
	return uint64(uintptr(start)), nil
}

// Unreserve implements device.GPU.
func (g *GPU) Unreserve(at, n uint64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := g.memory.reserved.index(at, n)
	if i < 0 || g.memory.segments.overlap(at, n) {
		return fmt.Errorf("release %d addresses at %#x: not a reserved range, or it has segments", n, at)
	}
	start := unsafe.Pointer(&g.memory.reserved[i][0])
	g.memory.reserved = slices.Delete(g.memory.reserved, i, i+1)
	return unix.MunmapPtr(start, uintptr(n))
}

// IsReserved implements device.GPU.
func (g *GPU) IsReserved(at uint64) bool {
	has := func(g *GPU) bool { return g.find(&g.memory.reserved, at, 1) != nil }
	return has(g) || slices.ContainsFunc(g.Visible, has)
}

// Commit implements device.GPU. The start of the segment is dirty, as a driver's may be.
func (g *GPU) Commit(at, n uint64) error {
	segment := g.find(&g.memory.reserved, at, int(n))
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(segment) == 0 || (at|n)%device.Granule != 0 || g.memory.segments.overlap(at, n) {
		return fmt.Errorf("commit %d bytes at %#x: not whole, unbacked granules of a reserved range", n, at)
	}
	if g.memory.segments.size()+n > g.Capacity() {
		return fmt.Errorf("allocate %d bytes on GPU %d: out of memory", n, g.Bus)
	}
	if err := unix.Mprotect(segment, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	dirty(segment)
	g.memory.setSegments(append(g.memory.segments, segment))
	return nil
}

// Decommit implements device.GPU.
func (g *GPU) Decommit(at, n uint64) error {
	for _, other := range g.Visible {
		other.mu.Lock()
		other.memory.allowed = slices.DeleteFunc(other.memory.allowed, func(r []byte) bool { return address(r) == at })
		other.mu.Unlock()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	i := g.memory.segments.index(at, n)
	if i < 0 {
		return fmt.Errorf("decommit %d bytes at %#x: not a segment", n, at)
	}
	start := unsafe.Pointer(&g.memory.segments[i][0])
	g.memory.setSegments(slices.Delete(g.memory.segments, i, i+1))
	_, err := unix.MmapPtr(-1, 0, start, uintptr(n), unix.PROT_NONE, privateMapping|unix.MAP_FIXED)
	return err
}

// setSegments replaces the segments, and their runs in device.
func (m *addressSpace) setSegments(segments ranges) {
	slices.SortFunc(segments, func(a, b []byte) int { return cmp.Compare(address(a), address(b)) })
	m.segments = segments
	m.device = slices.DeleteFunc(m.device, func(r []byte) bool { return m.reserved.overlap(address(r), 1) })
	for i, s := range segments {
		if last := len(m.device) - 1; i > 0 && end(m.device[last]) == address(s) && m.reserved.together(address(s)-1, address(s)) {
			m.device[last] = unsafe.Slice(&m.device[last][0], len(m.device[last])+len(s))
		} else {
			m.device = append(m.device, s)
		}
	}
}

// Allow implements device.GPU, for one segment.
func (g *GPU) Allow(at, n uint64) error {
	for _, owner := range append([]*GPU{g}, g.Visible...) {
		segment := owner.find(&owner.memory.segments, at, int(n))
		if segment == nil {
			continue
		}
		if _, err := g.link(owner.PCI()); err != nil || owner == g {
			return err
		}
		g.mu.Lock()
		g.memory.allowed = append(g.memory.allowed, segment)
		g.mu.Unlock()
		return nil
	}
	return fmt.Errorf("allow access to %d bytes at %#x: not a segment", n, at)
}

// findAllowed returns n bytes of another GPU's segments, if g has been allowed them all.
func (g *GPU) findAllowed(at uint64, n int) []byte {
	first := g.find(&g.memory.allowed, at, 1)
	if first == nil {
		return nil
	}
	for next := at - at%device.Granule + device.Granule; next < at+uint64(n); next += device.Granule {
		if g.find(&g.memory.allowed, next, 1) == nil {
			return nil
		}
	}
	return unsafe.Slice(&first[0], n)
}

// ExportSegment implements device.GPU.
func (g *GPU) ExportSegment(uint64) (int, error) { return -1, errPrivate }

// ImportSegment implements device.GPU.
func (g *GPU) ImportSegment(uint64, uint64, int) error { return errPrivate }
