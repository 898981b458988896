// Package kerneltest runs the kernels of a test's job on a real GPU, or on the stand-in with a thread for
// each block.
package kerneltest

import (
	"context"
	"encoding/binary"
	"flag"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"

	"github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// OneAtATime is the flag -one-kernel, for a tool that runs one kernel at a time. A launch that such a tool
// holds back keeps the driver from the copies that the running kernel needs.
var OneAtATime = flag.Bool("one-kernel", false, "launch a kernel only when no other is running")

var launchTurn sync.Mutex

// ArenaSize is how much pinned memory, and how much device memory, a job can take outside the heaps.
const ArenaSize = 8 << 20

// Machine runs kernels for one job at a time. All that it needs from the driver is made before
// the job starts.
type Machine struct {
	Seed    uint64 // from testenv.Seed
	Config  shmemtest.Config
	StandIn *standin.GPU                                     // nil on a real GPU
	Device  *gpu.Device                                      // nil on the stand-in
	Streams chan *gpu.Stream                                 // the idle ones of the present job
	module  *hostkernel.Module                               // on the stand-in
	Find    func(name string, last any) (*gpu.Kernel, error) // on a real GPU; last is the launch's last argument

	pinned                 []byte
	pinnedAt, globalAt     uint64
	pinnedUsed, globalUsed atomic.Uint64
	running                sync.WaitGroup
}

func baseConfig() shmemtest.Config {
	cfg := shmemtest.Small()
	cfg.HeapSize, cfg.HostHeapSize = 8<<20, 8<<20
	return cfg
}

// Keep returns a function that takes a constructor's results, and releases the value after the test.
func Keep[T any](t *testing.T, release func(T) error) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := release(value); err != nil {
				t.Error(err)
			}
		})
		return value
	}
}

// OnStandIn returns a machine that runs the kernels which compile gives on the CPU, or skips the test.
func OnStandIn(t *testing.T, compile func() (*hostkernel.Module, error)) *Machine {
	module, err := compile()
	testenv.Need(t, "g++", err)
	m := &Machine{module: module, Seed: testenv.Seed(t)}
	m.Config, m.StandIn = shmemtest.WithStandIn(t, baseConfig())
	memory := Keep(t, unix.Munmap)(unix.Mmap(-1, 0, 2*ArenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	m.pinned, m.pinnedAt = memory[:ArenaSize], uint64(uintptr(unsafe.Pointer(&memory[0])))
	m.globalAt = m.pinnedAt + ArenaSize
	return m
}

// OnGPU returns a machine on the real GPU, or skips the test. The caller compiles kernels, and sets Find.
func OnGPU(t *testing.T) *Machine {
	m := &Machine{Config: shmemtest.WithGPU(t, baseConfig()), Seed: testenv.Seed(t)}
	var err error
	m.Device, err = gpu.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	pinned := Keep(t, (*gpu.HostBuffer[byte]).Free)(gpu.AllocHost[byte](m.Device, ArenaSize))
	global := Keep(t, (*gpu.Buffer[byte]).Free)(gpu.Alloc[byte](m.Device, ArenaSize))
	m.pinned, m.pinnedAt, m.globalAt = pinned.Slice(), uint64(pinned.Addr()), uint64(global.Addr())
	return m
}

// Pick returns the value for this kind of machine.
func (m *Machine) Pick(onStandIn, onGPU int) int {
	if m.Device == nil {
		return onStandIn
	}
	return onGPU
}

// Hostile is the machine's configuration on a new hostile network.
func (m *Machine) Hostile() shmemtest.Config {
	cfg, _ := shmemtest.OverReorder(m.Config, shmemtest.HostileWithSeed(m.Seed))
	return cfg
}

// Mapped is the machine's configuration with every PE mapped.
func (m *Machine) Mapped() shmemtest.Config {
	cfg := m.Config
	cfg.Transport = "ipc"
	return cfg
}

// Job is TryJob, and then waits for the job's kernels, of which n, or 2, may run at once.
func (m *Machine) Job(ctx context.Context, n int, cfg shmemtest.Config, body func(pe *shmem.PE)) error {
	clear(m.pinned[:m.pinnedUsed.Swap(0)])
	m.globalUsed.Store(0)
	m.Streams = make(chan *gpu.Stream, max(n, 2))
	for m.Device != nil && len(m.Streams) < cap(m.Streams) {
		stream, err := m.Device.NewStream()
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		m.Streams <- stream
	}
	defer m.running.Wait()
	return shmemtest.TryJob(ctx, n, cfg, shmemtest.Guarded(body))
}

// Run is Job for a test that the job must pass.
func (m *Machine) Run(t *testing.T, n int, cfg shmemtest.Config, body func(pe *shmem.PE)) {
	t.Helper()
	if err := m.Job(t.Context(), n, cfg, body); err != nil {
		t.Fatal(err)
	}
}

func take(used *atomic.Uint64, n uint64) uint64 {
	n = (n + 255) &^ 255
	end := used.Add(n)
	if end > ArenaSize {
		used.Add(-n)
	}
	shmemtest.Expect(end <= ArenaSize, "the test's arena is full")
	return end - n
}

// Global returns n bytes of device memory outside the heaps, until the job ends.
func (m *Machine) Global(n uint64) uint64 { return m.globalAt + take(&m.globalUsed, n) }

// Pinned returns zeroed memory that Go and kernels share, and that outlives the PEs.
func Pinned[T any](m *Machine, n int) (values []T, address uint64) {
	at := take(&m.pinnedUsed, uint64(n)*uint64(unsafe.Sizeof(values[0])))
	return unsafe.Slice((*T)(unsafe.Pointer(&m.pinned[at])), n), m.pinnedAt + at
}

// Start launches a kernel, and returns a function that waits for it. On the stand-in each block is
// one thread.
func (m *Machine) Start(name string, shape gpu.Shape, args ...any) (wait func()) {
	var play func() error
	if m.Device == nil {
		raw := make([][]byte, len(args))
		for i, arg := range args {
			if a, ok := arg.(gpu.Arg); ok {
				raw[i] = shmemtest.Must(a.KernelArg(nil))
			} else {
				raw[i] = shmemtest.Must(binary.Append(nil, binary.NativeEndian, arg))
			}
		}
		m.StandIn.Hold()
		play = func() error {
			err := m.module.Run(name, shape.Grid, raw...)
			if released := m.StandIn.Release(); err == nil {
				err = released
			}
			return err
		}
	} else {
		kernel, stream := shmemtest.Must(m.Find(name, args[len(args)-1])), <-m.Streams
		play = func() error { // under a sanitizer the launch itself may wait
			defer func() { m.Streams <- stream }()
			if *OneAtATime {
				launchTurn.Lock()
				defer launchTurn.Unlock()
			}
			if err := kernel.Launch(stream, shape, args...); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(context.Background(), shmemtest.WaitLimit)
			defer cancel()
			return stream.Synchronize(ctx)
		}
	}
	done := make(chan error, 1)
	m.running.Go(func() { done <- play() })
	result := sync.OnceValue(func() error { return <-done })
	return func() { shmemtest.Check(result()) }
}

// OneThread is the shape of one thread.
var OneThread = gpu.Shape{Grid: 1, Block: 1}

// AwaitWord waits for a kernel to store something other than zero.
func AwaitWord(word *uint64) {
	for start := time.Now(); atomic.LoadUint64(word) == 0; time.Sleep(200 * time.Microsecond) {
		shmemtest.Expect(time.Since(start) < shmemtest.WaitLimit, "the kernel did not get as far as expected")
	}
}

// Address is where kernels see an element.
func Address[T any](a *shmem.Array[T], index int) uint64 {
	return binary.NativeEndian.Uint64(shmemtest.Must(a.KernelArg(shmemtest.GPUOf(shmemtest.Owner(a))))) + uint64(index*shmemtest.Elements(a).ElementSize())
}
