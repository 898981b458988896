package shmem

import (
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestConcurrentKernelsOfSevenPEsOutliveTheEighth(t *testing.T) {
	const pes, leaver, rounds, size = 8, 3, 4, 10_000
	exchange := func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 1<<20, 1<<20
		closed, ended := make(chan struct{}), kernelMeeting(pes-1)
		m.run(t, pes, cfg, func(pe *PE) {
			source, dest := must(Alloc[byte](t.Context(), pe, size, Device)), must(Alloc[byte](t.Context(), pe, 3*rounds*size, Device))
			words := must(Alloc[uint64](t.Context(), pe, 3*rounds+1, Device))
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
						dest: kernelAddress(dest, i*size), source: kernelAddress(source, 0), word: kernelAddress(words, i), value: 1, how: kernelAdd,
					}
					theirs := s.as(kernelCheck)
					theirs.seed = int32(pes*i) + neighbour(pes-1)
					program = append(program, s.as(kernelFill), s, kernelWaitFor(s.word, 1), theirs)
				}
				program = append(program, kernelStep{op: kernelQuiet})
			}
			gate := kernelWaitFor(kernelAddress(words, 3*rounds), 1)
			if phase(0); pe.Rank() == leaver {
				defer close(closed)
				gate.want = 0
				script := m.play(pe, m.widest(), append(program, gate, kernelStatusIs(ring.Closed)))
				script.reach(0, len(program))
				check(pe.Close())
				script.verify()
				return
			}
			phase(1) // beside the close
			program = append(program, gate)
			phase(2) // after it
			script := m.play(pe, m.widest(), append(program, kernelStatusIs(ring.OK)))
			kernelAwait(closed)
			check(words.Put(pe.Rank(), 3*rounds, []uint64{1}))
			script.verify()
			ended()
		})
	}
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { exchange(t, m, m.hostile()) })
		t.Run("fabric:tcp", func(t *testing.T) { exchange(t, m, overFabric(t, m.cfg, "fabric:tcp")) })
	})
}

func TestConcurrentKernelFillsEverySM(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const n = 200_000
		shape := gpu.Shape{Grid: 4, Block: 1024}
		if m.device != nil {
			shape.Grid *= m.device.Info().SMs // at least twice what fits
		}
		full := make(chan struct{})
		m.run(t, 2, m.hostile(), func(pe *PE) {
			data, word := must(Alloc[uint64](t.Context(), pe, n, Device)), must(Alloc[uint64](t.Context(), pe, 1, Device))
			if pe.Rank() == 1 {
				report, at := kernelPinned[uint64](m, 2)
				wait := m.start("occupy", shape, pe.Context(), data, uint32(n), word, at)
				kernelUntil(&report[0])
				time.Sleep(5 * time.Millisecond)
				close(full)
				wait()
				check(pe.Quiet(t.Context()))
				expect(report[1] == 0, "the kernel saw wrong data")
				return
			}
			kernelAwait(full)
			values := make([]uint64, n)
			for i := range values {
				values[i] = uint64(i)
			}
			// A copy in, a copy out, a word store and a signal's read: none may need an SM.
			check(data.CopyIn(0, values))
			check(data.Put(1, 0, values[:1]))
			check(data.Put(1, 1, values[1:100]))
			check(pe.Fence())
			check(data.PutSignalFrom(1, 100, data, 100, n-100, Signal{Word: word, Value: 1, Add: true}))
			check(pe.Quiet(t.Context()))
		})
	})
}

// kernelWaitsForACopy starts a kernel that waits for a put to its device heap. send makes that put.
func kernelWaitsForACopy(t *testing.T, m *kernelMachine, pe *PE) (script *kernelScript, send func()) {
	const n = 100_000
	data, word := must(Alloc[byte](t.Context(), pe, n, Device)), must(Alloc[uint64](t.Context(), pe, 1, Device))
	script = m.play(pe, m.widest(), []kernelStep{
		kernelWaitFor(kernelAddress(word, 0), 1), {op: kernelCheck, dest: kernelAddress(data, 0), bytes: n, seed: 1},
	})
	script.reach(0, 0)
	return script, func() { check(data.PutSignalNBI(0, 0, kernelPattern(n, 1), Signal{Word: word, Value: 1})) }
}

func TestConcurrentKernelWaitsWhileTheHostLaunchesAndFrees(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.run(t, 1, m.hostile(), func(pe *PE) {
			script, send := kernelWaitsForACopy(t, m, pe)
			mark, at := kernelPinned[uint64](m, 1)
			m.start("latecomer", kernelAlone, at)()
			expect(mark[0] == 1, "the second kernel did not run")
			if m.device != nil {
				check(must(gpu.Alloc[byte](m.device, 4<<20)).Free())
				check(must(gpu.AllocHost[byte](m.device, 4<<20)).Free())
			}
			send()
			script.verify()
			check(pe.Quiet(t.Context()))
		})
	})
}

// The driver's free waits for the kernel, and holds back the copy that the kernel waits for.
func TestConcurrentKernelWaitsWhileTheDriverFrees(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg := m.hostile()
		cfg.Timeout = time.Second
		m.run(t, 1, cfg, func(pe *PE) {
			var free func() error
			if m.device != nil {
				driver := must(cudrv.Open(m.device.Ordinal()))
				address := must(driver.Alloc(4 << 20))
				free = func() error { return driver.Free(address) }
			}
			script, send := kernelWaitsForACopy(t, m, pe)
			if m.device == nil {
				m.standIn.Driver.Lock()
				free = func() error {
					defer m.standIn.Driver.Unlock()
					return guarded(func(*PE) { script.ended() })(pe)
				}
			}
			freed := make(chan error, 1)
			go func() { freed <- free() }()
			time.Sleep(50 * time.Millisecond) // for the free to enter the driver
			send()
			script.ended()
			check(<-freed)
			err := pe.Quiet(t.Context())
			if err == nil {
				script.verify()
				return
			}
			t.Logf("the kernel did not finish: %v", err)
			expectError(pe.Acknowledge(), ErrTimeout, -1)
			kernelExpectText(err, "frees memory", "free after them")
		})
	})
}

func TestConcurrentKernelHostTrafficPassesABlockedDriver(t *testing.T) {
	// Only the stand-in's driver can be blocked and freed at will.
	t.Run("standin", func(t *testing.T) {
		const n, rounds = 200_000, 4
		m, ready, blocked, passed := kernelOnStandIn(t), kernelMeeting(2), kernelMeeting(2), kernelMeeting(2)
		m.run(t, 2, m.hostile(), func(pe *PE) {
			data, words := kernelPair[byte](t, pe, (rounds+2)*n), must(Alloc[uint64](t.Context(), pe, rounds+1, Host))
			host, device := kernelAddress(data[Host], 0), kernelAddress(data[Device], 0)
			// Two puts that need the driver go first, and add to word 0.
			in := kernelStep{
				op: kernelPutSignalNBI, pe: int32(1 - pe.Rank()), seed: 100, dest: device, source: m.global(1000), bytes: 1000,
				word: kernelAddress(words, 0), value: 1, how: kernelAdd,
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
			if ready(); pe.Rank() == 0 {
				m.standIn.Driver.Lock()
				resume = sync.OnceFunc(m.standIn.Driver.Unlock)
				defer resume()
			}
			blocked()
			m.play(pe, m.threads(), program).verify("beside the blocked driver")
			expect(contents(words)[0] == 0, "a signal passed its data")
			passed()
			resume()
			m.play(pe, m.threads(), []kernelStep{kernelWaitFor(in.word, 2), in.as(kernelCheck), out.as(kernelCheck)}).verify()
			check(pe.Barrier(t.Context()))
		})
	})
}
