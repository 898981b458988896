package standin

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
)

// addressSpace is the memory that a GPU knows, and the writes to it that are not yet visible.
type addressSpace struct {
	device, pinned ranges
	reserved       ranges
	segments       ranges   // of the reserved ranges; device has each run of adjacent ones
	allowed        ranges   // other GPUs' segments that the streams may use
	prepared       []uint64 // allocations that PrepareRDMA has seen
	nicWrites      []task   // that wait for FlushRDMA
}

// ranges is a set of allocations.
type ranges [][]byte

func address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func end(b []byte) uint64 { return address(b) + uint64(len(b)) }

// index finds the range that is exactly n bytes at an address, or returns -1.
func (all ranges) index(at, n uint64) int {
	return slices.IndexFunc(all, func(r []byte) bool { return address(r) == at && uint64(len(r)) == n })
}

// overlap reports whether a range has any of n bytes at an address.
func (all ranges) overlap(at, n uint64) bool {
	return slices.ContainsFunc(all, func(r []byte) bool { return address(r) < at+n && at < end(r) })
}

func (all ranges) size() (n uint64) {
	for _, r := range all {
		n += uint64(len(r))
	}
	return n
}

// together reports whether two addresses lie in the same one of the ranges.
func (all ranges) together(a, b uint64) bool {
	for _, r := range all {
		if a-address(r) < uint64(len(r)) {
			return b-address(r) < uint64(len(r))
		}
	}
	return false
}

// find returns the n bytes at an address, if they lie in one of the ranges, which are g's own.
func (g *GPU) find(in *ranges, at uint64, n int) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	memory, _ := in.find(at, n)
	return memory
}

// find returns the n bytes at an address and the range that they lie in, if there is one.
func (all ranges) find(at uint64, n int) (memory, in []byte) {
	for _, r := range all {
		if offset := at - address(r); offset < uint64(len(r)) && offset+uint64(n) <= uint64(len(r)) {
			return r[offset:][:n], r
		}
	}
	return nil, nil
}

// remove takes the range that starts at an address out of one of g's sets. It fails while a hold is
// out, where the driver would block.
func (g *GPU) remove(from *ranges, at uint64) ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(*from, func(r []byte) bool { return address(r) == at })
	if i < 0 || g.frees.held() && (from != &g.memory.pinned || !g.UnpinsAtOnce) {
		return nil, fmt.Errorf("free %#x: not allocated, or a PE's kernel may be running", at)
	}
	r := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return r, nil
}

// alignment is all that a driver promises, and how far into its first page an allocation starts.
const alignment = 256

func (g *GPU) alloc(n uint64) ([]byte, error) {
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(alignment+n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	b := unsafe.Slice((*byte)(unsafe.Add(start, alignment)), n)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory.device = append(g.memory.device, b)
	return b, nil
}

// Alloc implements device.GPU. The start of the memory is dirty, as a driver's may be.
func (g *GPU) Alloc(n uint64) (uint64, error) {
	b, err := g.alloc(n)
	dirty(b)
	return address(b), err
}

func dirty(b []byte) {
	for i := range min(len(b), 4096) {
		b[i] = 0xdb
	}
}

// AllocManaged implements device.GPU.
func (g *GPU) AllocManaged(n uint64) ([]byte, uint64, error) {
	if g.NoManaged {
		return nil, 0, fmt.Errorf("allocate managed memory: %w: the host cannot use it while a kernel runs", errs.ErrNotSupported)
	}
	b, err := g.alloc(n)
	return b, address(b), err
}

// Free implements device.GPU.
func (g *GPU) Free(at uint64) error {
	b, err := g.remove(&g.memory.device, at)
	if err != nil {
		return err
	}
	return unix.MunmapPtr(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), -alignment), uintptr(alignment+len(b)))
}

// Pin implements device.GPU.
func (g *GPU) Pin(memory []byte) (uint64, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory.pinned = append(g.memory.pinned, memory)
	return address(memory) | g.pinTag(memory), nil
}

// tagShift is where the tag starts, above every address of the host.
const tagShift = 56

// pinTag is what sets the GPU's addresses of a pinned range apart from the host's.
func (g *GPU) pinTag(pinned []byte) uint64 {
	if !g.NoHostPointers {
		return 0
	}
	return (1 + address(pinned)%127) << tagShift
}

// findPinned returns n bytes at an address of the host if g has pinned them, and the GPU's address for them.
func (g *GPU) findPinned(at uint64, n int) (memory []byte, onGPU uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	memory, in := g.memory.pinned.find(at, n)
	return memory, at | g.pinTag(in)
}

// UsesHostPointers implements device.GPU.
func (g *GPU) UsesHostPointers() bool { return !g.NoHostPointers }

// PinnedAddress implements device.GPU.
func (g *GPU) PinnedAddress(memory []byte) (uint64, error) {
	pinned, onGPU := g.pinned(address(memory), len(memory))
	if pinned == nil {
		return 0, fmt.Errorf("%d bytes at %#x are not pinned", len(memory), address(memory))
	}
	return onGPU, nil
}

// Unpin implements device.GPU.
func (g *GPU) Unpin(memory []byte) error {
	_, err := g.remove(&g.memory.pinned, address(memory))
	return err
}
