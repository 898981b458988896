package shmem

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestKernelEveryAtomic(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		// The narrow word is the second, and the wide one the fifth and sixth.
		background := []uint32{7, 0, 7, 7, 0, 0, 7}
		m.run(t, 3, cfg, func(pe *PE) {
			for _, a := range kernelPair[uint32](t, pe, len(background)) {
				check(a.CopyIn(0, background))
				check(pe.Barrier(t.Context()))
				line, at := kernelPinned[int32](m, 1)
				for part := range kernelPart(kernelParts) {
					m.start("every_atomic", kernelAlone, pe.Context(), kernelAddress(a, 1), kernelAddress(a, 4), int32(pe.Rank()+1)%3, at, part)()
				}
				check(pe.Barrier(t.Context()))
				expect(line[0] == 0, "%v heap: wrong outcome at words.cu:%d", a.Memory(), line[0])
				expectEqual(a.Memory().String(), contents(a), background)
			}
		})
	})
}

// kernelExpectTickets checks that olds holds each number from 0 up once.
func kernelExpectTickets(olds []uint32) {
	slices.Sort(olds)
	for i, old := range olds {
		expect(old == uint32(i), "of %d fetched values, number %d is %d", len(olds), i, old)
	}
}

// In pairs, PE 0 owns the word, PE 1 maps it and PE 2 reaches it over the network.
func TestConcurrentKernelsAndGoHitOneWord(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const pes, rounds = 3, 20
		shape, threads := gpu.Shape{Grid: 3, Block: 40}, m.pick(3, 120)
		var mu sync.Mutex
		var all [2][]uint32
		m.run(t, pes, cfg, func(pe *PE) {
			for heap, word := range kernelPair[uint64](t, pe, 1) {
				olds, at := kernelPinned[uint32](m, (threads+1)*rounds)
				wait := m.start("contend", shape, pe.Context(), word, int32(0), uint32(rounds), at)
				for i := range rounds {
					olds[threads*rounds+i] = uint32(must(AtomicFetchInc(t.Context(), word, 0, 0)))
					check(AtomicAdd(word, 0, 0, 1<<32))
					check(pe.Signal(0, Signal{Word: word, Value: 2 << 32, Add: true}))
				}
				wait()
				mu.Lock()
				all[heap] = append(all[heap], olds...)
				mu.Unlock()
				if check(pe.Barrier(t.Context())); pe.Rank() == 0 {
					kernelExpectTickets(all[heap])
					expectEqual(word.Memory().String(), contents(word), []uint64{uint64(pes*len(olds)) * (3<<32 + 1)})
				}
			}
		})
	})
}

func TestKernelThreadsOutnumberTheAnswerCells(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		trial := func(t *testing.T, shape gpu.Shape, hog bool) {
			cfg := m.hostile()
			cfg.rig.ringSlots = ring.MinSlots
			m.run(t, 1, cfg, func(pe *PE) {
				if hog {
					m.start("hog_cells", kernelAlone, pe.Context())()
				}
				word := must(Alloc[uint64](t.Context(), pe, 1, Host))
				olds, at := kernelPinned[uint32](m, 2*shape.Grid*m.pick(1, shape.Block))
				m.start("contend", shape, pe.Context(), word, int32(0), uint32(2), at)()
				check(pe.Quiet(t.Context()))
				kernelExpectTickets(olds)
			})
		}
		t.Run("three cells", func(t *testing.T) { trial(t, gpu.Shape{Grid: m.pick(8, 2), Block: 40}, true) })
		t.Run("diverged", func(t *testing.T) {
			cfg := m.hostile()
			cfg.Timeout = 5 * time.Second
			m.run(t, 1, cfg, func(pe *PE) {
				shape, word := gpu.Shape{Grid: m.pick(8, 32), Block: 1024}, must(Alloc[uint64](t.Context(), pe, 1, Host))
				olds, at := kernelPinned[uint32](m, shape.Grid*m.pick(1, shape.Block))
				m.start("diverge", shape, pe.Context(), word, at)()
				check(pe.Quiet(t.Context()))
				kernelExpectTickets(olds)
			})
		})
		t.Run("all cells", func(t *testing.T) { trial(t, gpu.Shape{Grid: m.pick(32, 100), Block: 1024}, false) })
	})
}

func TestConcurrentKernelsAndGoShareALock(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const pes, rounds = 3, 4
		shape, threads := gpu.Shape{Grid: 2, Block: 3}, m.pick(2, 6)
		var taken [2]atomic.Uint32
		m.run(t, pes, cfg, func(pe *PE) {
			locks, counts := kernelPair[uint64](t, pe, 1), kernelPair[int32](t, pe, 1)
			for heap, lock := range locks {
				count := counts[1-heap]
				check(lock.CopyIn(0, []uint64{(ticketMask - 4) * (oneTicket + 1)})) // both tickets are about to wrap
				check(pe.Barrier(t.Context()))
				mine, at := kernelPinned[uint32](m, threads)
				wait := m.start("take_turns", shape, pe.Context(), lock, count, int32(1), uint32(rounds), at)
				check(pe.Lock(t.Context(), lock, 0))
				check(count.P(1, 0, must(count.G(t.Context(), 1, 0))+1))
				check(pe.Unlock(t.Context(), lock, 0))
				wait()
				for _, n := range mine {
					expect(n >= rounds/2, "a thread had the lock %d times", n)
					taken[heap].Add(n)
				}
				check(pe.Barrier(t.Context()))
				total := taken[heap].Load() + pes
				expect(must(count.G(t.Context(), 1, 0)) == int32(total), "the count is not %d", total)
				expect(must(AtomicFetch(t.Context(), lock, 0, 0)) == uint64(total-5)*(oneTicket+1), "the lock is not free after %d turns", total)
			}
		})
	})
}

func TestKernelLanesOfAWarpShareALock(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shape, threads := gpu.Shape{Grid: 2, Block: 64}, m.pick(2, 128)
		m.run(t, 1, cfg, func(pe *PE) {
			for _, lock := range kernelPair[uint64](t, pe, 1) {
				count := must(Alloc[int32](t.Context(), pe, 1, lock.Memory()))
				_, at := kernelPinned[uint32](m, threads)
				m.start("take_turns", shape, pe.Context(), lock, count, int32(0), uint32(1), at)()
				check(pe.Quiet(t.Context()))
				expectEqual(lock.Memory().String(), contents(count), []int32{int32(threads)})
			}
		})
	})
}

func TestKernelLockMistakes(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.Timeout = 500 * time.Millisecond
		m.run(t, 1, cfg, func(pe *PE) {
			lock := must(Alloc[uint64](t.Context(), pe, 1, Device))
			s := kernelStep{op: kernelClearLock, word: kernelAddress(lock, 0), want: uint64(ring.OutOfRange)}
			m.play(pe, m.threads(), []kernelStep{s}).verify()
			expectError(pe.Quiet(t.Context()), ErrOutOfRange, -1)
			kernelExpectText(pe.Acknowledge(), "not held")
			expectEqual("the lock", contents(lock), []uint64{0})

			check(pe.Lock(t.Context(), lock, 0))
			s.op, s.want = kernelSetLock, uint64(ring.Timeout)
			m.play(pe, m.threads(), []kernelStep{s}).verify()
			expectError(pe.Quiet(t.Context()), ErrTimeout, -1)
			kernelExpectText(pe.Acknowledge(), "wait for the lock")
		})
	})
}

func TestKernelEveryWaitAndTest(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.run(t, 1, cfg, func(pe *PE) {
			for _, heap := range kernelPair[uint64](t, pe, 4) {
				for part := range kernelPart(kernelParts) {
					line, at := kernelPinned[int32](m, 1)
					m.start("every_comparison", kernelAlone, pe.Context(), heap, at, part)()
					expect(line[0] == 0, "%v heap, part %d: wrong outcome at words.cu:%d", heap.Memory(), part, line[0])
				}
			}
			for _, words := range kernelPair[int32](t, pe, 4) {
				marks, marksAt := kernelPinned[uint64](m, 4)
				line, lineAt := kernelPinned[int32](m, 1)
				wait := m.start("wait_in_stages", kernelAlone, pe.Context(), words, marksAt, lineAt)
				for stage, index := range []int{2, 0, 3, 1} {
					kernelUntil(&marks[stage])
					check(words.P(0, index, -1))
				}
				wait()
				expect(line[0] == 0, "wrong outcome at words.cu:%d", line[0])
			}
		})
	})
}

func TestKernelPointersToMappedPEs(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const pes = 3
		mapped := func(from, to int) bool {
			return cfg.Transport == "ipc" || cfg.rig.host != nil && from/2 == to/2
		}
		m.run(t, pes, cfg, func(pe *PE) {
			for _, a := range kernelPair[uint64](t, pe, pes) {
				s := kernelStep{op: kernelStoreThroughPointer, word: kernelAddress(a, pe.Rank()), value: 9}
				program, want := []kernelStep{{op: s.op, word: m.global(8)}}, make([]uint64, pes)
				for rank := -1; rank <= pes; rank++ {
					s.pe, s.want = int32(rank), 0
					if rank >= 0 && rank < pes && mapped(pe.Rank(), rank) {
						s.want, want[rank] = 1, 9
					}
					program = append(program, s)
				}
				m.play(pe, m.threads(), append(program, kernelStep{op: kernelQuiet})).verify()
				check(pe.Barrier(t.Context()))
				expectEqual(a.Memory().String(), contents(a), want)
			}
		})
	})
}

// Work that passes through the proxy is followed by a fence and a direct store to the same word,
// which must be the one that stays.
func TestKernelFenceWaitsForDetours(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const words, long = 40, 1 << 17
		m.run(t, 3, cfg, func(pe *PE) {
			heaps := kernelPair[uint64](t, pe, long) // at offset 0 of each heap
			gate := must(Alloc[uint64](t.Context(), pe, 1, Host))
			overwrite := func(a *Array[uint64], i int) []kernelStep {
				return []kernelStep{{op: kernelFence}, {op: kernelP, pe: 1, word: kernelAddress(a, i), value: 77}}
			}
			verify := func(what string, a *Array[uint64], from int) {
				if check(pe.Barrier(t.Context())); pe.Rank() == 1 {
					expectEqual(fmt.Sprintf("after %s to the %v heap", what, a.Memory()), contents(a)[from:][:words], slices.Repeat([]uint64{77}, words))
				}
				check(pe.Barrier(t.Context()))
			}
			for _, c := range []struct {
				op   int32
				heap Memory
			}{{kernelRawStore, Device}, {kernelAtomicAdd, Host}, {kernelAtomicAdd, Device}, {kernelSignal, Host}, {kernelSignal, Device}} {
				a, programs := heaps[c.heap], make([][]kernelStep, 4)
				for i := range words {
					s := kernelStep{op: c.op, pe: 1, word: kernelAddress(a, i), value: 1}
					if c.op == kernelRawStore {
						s.word = uint64(8 * i)
					}
					programs[i%4] = append(append(programs[i%4], s), overwrite(a, i)...)
				}
				if pe.Rank() == 0 {
					m.play(pe, m.threads(), programs...).verify()
				}
				verify(kernelOpNames[c.op], a, 0)
			}
			for _, a := range heaps {
				if pe.Rank() == 0 {
					program := []kernelStep{kernelWaitFor(kernelAddress(gate, 0), uint64(a.Memory())+1)}
					for i := range words {
						program = append(program, overwrite(a, long-1-i)...)
					}
					script := m.play(pe, m.threads(), program)
					script.reach(0, 0)
					check(a.PutNBI(1, 0, make([]uint64, long)))
					atomic.StoreUint64(&gate.Local()[0], uint64(a.Memory())+1)
					script.verify()
				}
				verify("a put from Go", a, long-words)
			}
		})
	})
}
