package kernel_test

import (
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestConcurrentKernelsOfSevenPEsOutliveTheEighth(t *testing.T) {
	const pes, leaver, rounds, size = 8, 3, 4, 10_000
	exchange := func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 1<<20, 1<<20
		closed, ended := make(chan struct{}), NewBarrier(pes-1)
		m.Run(t, pes, cfg, func(pe *shmem.PE) {
			source, dest := Must(shmem.Alloc[byte](t.Context(), pe, size, shmem.Device)), Must(shmem.Alloc[byte](t.Context(), pe, 3*rounds*size, shmem.Device))
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 3*rounds+1, shmem.Device))
			var program []kernelStep
			// A phase passes data round the ring of PEs: first all, and then all but the leaver.
			phase := func(phase int) {
				neighbour := func(way int) int32 {
					rank := (pe.Rank() + way) % pes
					if phase > 0 && rank == leaver {
						rank = (rank + way) % pes
					}
					return int32(rank)
				}
				for i := phase * rounds; i < (phase+1)*rounds; i++ {
					s := kernelStep{
						op: kernelPutSignal, pe: neighbour(1), seed: int32(pes*i + pe.Rank()), bytes: size >> (8 * (i % 2)),
						dest: kerneltest.Address(dest, i*size), source: kerneltest.Address(source, 0), word: kerneltest.Address(words, i), value: 1, how: kernelAdd,
					}
					theirs := s.as(kernelCheck)
					theirs.seed = int32(pes*i) + neighbour(pes-1)
					program = append(program, s.as(kernelFill), s, kernelWaitFor(s.word, 1), theirs)
				}
				program = append(program, kernelStep{op: kernelQuiet})
			}
			gate := kernelWaitFor(kerneltest.Address(words, 3*rounds), 1)
			phase(0)
			if pe.Rank() == leaver {
				defer close(closed)
				gate.want = 0
				script := m.play(pe, m.widest(), append(program, gate, kernelStatusIs(ring.Closed)))
				script.reach(0, len(program))
				Check(pe.Close())
				script.verify()
				return
			}
			phase(1) // beside the close
			program = append(program, gate)
			phase(2) // after it
			script := m.play(pe, m.widest(), append(program, kernelStatusIs(ring.OK)))
			Await(closed)
			Check(words.Put(pe.Rank(), 3*rounds, []uint64{1}))
			script.verify()
			ended()
		})
	}
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { exchange(t, m, m.Hostile()) })
		t.Run("fabric:tcp", func(t *testing.T) { exchange(t, m, OverFabric(t, m.Config, "fabric:tcp")) })
	})
}

func TestConcurrentKernelFillsEverySM(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const n = 200_000
		shape := gpu.Shape{Grid: 4, Block: 1024}
		if m.Device != nil {
			shape.Grid *= m.Device.Info().SMs // at least twice what fits
		}
		full := make(chan struct{})
		m.Run(t, 2, m.Hostile(), func(pe *shmem.PE) {
			data, word := Must(shmem.Alloc[uint64](t.Context(), pe, n, shmem.Device)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
			if pe.Rank() == 1 {
				report, at := kerneltest.Pinned[uint64](m.Machine, 2)
				wait := m.Start("occupy", shape, pe.Context(), data, uint32(n), word, at)
				kerneltest.AwaitWord(&report[0])
				time.Sleep(5 * time.Millisecond)
				close(full)
				wait()
				Check(pe.Quiet(t.Context()))
				Expect(report[1] == 0, "the kernel saw wrong data")
				return
			}
			Await(full)
			values := make([]uint64, n)
			for i := range values {
				values[i] = uint64(i)
			}
			// A copy in, a copy out, a word store and a signal's read: none may need an SM.
			Check(data.CopyIn(0, values))
			Check(data.Put(1, 0, values[:1]))
			Check(data.Put(1, 1, values[1:100]))
			Check(pe.Fence())
			Check(data.PutSignalFrom(1, 100, data, 100, n-100, shmem.Signal{Word: word, Value: 1, Add: true}))
			Check(pe.Quiet(t.Context()))
		})
	})
}

// kernelWaitsForACopy starts a kernel that waits for a put to its device heap. send makes that put.
func kernelWaitsForACopy(t *testing.T, m *kernelMachine, pe *shmem.PE) (script *kernelScript, send func()) {
	const n = 100_000
	data, word := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
	script = m.play(pe, m.widest(), []kernelStep{
		kernelWaitFor(kerneltest.Address(word, 0), 1), {op: kernelCheck, dest: kerneltest.Address(data, 0), bytes: n, seed: 1},
	})
	script.reach(0, 0)
	return script, func() { Check(data.PutSignalNBI(0, 0, kernelPattern(n, 1), shmem.Signal{Word: word, Value: 1})) }
}

func TestConcurrentKernelWaitsWhileTheHostLaunchesAndFrees(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Hostile(), func(pe *shmem.PE) {
			script, send := kernelWaitsForACopy(t, m, pe)
			mark, at := kerneltest.Pinned[uint64](m.Machine, 1)
			m.Start("latecomer", kerneltest.OneThread, at)()
			Expect(mark[0] == 1, "the second kernel did not run")
			if m.Device != nil {
				Check(Must(gpu.Alloc[byte](m.Device, 4<<20)).Free())
				Check(Must(gpu.AllocHost[byte](m.Device, 4<<20)).Free())
			}
			send()
			script.verify()
			Check(pe.Quiet(t.Context()))
		})
	})
}

// The driver's free waits for the kernel, and holds back the copy that the kernel waits for.
func TestConcurrentKernelWaitsWhileTheDriverFrees(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg := m.Hostile()
		cfg.Timeout = time.Second
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			var free func() error
			if m.Device != nil {
				driver := Must(cudrv.Open(m.Device.Ordinal()))
				address := Must(driver.Alloc(4 << 20))
				free = func() error { return driver.Free(address) }
			}
			script, send := kernelWaitsForACopy(t, m, pe)
			if m.Device == nil {
				m.StandIn.Driver.Lock()
				free = func() error {
					defer m.StandIn.Driver.Unlock()
					return Guarded(func(*shmem.PE) { script.ended() })(pe)
				}
			}
			freed := make(chan error, 1)
			go func() { freed <- free() }()
			time.Sleep(50 * time.Millisecond) // for the free to enter the driver
			send()
			script.ended()
			Check(<-freed)
			err := pe.Quiet(t.Context())
			if err == nil {
				script.verify()
				return
			}
			t.Logf("the kernel did not finish: %v", err)
			ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
			ExpectText(err, "the GPU has not run it")
		})
	})
}

func TestConcurrentKernelHostTrafficPassesABlockedDriver(t *testing.T) {
	// Only the stand-in's driver can be blocked and freed at will.
	t.Run("standin", func(t *testing.T) {
		const n, rounds = 200_000, 4
		m, ready, blocked, passed := kernelOnStandIn(t), NewBarrier(2), NewBarrier(2), NewBarrier(2)
		m.Run(t, 2, m.Hostile(), func(pe *shmem.PE) {
			data, words := AllocPair[byte](t, pe, (rounds+2)*n), Must(shmem.Alloc[uint64](t.Context(), pe, rounds+1, shmem.Host))
			host, device := kerneltest.Address(data[shmem.Host], 0), kerneltest.Address(data[shmem.Device], 0)
			// Two puts that need the driver go first, and add to word 0.
			in := kernelStep{
				op: kernelPutSignalNBI, pe: int32(1 - pe.Rank()), seed: 100, dest: device, source: m.Global(1000), bytes: 1000,
				word: kerneltest.Address(words, 0), value: 1, how: kernelAdd,
			}
			out := in
			out.dest, out.source, out.bytes = host, device+n, n
			program := []kernelStep{in.as(kernelFill), in, out.as(kernelFill), out}
			for i := range uint64(rounds) {
				s := in.as(kernelPutSignal)
				s.dest, s.source, s.bytes, s.word, s.seed = host+(i+2)*n, host+n, n>>(12*(i%2)), in.word+8*(i+1), int32(i+1)
				program = append(program, s.as(kernelFill), s, kernelWaitFor(s.word, 1), s.as(kernelCheck))
			}
			resume := func() {}
			ready()
			if pe.Rank() == 0 {
				m.StandIn.Driver.Lock()
				resume = sync.OnceFunc(m.StandIn.Driver.Unlock)
				defer resume()
			}
			blocked()
			m.play(pe, m.threads(), program).verify("beside the blocked driver")
			Expect(Contents(words)[0] == 0, "a signal passed its data")
			passed()
			resume()
			m.play(pe, m.threads(), []kernelStep{kernelWaitFor(in.word, 2), in.as(kernelCheck), out.as(kernelCheck)}).verify()
			Check(pe.Barrier(t.Context()))
		})
	})
}
