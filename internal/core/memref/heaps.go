package memref

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Heaps is the symmetric memory that one PE can address: its own two heaps, and those of its mapped
// peers. The exported fields are set while the PE opens, and do not change afterwards.
type Heaps struct {
	Rank, Size int // of the PE, and of its job

	Memory    *device.Memory
	GPUHandle any   // what core.Options.OpenGPU returned, or nil
	NoGPU     error // why the PE has no GPU, or nil

	Host    device.Mapping // the whole range, with its reserve, as is Device
	Device  ring.Heap
	Layout  [2]rma.Layout     // by Memory
	Extents *[2]atomic.Uint64 // how much of each heap's user's part has memory, which the engine raises
	// KernelReserve is the size of the part of each reserve that kernels' collectives use.
	KernelReserve [2]uint64
	// PinnedWhole says that the host heap is pinned at once, up to its limit.
	PinnedWhole bool

	Self    *ipc.Self
	Mapped  []*ipc.Peer // by rank, nil for a PE that is not mapped; nil if none is
	Domains []int       // the P2P domain of each rank: equal for PEs that all map each other
	// PartlyMapped says that a mapping has failed somewhere in the job, so that PEs of two domains may map each other.
	PartlyMapped bool

	permanent Allocation   // of references that no Free ends
	inUse     sync.RWMutex // read-held while a host heap is used outside the proxy
	closed    atomic.Bool
}

// Init must be called first.
func (h *Heaps) Init(rank, size int) { h.Rank, h.Size, h.permanent.heaps = rank, size, h }

// Enter keeps the host heaps mapped until Leave. It returns false, and needs no Leave, if the PE is closed.
func (h *Heaps) Enter() bool {
	h.inUse.RLock()
	if h.closed.Load() {
		h.inUse.RUnlock()
		return false
	}
	return true
}

// Leave ends what Enter began.
func (h *Heaps) Leave() { h.inUse.RUnlock() }

// Closed reports whether the PE has begun to close.
func (h *Heaps) Closed() bool { return h.closed.Load() }

// MarkClosed makes every later Enter fail.
func (h *Heaps) MarkClosed() { h.closed.Store(true) }

// Exclusively calls f once every caller of Enter has left, and every caller of Pin too. MarkClosed must come first.
func (h *Heaps) Exclusively(f func()) {
	h.inUse.Lock()
	defer h.inUse.Unlock()
	awaitPins()
	f()
}

// Allocated refers to count elements that the allocator has placed at a heap address. a is their lifetime.
func (h *Heaps) Allocated(a *Allocation, address uint64, count, size int) Ref {
	a.heaps = h
	return inHeaps(a, h.Host.Bytes, h.Device.Base, address, count, size)
}

// OfPeer refers to n bytes at a heap address of a mapped peer, for this PE's loads and copies.
func (h *Heaps) OfPeer(peer *ipc.Peer, address uint64, n int) Ref {
	return inHeaps(&h.permanent, peer.Host.Bytes, peer.Device, address, n, 1)
}

func inHeaps(a *Allocation, hostHeap []byte, deviceHeap, address uint64, count, size int) Ref {
	memory, offset := SplitAddress(address)
	if memory == Device {
		return Ref{device: deviceHeap + offset, heapAddress: address, count: count, size: size, allocation: a}
	}
	return Ref{host: hostHeap[offset:][:count*size], heapAddress: address, count: count, size: size, allocation: a}
}

func (h *Heaps) bytes(memory Memory, offset, n uint64) Ref {
	return inHeaps(&h.permanent, h.Host.Bytes, h.Device.Base, HeapAddress(memory, offset), int(n), 1)
}

// Whole refers to all bytes that a heap has grown to, allocated or not.
func (h *Heaps) Whole(memory Memory) Ref { return h.bytes(memory, 0, h.Extents[memory].Load()) }

// Reserve refers to n bytes at that offset of a heap's reserve.
func (h *Heaps) Reserve(memory Memory, offset, n uint64) Ref {
	return h.bytes(memory, h.Layout[memory].Reserve+offset, n)
}

// At refers to count elements of that size at a heap address, allocated or not. They must lie
// within the heap's extent.
func (h *Heaps) At(address uint64, count, size int) (Ref, error) {
	memory, offset := SplitAddress(address)
	if size < 1 || count < 0 || count > math.MaxInt/size {
		return Ref{}, fmt.Errorf("%w: %d elements of %d bytes", errs.ErrOutOfRange, count, size)
	}
	if !span.Within(offset, uint64(count*size), h.Extents[memory].Load()) {
		return Ref{}, fmt.Errorf("%w: %d bytes from offset %d of the %v heap run past the end of symmetric memory",
			errs.ErrOutOfRange, count*size, offset, memory)
	}
	return inHeaps(&h.permanent, h.Host.Bytes, h.Device.Base, address, count, size), nil
}

// AtOrInReserve is At for n bytes that the library itself has named, and which may lie in the reserve.
func (h *Heaps) AtOrInReserve(address uint64, n int) (Ref, error) {
	memory, offset := SplitAddress(address)
	in := h.Whole(memory)
	if reserve := h.Layout[memory].Reserve; reserve != 0 && offset >= reserve {
		in, offset = h.Reserve(memory, 0, h.ReserveSize(memory)), offset-reserve
	}
	r := in.Sub(int(offset), n)
	return r, h.Check(&r)
}

// Find returns the heap address of an address of this process, if that lies in a heap's range, before the
// reserve. The heap may not have grown that far, and At then refuses it.
func (h *Heaps) Find(address uint64) (heapAddress uint64, found bool) {
	if offset := address - addressOf(h.Host.Bytes); offset < h.Layout[Host].Reserve {
		return HeapAddress(Host, offset), true
	}
	if offset := address - h.Device.Base; offset < h.Layout[Device].Reserve {
		return HeapAddress(Device, offset), true
	}
	return 0, false
}

// Promote makes r symmetric if it is host memory that lies in the host heap, such as part of an array's Local.
func (h *Heaps) Promote(r *Ref) {
	if r.Symmetric() || r.OnDevice() {
		return
	}
	if offset := r.Address() - addressOf(h.Host.Bytes); offset < uint64(len(h.Host.Bytes)) {
		r.allocation, r.heapAddress = &h.permanent, offset
	}
}

// Check says why this PE cannot use r now, or returns nil.
func (h *Heaps) Check(r *Ref) error {
	switch {
	case r.Symmetric() && r.allocation.heaps != h:
		return h.foreign()
	case r.Freed():
		return errFreed
	case r.OnDevice() && h.NoGPU != nil:
		return h.CheckMemory(Device)
	case r.guard != nil:
		return r.guard.Check(h)
	}
	return nil
}

// CheckRange checks that r, which may be nil, is symmetric memory of this PE that holds n elements from index on.
func (h *Heaps) CheckRange(r *Ref, index, n int) error {
	switch {
	case r == nil || r.allocation == nil || r.allocation.heaps != h:
		return h.foreign()
	case !r.Holds(index, n):
		return r.RangeError(index, n)
	}
	return nil
}

func (h *Heaps) foreign() error {
	return fmt.Errorf("%w: the array is not one of PE %d's", errs.ErrOutOfRange, h.Rank)
}

// CheckRank checks that the job has a PE of that rank.
func (h *Heaps) CheckRank(rank int) error {
	if uint(rank) >= uint(h.Size) {
		return fmt.Errorf("%w: there is no PE %d in a job of %d", errs.ErrOutOfRange, rank, h.Size)
	}
	return nil
}

// CheckMemory checks that the PE has that kind of memory.
func (h *Heaps) CheckMemory(m Memory) error {
	if m != Host && m != Device {
		return fmt.Errorf("%w: %v is neither Host nor Device", errs.ErrOutOfRange, m)
	}
	if m == Device && h.NoGPU != nil {
		return fmt.Errorf("device memory needs a GPU: %w", h.NoGPU)
	}
	return nil
}

// CheckGPU checks that the PE is open and has a GPU, as its kernels and streams need.
func (h *Heaps) CheckGPU() error {
	switch {
	case h.Closed():
		return fmt.Errorf("PE %d: %w", h.Rank, errs.ErrClosed)
	case h.NoGPU != nil:
		return fmt.Errorf("PE %d has no GPU: %w", h.Rank, h.NoGPU)
	}
	return nil
}

// CopyIn copies src to the elements of r from index on, which the caller has checked. It is not ordered
// with puts or with any stream.
func (h *Heaps) CopyIn(ctx context.Context, r *Ref, index int, src []byte) error {
	if r.OnDevice() && !h.Closed() {
		return h.Memory.CopyIn(ctx, r.device+uint64(index*r.size), src)
	}
	if !h.Enter() {
		return errs.ErrClosed
	}
	defer h.Leave()
	copy(r.host[index*r.size:], src)
	return nil
}

// CopyOut fills dst from the elements of r from index on, on the terms of CopyIn.
func (h *Heaps) CopyOut(ctx context.Context, dst []byte, r *Ref, index int) error {
	if r.OnDevice() && !h.Closed() {
		return h.Memory.CopyOut(ctx, dst, r.device+uint64(index*r.size))
	}
	if !h.Enter() {
		return errs.ErrClosed
	}
	defer h.Leave()
	copy(dst, r.host[index*r.size:])
	return nil
}
