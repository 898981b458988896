package shmem

import (
	"context"
	_ "embed"
	"encoding/binary"
	"flag"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
)

// Every kernel test runs on the stand-in, with threads for lanes, and on a real GPU. Those named
// TestKernel also pass under a tool that runs one kernel at a time, slowly; those named
// TestConcurrentKernel need not.

var (
	// A launch that such a tool holds back keeps the driver from the copies that the running kernel needs.
	kernelsTakeTurns = flag.Bool("one-kernel", false, "launch a kernel only when no other is running")
	kernelTurn       sync.Mutex

	//go:embed testdata/script.cu
	kernelScriptSource string
	//go:embed testdata/calls.cu
	kernelCallsSource string
	//go:embed testdata/commands.cu
	kernelCommandsSource string
	//go:embed testdata/words.cu
	kernelWordsSource string
	//go:embed testdata/crowd.cu
	kernelCrowdSource string

	kernelHostModule = sync.OnceValues(func() (*hostkernel.Module, error) {
		return hostkernel.Compile("#define BUILT(PART) true\n" + strings.Join([]string{
			kernelScriptSource, kernelCallsSource, kernelCommandsSource, kernelWordsSource, kernelCrowdSource,
		}, "#line 1\n"))
	})
	// kernelGPUModules are all loaded before any kernel runs, since loading can wait for one.
	kernelGPUModules = sync.OnceValues(func() (modules [kernelParts][]*gpu.Module, err error) {
		d, err := gpu.Open(0)
		if err != nil {
			return modules, err
		}
		var compiling errgroup.Group
		for part := range modules {
			sources := []string{kernelScriptSource, kernelWordsSource}
			if part == 0 {
				sources = append(sources, kernelCallsSource, kernelCommandsSource, kernelCrowdSource)
			}
			modules[part] = make([]*gpu.Module, len(sources))
			for i, source := range sources {
				compiling.Go(func() (err error) {
					modules[part][i], err = d.Compile(fmt.Sprintf("#define BUILT(PART) (PART == %d)\n#line 1\n%s", part, source))
					return err
				})
			}
		}
		err = compiling.Wait()
		return modules, err
	})
)

// kernelPart is the last argument of a kernel that is built in parts.
type kernelPart int32

func kernelFind(name string, last any) (kernel *gpu.Kernel, err error) {
	part, _ := last.(kernelPart)
	for _, module := range must(kernelGPUModules())[part] {
		if kernel, err = module.Kernel(name); err == nil {
			break
		}
	}
	return kernel, err
}

const (
	// kernelParts is how many ways the slowest sources are split, to be compiled side by side.
	kernelParts     = 4
	kernelArenaSize = 8 << 20
	// kernelPatience bounds the tests' own waits. The PEs' timeout is shorter.
	kernelPatience = time.Minute
)

// kernelMachine runs kernels for one job at a time. All that it needs from the driver is made before
// the job starts.
type kernelMachine struct {
	cfg      Config
	standIn  *standin.GPU // nil on a real GPU
	device   *gpu.Device  // nil on the stand-in
	streams  chan *gpu.Stream
	fewCases bool
	module   *hostkernel.Module                               // on the stand-in
	find     func(name string, last any) (*gpu.Kernel, error) // on a real GPU

	pinned                 []byte
	pinnedAt, globalAt     uint64
	pinnedUsed, globalUsed atomic.Uint64
	running                sync.WaitGroup
}

// kernelEach runs a test on the stand-in and on the GPU.
func kernelEach(t *testing.T, test func(t *testing.T, m *kernelMachine)) {
	t.Run("standin", func(t *testing.T) { test(t, kernelOnStandIn(t)) })
	t.Run("gpu", func(t *testing.T) { test(t, kernelOnGPU(t)) })
}

func kernelConfig() Config {
	cfg := small()
	cfg.HeapSize, cfg.HostHeapSize = 8<<20, 8<<20
	return cfg
}

// kernelKeep returns a function that takes a constructor's results, and releases the value after the test.
func kernelKeep[T any](t *testing.T, release func(T) error) func(T, error) T {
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

func kernelOnStandIn(t *testing.T) *kernelMachine {
	return kernelOnStandInWith(t, kernelHostModule)
}

func kernelOnStandInWith(t *testing.T, compile func() (*hostkernel.Module, error)) *kernelMachine {
	module, err := compile()
	testenv.Need(t, "g++", err)
	m := &kernelMachine{module: module}
	m.cfg, m.standIn = withStandIn(t, kernelConfig())
	memory := kernelKeep(t, unix.Munmap)(unix.Mmap(-1, 0, 2*kernelArenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	m.pinned, m.pinnedAt = memory[:kernelArenaSize], uint64(uintptr(unsafe.Pointer(&memory[0])))
	m.globalAt = m.pinnedAt + kernelArenaSize
	return m
}

func kernelOnGPU(t *testing.T) *kernelMachine {
	m := kernelOnBareGPU(t)
	_, err := kernelGPUModules()
	testenv.Need(t, "nvrtc", err)
	m.find = kernelFind
	return m
}

// kernelOnBareGPU leaves it to the caller to compile kernels, and to set find.
func kernelOnBareGPU(t *testing.T) *kernelMachine {
	m := &kernelMachine{cfg: withGPU(t, kernelConfig())}
	var err error
	if m.device, err = gpu.Open(0); err != nil {
		t.Fatal(err)
	}
	pinned := kernelKeep(t, (*gpu.HostBuffer[byte]).Free)(gpu.AllocHost[byte](m.device, kernelArenaSize))
	global := kernelKeep(t, (*gpu.Buffer[byte]).Free)(gpu.Alloc[byte](m.device, kernelArenaSize))
	m.pinned, m.pinnedAt, m.globalAt = pinned.Slice(), uint64(pinned.Addr()), uint64(global.Addr())
	return m
}

// pick returns the value for this kind of machine.
func (m *kernelMachine) pick(onStandIn, onGPU int) int {
	if m.device == nil {
		return onStandIn
	}
	return onGPU
}

// hostile is the machine's configuration on a new hostile network.
func (m *kernelMachine) hostile() Config {
	cfg, _ := overReorder(m.cfg, hostile)
	return cfg
}

// mapped is the machine's configuration with every PE mapped.
func (m *kernelMachine) mapped() Config {
	cfg := m.cfg
	cfg.Transport = "ipc"
	return cfg
}

// kernelEverywhere is kernelEach on the hostile network, with every PE mapped, and with pairs of PEs
// mapped. Only with three PEs or more do the pairs need the network.
func kernelEverywhere(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg Config)) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.hostile()) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.mapped()) })
		t.Run("pairs", func(t *testing.T) { test(t, m, mixed(m.hostile())) })
	})
}

// kernelNearAndFar is the same without the pairs, for tests of two PEs.
func kernelNearAndFar(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg Config)) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.hostile()) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.mapped()) })
	})
}

// job is Run, and then waits for the job's kernels, of which n, or 2, may run at once.
func (m *kernelMachine) job(ctx context.Context, n int, cfg Config, body func(pe *PE)) error {
	clear(m.pinned[:m.pinnedUsed.Swap(0)])
	m.globalUsed.Store(0)
	m.streams = make(chan *gpu.Stream, max(n, 2))
	for m.device != nil && len(m.streams) < cap(m.streams) {
		stream, err := m.device.NewStream()
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		m.streams <- stream
	}
	defer m.running.Wait()
	return Run(ctx, n, cfg, guarded(body))
}

func (m *kernelMachine) run(t *testing.T, n int, cfg Config, body func(pe *PE)) {
	t.Helper()
	if err := m.job(t.Context(), n, cfg, body); err != nil {
		t.Fatal(err)
	}
}

func kernelTake(used *atomic.Uint64, n uint64) uint64 {
	n = (n + 255) &^ 255
	end := used.Add(n)
	if end > kernelArenaSize {
		used.Add(-n)
	}
	expect(end <= kernelArenaSize, "the test's arena is full")
	return end - n
}

// global returns n bytes of device memory outside the heaps, until the job ends.
func (m *kernelMachine) global(n uint64) uint64 { return m.globalAt + kernelTake(&m.globalUsed, n) }

// kernelPinned returns zeroed memory that Go and kernels share, and that outlives the PEs.
func kernelPinned[T any](m *kernelMachine, n int) (values []T, address uint64) {
	at := kernelTake(&m.pinnedUsed, uint64(n)*uint64(unsafe.Sizeof(values[0])))
	return unsafe.Slice((*T)(unsafe.Pointer(&m.pinned[at])), n), m.pinnedAt + at
}

// start launches a kernel, and returns a function that waits for it. On the stand-in each block is
// one thread.
func (m *kernelMachine) start(name string, shape gpu.Shape, args ...any) (wait func()) {
	var play func() error
	if m.device == nil {
		raw := make([][]byte, len(args))
		for i, arg := range args {
			if a, ok := arg.(gpu.Arg); ok {
				raw[i] = must(a.KernelArg(nil))
			} else {
				raw[i] = must(binary.Append(nil, binary.NativeEndian, arg))
			}
		}
		m.standIn.Hold()
		play = func() error {
			err := m.module.Run(name, shape.Grid, raw...)
			if released := m.standIn.Release(); err == nil {
				err = released
			}
			return err
		}
	} else {
		kernel, stream := must(m.find(name, args[len(args)-1])), <-m.streams
		play = func() error { // under a sanitizer the launch itself may wait
			defer func() { m.streams <- stream }()
			if *kernelsTakeTurns {
				kernelTurn.Lock()
				defer kernelTurn.Unlock()
			}
			if err := kernel.Launch(stream, shape, args...); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(context.Background(), kernelPatience)
			defer cancel()
			return stream.Synchronize(ctx)
		}
	}
	done := make(chan error, 1)
	m.running.Go(func() { done <- play() })
	result := sync.OnceValue(func() error { return <-done })
	return func() { check(result()) }
}

// kernelAlone is the shape of one thread.
var kernelAlone = gpu.Shape{Grid: 1, Block: 1}

// kernelUntil waits for a kernel to store something other than zero.
func kernelUntil(word *uint64) {
	for start := time.Now(); atomic.LoadUint64(word) == 0; time.Sleep(200 * time.Microsecond) {
		expect(time.Since(start) < kernelPatience, "the kernel did not get as far as expected")
	}
}

// kernelAddress is where kernels see an element.
func kernelAddress[T any](a *Array[T], index int) uint64 {
	return binary.NativeEndian.Uint64(must(a.KernelArg(a.b.pe.device))) + uint64(index)*a.b.size
}

// kernelPair is an array in each heap, indexed by Memory.
func kernelPair[T any](t *testing.T, pe *PE, n int) [2]*Array[T] {
	return [2]*Array[T]{must(Alloc[T](t.Context(), pe, n, Host)), must(Alloc[T](t.Context(), pe, n, Device))}
}

// kernelMeeting returns a barrier, good for one use by n PEs, that does not pass through the network.
func kernelMeeting(n int) func() {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func() {
		if arrived.Add(1) == int64(n) {
			close(all)
		}
		kernelAwait(all)
	}
}

func kernelAwait(event <-chan struct{}) {
	select {
	case <-event:
	case <-time.After(kernelPatience):
		expect(false, "another PE did not get as far as expected")
	}
}

func kernelExpectText(err error, parts ...string) {
	for _, part := range parts {
		expect(err != nil && strings.Contains(err.Error(), part), "error %q does not say %q", err, part)
	}
}
