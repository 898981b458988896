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
	"unsafe"

	"golang.org/x/sys/unix"
)

// GPU implements device.GPU. The zero value is ready.
type GPU struct {
	// Driver is read-held in every stream call. Lock it to block them, as a free beside a running
	// kernel does.
	Driver sync.RWMutex
	// Copies and Stores count the work that streams were given.
	Copies, Stores atomic.Int64
	// RDMA is set before the GPU is used. Landed counts the bytes that NICs wrote.
	RDMA   RDMA
	Landed atomic.Int64

	freeing  sync.Mutex // keeps a new hold waiting while deferred functions run
	mu       sync.Mutex
	memory   [][]byte
	pinned   [][]byte
	prepared []uint64
	unseen   []task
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

// Alloc implements device.GPU. The start of the memory is dirty, as a driver's may be.
func (g *GPU) Alloc(n uint64) (uint64, error) {
	b, err := unix.Mmap(-1, 0, int(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return 0, err
	}
	for i := range min(len(b), 4096) {
		b[i] = 0xdb
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory = append(g.memory, b)
	return address(b), nil
}

// Free implements device.GPU.
func (g *GPU) Free(at uint64) error {
	b, err := g.remove(&g.memory, at)
	if err != nil {
		return err
	}
	return unix.Munmap(b)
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
	g.freeing.Lock()
	defer g.freeing.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds++
}

// Defer implements device.GPU, for a caller that has a hold.
func (g *GPU) Defer(free func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deferred = append(g.deferred, free)
	return nil
}

// Release implements device.GPU.
func (g *GPU) Release() (err error) {
	g.freeing.Lock()
	defer g.freeing.Unlock()
	g.mu.Lock()
	var due []func() error
	if g.holds--; g.holds == 0 {
		due, g.deferred = g.deferred, nil
	}
	g.mu.Unlock()
	for _, free := range due {
		err = errors.Join(err, free())
	}
	return err
}

// Synchronize implements device.GPU. Kernels have ended once no hold is out.
func (g *GPU) Synchronize() error { return nil }
