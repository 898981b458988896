package kernel_test

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var (
	//go:embed testdata/failures.cu
	kernelFailuresSource string

	kernelFailuresOnHost = sync.OnceValues(func() (*hostkernel.Module, error) { return hostkernel.Compile(kernelFailuresSource) })
	kernelFailuresOnGPU  = sync.OnceValues(func() (*gpu.Module, error) {
		d, err := gpu.Open(0)
		if err != nil {
			return nil, err
		}
		return d.Compile(kernelFailuresSource)
	})
)

// kernelFailuresEach is kernelEach for the kernels of failures.cu.
func kernelFailuresEach(t *testing.T, test func(t *testing.T, m *kernelMachine)) {
	t.Run("standin", func(t *testing.T) { test(t, kernelOnStandInWith(t, kernelFailuresOnHost)) })
	t.Run("gpu", func(t *testing.T) {
		m := kernelOnBareGPU(t)
		module, err := kernelFailuresOnGPU()
		testenv.Need(t, "nvrtc", err)
		m.Find = func(name string, _ any) (*gpu.Kernel, error) { return module.Kernel(name) }
		test(t, m)
	})
}

// kernelFailuresEverywhere is kernelEverywhere for those.
func kernelFailuresEverywhere(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg func() Config)) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.Hostile) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.Mapped) })
		t.Run("pairs", func(t *testing.T) { test(t, m, func() Config { return Mixed(m.Hostile()) }) })
	})
}

// startForResult launches one thread of a kernel whose last parameter points to its result. The
// function that it returns waits for that.
func (m *kernelMachine) startForResult(name string, args ...any) func() int32 {
	result, at := kerneltest.Pinned[int32](m.Machine, 1)
	wait := m.Start(name, kerneltest.OneThread, append(args, at)...)
	return func() int32 {
		wait()
		return result[0]
	}
}

func (m *kernelMachine) expectStatus(want ring.Status, name string, args ...any) {
	got := m.startForResult(name, args...)()
	Expect(got == int32(want), "%s gave status %d, want %d", name, got, want)
}

// shortTimeoutContext is a PE's context with a timeout that the host's calls do not share.
func (m *kernelMachine) shortTimeoutContext(pe *shmem.PE) gpu.Arg {
	context := slices.Clone(Must(pe.Context().KernelArg(m.Device)))
	binary.NativeEndian.PutUint64(context[unsafe.Offsetof(ring.Context{}.TimeoutNanos):], uint64(5*time.Millisecond))
	return kernelBytes(context)
}

// kernelSends has a step for each way in which a kernel can change that array on a PE, with the
// outcome that it has while the kernels are halted by that status.
func kernelSends(a *shmem.Array[byte], pe int32, source uint64, status ring.Status) []kernelStep {
	at := kerneltest.Address(a, 0)
	steps := []kernelStep{
		{op: kernelP, word: at, value: 1},
		{op: kernelSignal, word: at + 8, value: 1},
		{op: kernelSignal, word: at + 16, value: 1, how: kernelAdd},
		{op: kernelAtomicAdd, word: at + 24, value: 1},
		{op: kernelFetchAdd, word: at + 32, value: 1},
		{op: kernelPut, dest: at + 40, source: source, bytes: 8},
		{op: kernelPutSignal, dest: at + 48, source: source, bytes: 7, word: at + 56, value: 1},
		{op: kernelPutSignal, dest: at + 96, source: at + 96, bytes: 8, word: at + 104, value: 1}, // of a zero, since only its signal need be withheld
		{op: kernelIput, dest: at + 64, source: source, how: 4, bytes: 4, word: 2, value: 1},
		{op: kernelPutNBI, dest: at + 131, source: source, bytes: 700},
		{op: kernelPutSignalNBI, dest: at + 1024, source: source, bytes: 10000, word: at + 112, value: 1},
	}
	if a.Memory() == shmem.Device {
		steps = append(steps, kernelStep{op: kernelRawStore, word: Elements(a).Offset(120), value: 1})
	}
	for i := range steps {
		s := &steps[i]
		s.pe, s.want = pe, uint64(status)
		if s.givesValue() && status != ring.OK {
			s.want = s.onFailure()
		}
	}
	return steps
}

func TestKernelsChangeNothingAfterAFailure(t *testing.T) {
	const pes, size = 3, 12000
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		var arrays [pes][2]*shmem.Array[byte]
		ready := NewBarrier(pes)
		m.Run(t, pes, cfg, func(pe *shmem.PE) {
			own, source := AllocPair[byte](t, pe, size), Must(shmem.Alloc[byte](t.Context(), pe, size, shmem.Device))
			arrays[pe.Rank()] = own
			Check(source.CopyIn(0, kernelPattern(size, 1)))
			ready()
			if pe.Rank() != 0 {
				return
			}
			sends := func(status ring.Status) (steps []kernelStep) {
				for peer := int32(1); peer < pes; peer++ {
					for _, a := range own {
						steps = append(steps, kernelSends(a, peer, kerneltest.Address(source, 0), status)...)
					}
				}
				return steps
			}
			wait := kernelStep{op: kernelWait, word: kerneltest.Address(own[shmem.Device], 0), how: int32(shmem.Equal), value: 1}
			contexts := [2]gpu.Arg{pe.Context(), m.shortTimeoutContext(pe)}
			timesOut, refused := wait, wait
			timesOut.context, refused.word = 1, wait.word+1
			for _, failure := range []struct {
				name      string
				hostError error
				step      kernelStep
				status    ring.Status
				sentinel  error
			}{
				{"a timeout", nil, timesOut, ring.Timeout, shmem.ErrTimeout},
				{"a refused wait", nil, refused, ring.OutOfRange, shmem.ErrOutOfRange},
				{"a refused put", nil, kernelStep{op: kernelP, pe: pes, want: uint64(ring.OutOfRange)}, ring.OutOfRange, shmem.ErrOutOfRange},
				{"a wait that the host's error ends", shmem.ErrPeerLost, wait, ring.PeerLost, shmem.ErrPeerLost},
			} {
				for _, form := range m.forms() {
					if failure.hostError != nil {
						Core(pe).Engine().Errors.Fail(failure.hostError)
					}
					m.playWith(contexts, form, append([]kernelStep{failure.step}, sends(failure.status)...)).verify("after " + failure.name)
					m.play(pe, form, sends(failure.status)).verify("in the launch after " + failure.name)
					ExpectError(pe.Acknowledge(), failure.sentinel, -1)
					Check(pe.Quiet(t.Context()))
					for _, a := range slices.Concat(arrays[1][:], arrays[2][:]) {
						ExpectEqual(fmt.Sprintf("after %s, a peer's %v heap", failure.name, a.Memory()), Contents(a), make([]byte, size))
					}
				}
			}

			m.play(pe, m.threads(), sends(ring.OK)).verify("after Acknowledge")
			Check(pe.Quiet(t.Context()))
			for _, a := range slices.Concat(arrays[1][:], arrays[2][:]) {
				got := Contents(a)
				for _, word := range []int{0, 8, 16, 24, 32, 56, 104, 112} {
					Expect(got[word] == 1, "after Acknowledge, offset %d of a peer's %v array has %d", word, a.Memory(), got[word])
				}
			}
		})
	})
}

func TestConcurrentKernelThatFailedDoesNotArrive(t *testing.T) {
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		tried, timedOut := NewBarrier(2), NewBarrier(2)
		m.Run(t, 2, cfg(), func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device))
			if pe.Rank() == 0 {
				m.expectStatus(ring.Timeout, "wait_for", m.shortTimeoutContext(pe), words, uint64(1))
				m.expectStatus(ring.Timeout, "synchronise", pe.Context())
				m.expectStatus(ring.Timeout, "put_page", pe.Context(), words, int32(1))
				ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
				Check(pe.Quiet(t.Context()))
			}
			tried()
			if pe.Rank() == 1 {
				m.expectStatus(ring.Timeout, "synchronise", m.shortTimeoutContext(pe))
				ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
				ExpectEqual("the page", Contents(words), []uint64{0, 0})
			}
			timedOut()
		})
	})
}

func TestKernelFailureValuesDoNotMeanSuccess(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Mapped(), func(pe *shmem.PE) {
			line := m.startForResult("failure_values", pe.Context(), m.Global(16))()
			Expect(line == 0, "failures.cu:%d does not hold", line)
			ExpectError(pe.Acknowledge(), shmem.ErrOutOfRange, -1)
		})
	})
}

func TestConcurrentKernelRetryLoopsEndAfterALoss(t *testing.T) {
	const loops = 5
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Mapped(), func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device))
			Check(pe.Lock(t.Context(), words, 1))
			// Without the last loop no call fails, and the polls must notice the error themselves.
			for _, blocks := range []int{loops - 1, loops} {
				outcomes, at := kerneltest.Pinned[int32](m.Machine, blocks)
				wait := m.Start("retry", gpu.Shape{Grid: blocks, Block: 1}, pe.Context(), words, at)
				Core(pe).Engine().Errors.Fail(shmem.ErrPeerLost)
				wait()
				ExpectEqual("the loops' outcomes", outcomes, make([]int32, blocks))
				ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, -1)
			}
			Check(pe.Unlock(t.Context(), words, 1))
		})
	})
}

func TestConcurrentKernelSignalsToAnotherGPUFenceAtSystemScope(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		moved := NewBarrier(2)
		m.Run(t, 2, m.Mapped(), func(pe *shmem.PE) {
			words, peer := AllocPair[uint64](t, pe, 2), int32(1-pe.Rank())
			scopes := func() int32 {
				return m.startForResult("fence_scopes", pe.Context(), words[shmem.Device], words[shmem.Host], peer)()
			}
			near := scopes()
			m.startForResult("move_to_other_gpu", pe.Context(), peer)()
			far := scopes()
			wantNear := int32(0b011)
			if config.TestLink() != "" { // the peer was on another GPU from the start
				wantNear = 0
			}
			Expect(near == wantNear && far == 0, "the signals with a GPU's fence are %03b on this GPU, and %03b towards another", near, far)
			moved()
			Expect(m.startForResult("rally", pe.Context(), words[shmem.Device], uint64(m.Pick(200, 20000)))() == 0, "a signal came before its data")
			Check(pe.Barrier(t.Context()))
		})
	})
}

func TestKernelFailureHaltsStreamsBeforeTheProxyNotices(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Mapped(), func(pe *shmem.PE) {
			words, stream := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device)), NewStream(pe)
			defer stream.Close()
			graph := stream.Capture(func() {
				stream.Post(shmem.WriteValue(words, 0, 0, 1), shmem.Put(words, 0, 1, shmem.Slice([]uint64{1})))
			}) // by the stream, and by the host
			defer graph.Close()
			time.Sleep(50 * time.Millisecond) // the proxy falls asleep, and a kernel's error does not wake it
			m.expectStatus(ring.Timeout, "wait_for", m.shortTimeoutContext(pe), words, uint64(1))
			graph.Launch(stream)
			stream.Synchronize()
			ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
			ExpectEqual("the words", Contents(words), []uint64{0, 0})
		})
	})
}

// This needs the stand-in. On a GPU, a running kernel's L1 cache can hide the acknowledgement from it.
func TestConcurrentKernelPutThatSucceedsAfterAHaltHasItsData(t *testing.T) {
	const rounds = 100
	m := kernelOnStandInWith(t, kernelFailuresOnHost)
	done := NewBarrier(2)
	m.Run(t, 2, m.Mapped(), func(pe *shmem.PE) {
		words := func(n int) *shmem.Array[uint64] { return Must(shmem.Alloc[uint64](t.Context(), pe, n, shmem.Device)) }
		dest, source, signal := words(8), words(8), words(1)
		defer done()
		if pe.Rank() == 1 {
			return
		}
		wait := m.startForResult("retry_put", pe.Context(), dest, source, signal, uint64(rounds))
		var ended atomic.Bool
		var acknowledging sync.WaitGroup
		acknowledging.Go(func() {
			for ; !ended.Load(); time.Sleep(200 * time.Microsecond) {
				_ = pe.Acknowledge()
			}
		})
		wrong := wait()
		ended.Store(true)
		acknowledging.Wait()
		_, _ = pe.Acknowledge(), pe.Acknowledge() // the first may cross the last failure
		Expect(wrong == 0, "%d puts succeeded without their data", wrong)
		Expect(Must(signal.G(t.Context(), 1, 0)) == rounds, "the kernel did not get through its rounds")
	})
}

func TestKernelFailureHaltsTheFirstStreamCall(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Mapped(), func(pe *shmem.PE) {
			words, stream := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device)), NewStream(pe)
			defer stream.Close()
			time.Sleep(50 * time.Millisecond) // for the proxy to fall asleep
			m.expectStatus(ring.Timeout, "wait_for", m.shortTimeoutContext(pe), words, uint64(1))
			ExpectError(stream.PostList(Must(pe.Prepare(shmem.WriteValue(words, 0, 0, 1)))), shmem.ErrTimeout, -1)
			ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
		})
	})
}
