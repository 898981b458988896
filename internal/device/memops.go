package device

import (
	"slices"
	"sync"
	"sync/atomic"
)

// memops tracks the device memory on which the program's cudaMemset or cudaMemcpy may have returned and
// not yet run. Programs take those for complete, as they are under NVSHMEM.
type memops struct {
	heap     uint64
	firstUse func()
	inUse    atomic.Bool // the program has an address in some heap

	mu    sync.Mutex // held during a wait
	heaps []uint64   // an address in each of those heaps
}

// SetHeap names the device heap, once the library's own part of it is ready. FinishMemops covers it
// from the next Zero on, and costs nothing before.
func (m *Memory) SetHeap(address uint64) { m.memops.heap = address }

// OnHeapUse has f called before the program gets its first address in the device heap.
func (m *Memory) OnHeapUse(f func()) { m.memops.firstUse = f }

// useHeap prepares the device heap for an allocation: it waits for the memsets that the memory's
// earlier user may have left, which must not land on the new one.
func (m *Memory) useHeap() error {
	o := &m.memops
	if o.heap != 0 && !o.inUse.Load() {
		if o.firstUse != nil {
			o.firstUse()
		}
		m.AddHeap(o.heap)
	}
	return m.FinishMemops()
}

// AddHeap makes FinishMemops cover a heap, such as a mapped PE's, in which the program has an address.
func (m *Memory) AddHeap(address uint64) {
	o := &m.memops
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Contains(o.heaps, address) {
		o.heaps = append(o.heaps, address)
	}
	o.inUse.Store(true)
}

// FinishMemops waits for the program's cudaMemset and cudaMemcpy calls on the heaps. They may be queued
// behind a stream that waits for the host, so only the program's own calls may do this, and never
// the work that is done for a stream.
func (m *Memory) FinishMemops() error {
	o := &m.memops
	if !o.inUse.Load() {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, heap := range o.heaps {
		if err := m.gpu.FinishMemops(heap); err != nil {
			return err
		}
	}
	return nil
}

// FinishMemopsOn is FinishMemops for the allocation at an address outside the heaps.
func (m *Memory) FinishMemopsOn(address uint64) error {
	m.memops.mu.Lock()
	defer m.memops.mu.Unlock()
	return m.gpu.FinishMemops(address)
}
