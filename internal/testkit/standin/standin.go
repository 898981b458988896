// Package standin is a GPU for tests on machines without one. Its device memory is host memory, so
// threads can play kernels. It keeps the driver's rules: streams run later than the calls that
// fill them, stores without a barrier land late, and host memory must be pinned.
package standin

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
)

// GPU implements device.GPU. The zero value is ready.
type GPU struct {
	// Driver is read-held in every stream call. Lock it to block them, as a free beside a running
	// kernel does.
	Driver sync.RWMutex
	// Launcher is read-held in a burst's launch. Lock it to block that call and let stores pass.
	Launcher sync.RWMutex
	// SMs is read-held while a stream runs a kernel, or a copy within the GPU. Lock it to hold those
	// back, as a kernel that fills the GPU does.
	SMs sync.RWMutex
	// Copies, Stores, Launches of atomics and Bursts count the work that streams were given.
	Copies, Stores, Launches, Bursts atomic.Int64
	// Bus gives the PCI address, and Visible the other GPUs of the process; Several sets both.
	// They and the switches below are set before the GPU is used.
	Bus     int
	Visible []*GPU
	// NoPeerAccess and NoNativeAtomics hold for every link to or from this GPU.
	NoPeerAccess, NoNativeAtomics, NoManaged bool
	// NoJIT makes loading the library's own kernels fail, as where the driver cannot compile PTX.
	NoJIT bool
	// RDMA is set before the GPU is used. Landed counts the bytes that NICs wrote.
	RDMA   RDMA
	Landed atomic.Int64

	atomics  atomic.Bool  // the kernel is loaded
	pending  atomic.Int64 // tasks, of all streams
	mu       sync.Mutex
	memory   [][]byte
	pinned   [][]byte
	prepared []uint64
	unseen   []task
	memsets  []memset // that have yet to run
	peers    []*GPU   // whose memory the streams may use
	freeing  int      // deferred functions in progress
	streams  int
	holds    int
	deferred []func() error
}

func address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// find returns the n bytes at an address, if they lie in one of the ranges.
func (g *GPU) find(ranges *[][]byte, at uint64, n int) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range *ranges {
		if offset := at - address(r); offset < uint64(len(r)) && offset+uint64(n) <= uint64(len(r)) {
			return r[offset:][:n]
		}
	}
	return nil
}

func (g *GPU) remove(ranges *[][]byte, at uint64) ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(*ranges, func(r []byte) bool { return address(r) == at })
	if i < 0 || g.holds > 0 {
		return nil, fmt.Errorf("free %#x: not allocated, or a PE's kernel may be running", at)
	}
	r := (*ranges)[i]
	*ranges = slices.Delete(*ranges, i, i+1)
	return r, nil
}

// Live counts the allocations, pinned ranges and streams that have not been released.
func (g *GPU) Live() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.memory) + len(g.pinned) + g.streams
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
	g.memory = append(g.memory, b)
	return b, nil
}

// Alloc implements device.GPU. The start of the memory is dirty, as a driver's may be.
func (g *GPU) Alloc(n uint64) (uint64, error) {
	b, err := g.alloc(n)
	for i := range min(len(b), 4096) {
		b[i] = 0xdb
	}
	return address(b), err
}

// AllocManaged implements device.GPU.
func (g *GPU) AllocManaged(n uint64) ([]byte, uint64, error) {
	if g.NoManaged {
		return nil, 0, fmt.Errorf("allocate managed memory: %w: the host cannot use it while a kernel runs", errs.ErrNotSupported)
	}
	b, err := g.alloc(n)
	return b, address(b), err
}

// LoadAtomics implements device.GPU.
func (g *GPU) LoadAtomics() error {
	if g.NoJIT {
		return errors.New("load a module: the PTX compiler was not found")
	}
	g.atomics.Store(true)
	return nil
}

// Free implements device.GPU.
func (g *GPU) Free(at uint64) error {
	b, err := g.remove(&g.memory, at)
	if err != nil {
		return err
	}
	return unix.MunmapPtr(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), -alignment), uintptr(alignment+len(b)))
}

// Pin implements device.GPU.
func (g *GPU) Pin(memory []byte) (uint64, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pinned = append(g.pinned, memory)
	return address(memory), nil
}

// Unpin implements device.GPU.
func (g *GPU) Unpin(memory []byte) error {
	_, err := g.remove(&g.pinned, address(memory))
	return err
}

// Hold implements device.GPU. A thread that plays a kernel takes one too, in place of Synchronize.
func (g *GPU) Hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.freeing > 0 {
		g.mu.Unlock()
		time.Sleep(100 * time.Microsecond)
		g.mu.Lock()
	}
	g.holds++
}

// Defer implements device.GPU.
func (g *GPU) Defer(free func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deferred = append(g.deferred, free)
	return g.drain()
}

// Release implements device.GPU.
func (g *GPU) Release() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds--
	return g.drain()
}

// drain runs the deferred functions if no hold is out, with g.mu, which the caller holds, unlocked.
func (g *GPU) drain() (err error) {
	if g.holds > 0 {
		return nil
	}
	due := g.deferred
	g.deferred = nil
	g.freeing++
	g.mu.Unlock()
	for _, free := range due {
		err = errors.Join(err, free())
	}
	g.mu.Lock()
	g.freeing--
	return err
}

// Synchronize implements device.GPU. Kernels have ended once no hold is out, but a copy whose caller
// gave up may still be running.
func (g *GPU) Synchronize() error {
	for g.pending.Load() != 0 {
		time.Sleep(100 * time.Microsecond)
	}
	return nil
}
