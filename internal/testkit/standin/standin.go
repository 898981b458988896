// Package standin is a GPU for tests on machines without one. Its device memory is host memory, so
// threads can play kernels. It keeps the driver's rules: streams run later than the calls that
// fill them, stores without a barrier land late, and host memory must be pinned.
package standin

import (
	"sync"
	"sync/atomic"
	"time"
)

// GPU implements device.GPU. The zero value is ready.
type GPU struct {
	// Driver is read-held in every stream call of either context. Lock it to stop all work on device memory.
	Driver sync.RWMutex
	// Primary is read-held in the calls that a free beside a running kernel blocks: a launch in the program's
	// context, and a copy of memory that Alloc has returned.
	Primary sync.RWMutex
	// SMs is read-held while a stream of the program's context runs a kernel. Lock it to
	// hold those back, as a kernel that fills the GPU does. With UnderMPS, that goes for the private context too.
	SMs      sync.RWMutex
	UnderMPS bool
	// Copies and Stores count the work that streams were given, and the rest count the library's kernels.
	Copies, Stores, Moves, Launches, Bursts atomic.Int64
	// Barriers counts the stores that follow all earlier writes.
	Barriers atomic.Int64
	// Collectives counts the launches for the host's collective calls.
	Collectives atomic.Int64
	// Multiprocessors is how many SMs it says it has. Zero stands for 8.
	Multiprocessors int
	// Posted counts the work that lingering kernels have taken from their mailboxes.
	Posted atomic.Int64
	// Declines, while locked, holds up a lingering kernel that has found no work, just before its reply. Declining
	// counts the kernels that are at that point.
	Declines  sync.Mutex
	Declining atomic.Int64
	// Bus gives the PCI address, and Visible the other GPUs of the process; Several sets both.
	// They and the switches below are set before the GPU is used.
	Bus     int
	Visible []*GPU
	Links
	NoManaged bool
	// NoHostPointers gives each pin addresses of its own, which the CPU cannot use, so no thread can play a kernel.
	NoHostPointers bool
	// Memory is the most that segments can take. Zero stands for 64 GiB.
	Memory uint64
	// UnpinsAtOnce lets Unpin go through beside kernels, for a test in which a host heap fails to grow.
	UnpinsAtOnce bool
	// NoJIT makes loading the library's own kernels fail, as where the driver cannot compile PTX.
	NoJIT bool
	// RDMA is set before the GPU is used. Landed counts the bytes that NICs wrote.
	RDMA   RDMA
	Landed atomic.Int64

	contexts contexts
	streams  streamCounts
	frees    freeQueue

	mu     sync.Mutex // guards memory
	memory addressSpace
}

// contexts is the state of a GPU's two contexts.
type contexts struct {
	kernelsLoaded, hasPrivate, syncMemops atomic.Bool
	kernels                               [2]kernelStream // the program's, and the private one's
}

// MPS implements device.GPU.
func (g *GPU) MPS() bool { return g.UnderMPS }

// HasPrivateContext implements device.GPU.
func (g *GPU) HasPrivateContext() bool { return g.contexts.hasPrivate.Load() }

// WasReset implements device.GPU.
func (g *GPU) WasReset() bool { return false }

// streamCounts covers all the streams of a GPU.
type streamCounts struct {
	open    atomic.Int64
	pending atomic.Int64 // tasks queued and not finished
}

// Live counts the allocations, pinned ranges and streams that have not been released.
func (g *GPU) Live() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.memory.device) + len(g.memory.reserved) + len(g.memory.pinned) + int(g.streams.open.Load())
}

// Held counts the bytes of the GPU's segments, and those of the host memory that it has pinned.
func (g *GPU) Held() (segments, pinned uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.memory.segments.size(), g.memory.pinned.size()
}

// Synchronize implements device.GPU. Kernels have ended once no hold is out, but a copy whose caller
// gave up may still be running.
func (g *GPU) Synchronize() error {
	for g.streams.pending.Load() != 0 {
		time.Sleep(100 * time.Microsecond)
	}
	return nil
}
