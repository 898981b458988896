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
// Only its copies and its waits for memory operations are safe for concurrent use, also with Close.
type Memory struct {
	gpu     GPU
	others  []GPU // whose kernels may use the memory too
	frees   []func() error
	copier  *copier
	burster *Burster
	memops  memops
}

// Mapping is host memory outside the Go heap.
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
	m.copier, err = newCopier(m, timeout)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// HasGPU reports whether there is a GPU.
func (m *Memory) HasGPU() bool { return m.gpu != nil }

// GPU returns the GPU, or nil.
func (m *Memory) GPU() GPU { return m.gpu }

// PrepareAtomics loads the kernel behind Queue.Atomics. The first call for a GPU may wait for
// its running kernels.
func (m *Memory) PrepareAtomics() error { return m.gpu.LoadAtomics() }

// FlushRDMA makes what NICs have written to device memory visible to running kernels.
func (m *Memory) FlushRDMA() error { return m.gpu.FlushRDMA() }

// Map returns n zeroed bytes of host memory, pinned if there is a GPU.
func (m *Memory) Map(n uint64) (Mapping, error) {
	bytes, err := unix.Mmap(-1, 0, int(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return Mapping{}, fmt.Errorf("map %d bytes of host memory: %w", n, err)
	}
	// Advice only: huge pages spare scattered puts a TLB miss each.
	_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE)
	return m.Adopt(bytes)
}

// Adopt takes over what unix.Mmap returned, even if it fails, and pins it if there is a GPU.
func (m *Memory) Adopt(bytes []byte) (Mapping, error) {
	m.OnFree(func() error { return unix.Munmap(bytes) })
	return m.Pin(bytes)
}

// Pin makes host memory visible to the GPU, if there is one, until m is closed. The memory must stay
// mapped that long: an OnFree that unmaps it must come before Pin.
func (m *Memory) Pin(bytes []byte) (Mapping, error) {
	if m.gpu == nil {
		return Mapping{Bytes: bytes}, nil
	}
	address, err := m.gpu.Pin(bytes)
	if err != nil {
		return Mapping{}, fmt.Errorf("pin %d bytes of host memory: %w", len(bytes), err)
	}
	m.OnFree(func() error { return m.gpu.Unpin(bytes) })
	return Mapping{bytes, address}, nil
}

// Alloc returns n bytes of device memory, not zeroed.
func (m *Memory) Alloc(n uint64) (uint64, error) {
	address, err := m.gpu.Alloc(n)
	if err != nil {
		return 0, err
	}
	m.OnFree(func() error { return m.gpu.Free(address) })
	return address, nil
}

// Managed returns n zeroed bytes of managed memory, which stay on the host.
func (m *Memory) Managed(n uint64) (Mapping, error) {
	if m.gpu == nil {
		return Mapping{}, fmt.Errorf("allocate managed memory: %w: there is no GPU", errs.ErrNotSupported)
	}
	bytes, address, err := m.gpu.AllocManaged(n)
	if err != nil {
		return Mapping{}, err
	}
	m.OnFree(func() error { return m.gpu.Free(address) })
	return Mapping{bytes, address}, nil
}

// Import maps the device memory that another process exported, and returns its address here.
func (m *Memory) Import(handle []byte) (uint64, error) {
	address, err := m.gpu.Import(handle)
	if err != nil {
		return 0, err
	}
	m.OnFree(func() error { return m.gpu.Unimport(address) })
	return address, nil
}

// OnFree adds a function to run when the memory is released, ahead of those added before it.
func (m *Memory) OnFree(free func() error) { m.frees = append(m.frees, free) }

// SyncBeforeFree makes the release also wait until no PE holds another GPU of this process, and
// its kernels have ended.
func (m *Memory) SyncBeforeFree(other GPU) {
	if other != nil && other != m.gpu && !slices.Contains(m.others, other) {
		m.others = append(m.others, other)
	}
}

// Close releases everything once no other PE holds the GPU and its kernels have ended, since they
// may still read the ring. Every Queue must be idle or abandoned. Call it once.
func (m *Memory) Close() error {
	if m.gpu == nil && len(m.others) == 0 {
		return m.free()
	}
	done := make(chan error, 1)
	go func() {
		if m.gpu == nil {
			done <- m.freeAfter(m.others)
			return
		}
		if m.copier != nil {
			m.copier.close()
		}
		if m.burster != nil {
			m.burster.close()
		}
		err := m.freeAfter(append(m.others, m.gpu))
		done <- errors.Join(err, m.gpu.Release())
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(releaseWait):
		return fmt.Errorf("free GPU memory: %w: a kernel is still running; the memory is freed when it ends", errs.ErrTimeout)
	}
}

// freeAfter releases the memory once each of the GPUs has no holder and has been synchronized. Each
// GPU's deferred function defers the rest to the next GPU.
func (m *Memory) freeAfter(gpus []GPU) error {
	if len(gpus) == 0 {
		return m.free()
	}
	return gpus[0].Defer(func() error { return errors.Join(gpus[0].Synchronize(), m.freeAfter(gpus[1:])) })
}

func (m *Memory) free() (err error) {
	for _, free := range slices.Backward(m.frees) {
		err = errors.Join(err, free())
	}
	return err
}
