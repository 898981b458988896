package device

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
)

// releaseWait bounds how long Close waits for the GPU's kernels to end.
const releaseWait = 5 * time.Second

// Memory hands out mappings, device memory and streams, and releases them all together.
// Only its copies are safe for concurrent use, also with Close.
type Memory struct {
	gpu    GPU
	frees  []func() error
	copier *copier
}

// Mapping is zeroed host memory outside the Go heap.
type Mapping struct {
	Bytes   []byte
	Address uint64 // as kernels see it; zero unless pinned
}

// NewMemory takes a hold on gpu, which is nil for a PE without one. timeout bounds each wait
// for one of its own copies, unless it is zero.
func NewMemory(gpu GPU, timeout time.Duration) (*Memory, error) {
	m := &Memory{gpu: gpu}
	if gpu == nil {
		return m, nil
	}
	gpu.Hold()
	var err error
	if m.copier, err = newCopier(m, timeout); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// HasGPU reports whether there is a GPU.
func (m *Memory) HasGPU() bool { return m.gpu != nil }

// FlushRDMA makes what NICs have written to device memory visible to running kernels.
func (m *Memory) FlushRDMA() error { return m.gpu.FlushRDMA() }

// Map returns n bytes of host memory, pinned if there is a GPU.
func (m *Memory) Map(n uint64) (Mapping, error) {
	bytes, err := unix.Mmap(-1, 0, int(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return Mapping{}, fmt.Errorf("map %d bytes of host memory: %w", n, err)
	}
	m.frees = append(m.frees, func() error { return unix.Munmap(bytes) })
	// Advice only: huge pages spare scattered puts a TLB miss each.
	_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE)
	if m.gpu == nil {
		return Mapping{Bytes: bytes}, nil
	}
	address, err := m.gpu.Pin(bytes)
	if err != nil {
		return Mapping{}, fmt.Errorf("pin %d bytes of host memory: %w", n, err)
	}
	m.frees = append(m.frees, func() error { return m.gpu.Unpin(bytes) })
	return Mapping{bytes, address}, nil
}

// Alloc returns n bytes of device memory, not zeroed.
func (m *Memory) Alloc(n uint64) (uint64, error) {
	address, err := m.gpu.Alloc(n)
	if err != nil {
		return 0, err
	}
	m.frees = append(m.frees, func() error { return m.gpu.Free(address) })
	return address, nil
}

// Close releases everything once no other PE holds the GPU and its kernels have ended, since they
// may still read the ring. Every Queue must be idle or abandoned. Call it once.
func (m *Memory) Close() error {
	if m.gpu == nil {
		return m.free()
	}
	done := make(chan error, 1)
	go func() {
		if m.copier != nil {
			m.copier.close()
		}
		err := m.gpu.Defer(func() error { return errors.Join(m.gpu.Synchronize(), m.free()) })
		done <- errors.Join(err, m.gpu.Release())
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(releaseWait):
		return fmt.Errorf("free GPU memory: %w: a kernel is still running; the memory is freed when it ends", errs.ErrTimeout)
	}
}

func (m *Memory) free() (err error) {
	for _, free := range slices.Backward(m.frees) {
		err = errors.Join(err, free())
	}
	return err
}
