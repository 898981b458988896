package device

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// releaseWait bounds how long Close waits while nothing is released, as behind a running kernel. The making of
// the private context has the timeout instead.
const releaseWait = 5 * time.Second

// released counts what any Memory has released. The last to close on a GPU releases the others' memory too.
var released atomic.Uint64

// Memory hands out mappings, device memory and queues, and releases them all together. It is safe for
// concurrent use. Only its copies may overlap Close.
type Memory struct {
	gpu       GPU
	kernels   KernelStream // in the program's context; nil if noKernels says why they cannot be loaded
	noKernels error
	timeout   time.Duration // zero for none
	// A copy of the program's own memory can be held up where one of a heap cannot, so each has a copier.
	heapCopier, otherCopier *copier

	life    context.Context //nolint:containedctx // ends the work that has outlived its caller
	end     context.CancelCauseFunc
	working sync.WaitGroup // the goroutines that do such work

	enginesBegun atomic.Int32 // how many of them are making an engine, and perhaps the private context

	races raceStreams

	readFlush func() error // nil unless the driver cannot flush the NICs' path

	querying atomic.Bool
	failure  atomic.Pointer[error]

	mu     sync.Mutex
	others []GPU // whose kernels may use the memory too
	frees  []func() error
	spare  span // what Alloc has left of its last granule
}

// span is a run of addresses.
type span struct{ start, end uint64 }

func (s span) meets(t span) bool { return s.start < t.end && t.start < s.end }

// Mapping is host memory outside the Go heap.
type Mapping struct {
	Bytes   []byte
	Address uint64 // as kernels see it; zero unless pinned
}

// NewMemory takes a hold on gpu, which is nil for a PE without one. timeout bounds each wait for one of its own
// copies, unless it is zero. The first call for a GPU may wait for its running kernels.
func NewMemory(gpu GPU, timeout time.Duration) (*Memory, error) {
	m := &Memory{gpu: gpu, timeout: timeout}
	if gpu == nil {
		return m, nil
	}
	gpu.Hold()
	m.life, m.end = context.WithCancelCause(context.Background())
	m.kernels, m.noKernels = gpu.KernelStream(false)
	err := gpu.MakeMemopsSynchronous()
	if err == nil {
		m.heapCopier, err = newCopier(m)
	}
	if err == nil {
		m.otherCopier, err = newCopier(m)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// HasGPU reports whether there is a GPU.
func (m *Memory) HasGPU() bool { return m.gpu != nil }

// GPU returns the GPU, or nil.
func (m *Memory) GPU() GPU { return m.gpu }

// PrepareAtomics says why the library's kernels cannot be loaded, or returns nil. Queue.Atomics needs them.
func (m *Memory) PrepareAtomics() error { return m.noKernels }

// UseCopyEngines makes the private context now, so that copies need no SM from the first on.
func (m *Memory) UseCopyEngines() error { return m.heapCopier.useCopyEngines() }

// ProgramFailure returns the error that has ended the program's context, such as a kernel's fault, or nil. It gives
// what an earlier call has found, since another goroutine asks the driver.
func (m *Memory) ProgramFailure() error {
	if err := m.failure.Load(); err != nil {
		return *err
	}
	if m.gpu.WasReset() {
		return cudrv.ErrReset
	}
	if m.kernels != nil && !m.querying.Swap(true) {
		m.working.Go(func() {
			defer m.querying.Store(false)
			if _, err := m.kernels.Query(); err != nil {
				m.failure.Store(&err)
			}
		})
	}
	return nil
}

// Go calls f on a goroutine for which the release of the memory waits. Its context ends with Close, which must
// not have begun.
func (m *Memory) Go(f func(ctx context.Context)) { m.working.Go(func() { f(m.life) }) }

// FlushRDMA makes what NICs have written to device memory visible to running kernels.
func (m *Memory) FlushRDMA() error {
	if m.readFlush != nil {
		if err := m.readFlush(); err != nil {
			return err
		}
	}
	return m.gpu.FlushRDMA()
}

// FlushRDMAWith makes every FlushRDMA begin with a call of flush. It must come before the first.
func (m *Memory) FlushRDMAWith(flush func() error) { m.readFlush = flush }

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

// Alloc returns n bytes of device memory, not zeroed, in a reserved range and aligned to 256 bytes.
func (m *Memory) Alloc(n uint64) (uint64, error) {
	const align = 256
	n = (n + align - 1) &^ (align - 1)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spare.end-m.spare.start < n {
		size := (n + Granule - 1) &^ (Granule - 1)
		start, err := m.gpu.Reserve(size)
		if err != nil {
			return 0, err
		}
		m.frees = append(m.frees, func() error { return m.gpu.Unreserve(start, size) })
		if err := m.gpu.Commit(start, size); err != nil {
			return 0, err
		}
		m.frees = append(m.frees, func() error { return m.gpu.Decommit(start, size) })
		m.spare = span{start, start + size}
	}
	m.spare.start += n
	return m.spare.start - n, nil
}

// Temporary returns n bytes of device memory, not zeroed, and the function that gives them back.
func (m *Memory) Temporary(n uint64) (address uint64, release func(), err error) {
	n = WholeGranules(n)
	address, err = m.gpu.Reserve(n)
	if err != nil {
		return 0, nil, err
	}
	if err := m.gpu.Commit(address, n); err != nil {
		return 0, nil, errors.Join(err, m.gpu.Unreserve(address, n))
	}
	free := func() error { return errors.Join(m.gpu.Decommit(address, n), m.gpu.Unreserve(address, n)) }
	return address, func() {
		if !m.Settled() { // a copy whose caller has given up may still use it
			m.OnFree(free)
		} else if err := free(); err != nil {
			m.OnFree(func() error { return err })
		}
	}, nil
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

// OnFree adds a function to run when the memory is released, ahead of those added before it.
func (m *Memory) OnFree(free func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.frees = append(m.frees, free)
}

// SyncBeforeFree makes the release also wait until no PE holds another GPU of this process, and
// its kernels have ended.
func (m *Memory) SyncBeforeFree(other GPU) {
	m.mu.Lock()
	defer m.mu.Unlock()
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
		m.end(errs.ErrClosed)
		m.heapCopier.close()
		m.otherCopier.close()
		m.working.Wait() // so every launch is on its stream, where the wait before the frees covers it
		m.OnFree(m.races.close)
		err := m.freeAfter(append(m.others, m.gpu))
		done <- errors.Join(err, m.gpu.Release())
	}()
	for start := time.Now(); ; {
		before := released.Load()
		making := m.enginesBegun.Load() > 0 && (m.timeout == 0 || time.Since(start) < m.timeout)
		select {
		case err := <-done:
			return err
		case <-time.After(releaseWait):
		}
		if released.Load() == before && !making {
			return fmt.Errorf("free GPU memory: %w: a kernel is still running; the memory is freed when it ends", errs.ErrTimeout)
		}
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
		if m.gpu != nil {
			released.Add(1)
		}
	}
	return err
}
