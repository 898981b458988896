package kernel_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestKernelEveryAtomic(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		// The narrow word is the second, and the wide one the fifth and sixth.
		background := []uint32{7, 0, 7, 7, 0, 0, 7}
		m.Run(t, 3, cfg, func(pe *shmem.PE) {
			for _, a := range AllocPair[uint32](t, pe, len(background)) {
				Check(a.CopyIn(0, background))
				Check(pe.Barrier(t.Context()))
				line, at := kerneltest.Pinned[int32](m.Machine, 1)
				for part := range kernelPart(kernelParts) {
					m.Start("every_atomic", kerneltest.OneThread, pe.Context(), kerneltest.Address(a, 1), kerneltest.Address(a, 4), int32(pe.Rank()+1)%3, at, part)()
				}
				Check(pe.Barrier(t.Context()))
				Expect(line[0] == 0, "%v heap: wrong outcome at words.cu:%d", a.Memory(), line[0])
				ExpectEqual(a.Memory().String(), Contents(a), background)
			}
		})
	})
}

// kernelExpectTickets checks that olds holds each number from 0 up once.
func kernelExpectTickets(olds []uint32) {
	slices.Sort(olds)
	for i, old := range olds {
		Expect(old == uint32(i), "of %d fetched values, number %d is %d", len(olds), i, old)
	}
}

// In pairs, PE 0 owns the word, PE 1 maps it and PE 2 reaches it over the network.
func TestConcurrentKernelsAndGoHitOneWord(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const pes, rounds = 3, 20
		shape, threads := gpu.Shape{Grid: 3, Block: 40}, m.Pick(3, 120)
		var mu sync.Mutex
		var all [2][]uint32
		m.Run(t, pes, cfg, func(pe *shmem.PE) {
			for heap, word := range AllocPair[uint64](t, pe, 1) {
				olds, at := kerneltest.Pinned[uint32](m.Machine, (threads+1)*rounds)
				wait := m.Start("contend", shape, pe.Context(), word, int32(0), uint32(rounds), at)
				for i := range rounds {
					olds[threads*rounds+i] = uint32(Must(shmem.AtomicFetchInc(t.Context(), word, 0, 0)))
					Check(shmem.AtomicAdd(word, 0, 0, 1<<32))
					Check(pe.Signal(0, shmem.Signal{Word: word, Value: 2 << 32, Add: true}))
				}
				wait()
				mu.Lock()
				all[heap] = append(all[heap], olds...)
				mu.Unlock()
				Check(pe.Barrier(t.Context()))
				if pe.Rank() == 0 {
					kernelExpectTickets(all[heap])
					ExpectEqual(word.Memory().String(), Contents(word), []uint64{uint64(pes*len(olds)) * (3<<32 + 1)})
				}
			}
		})
	})
}

func TestKernelThreadsOutnumberTheAnswerCells(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		trial := func(t *testing.T, shape gpu.Shape, hog bool) {
			cfg := m.Hostile()
			cfg.Hooks.RingSlots = ring.MinSlots
			m.Run(t, 1, cfg, func(pe *shmem.PE) {
				if hog {
					m.Start("hog_cells", kerneltest.OneThread, pe.Context())()
				}
				word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
				olds, at := kerneltest.Pinned[uint32](m.Machine, 2*shape.Grid*m.Pick(1, shape.Block))
				m.Start("contend", shape, pe.Context(), word, int32(0), uint32(2), at)()
				Check(pe.Quiet(t.Context()))
				kernelExpectTickets(olds)
			})
		}
		t.Run("three cells", func(t *testing.T) { trial(t, gpu.Shape{Grid: m.Pick(8, 2), Block: 40}, true) })
		t.Run("diverged", func(t *testing.T) {
			cfg := m.Hostile()
			cfg.Timeout = 5 * time.Second
			m.Run(t, 1, cfg, func(pe *shmem.PE) {
				shape, word := gpu.Shape{Grid: m.Pick(8, 32), Block: 1024}, Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
				olds, at := kerneltest.Pinned[uint32](m.Machine, shape.Grid*m.Pick(1, shape.Block))
				m.Start("diverge", shape, pe.Context(), word, at)()
				Check(pe.Quiet(t.Context()))
				kernelExpectTickets(olds)
			})
		})
		t.Run("all cells", func(t *testing.T) { trial(t, gpu.Shape{Grid: m.Pick(32, 100), Block: 1024}, false) })
	})
}

func TestConcurrentKernelsAndGoShareALock(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const pes, rounds = 3, 4
		shape, threads := gpu.Shape{Grid: 2, Block: 3}, m.Pick(2, 6)
		var taken [2]atomic.Uint32
		m.Run(t, pes, cfg, func(pe *shmem.PE) {
			locks, counts := AllocPair[uint64](t, pe, 1), AllocPair[int32](t, pe, 1)
			for heap, lock := range locks {
				count := counts[1-heap]
				Check(lock.CopyIn(0, []uint64{LockNearWrap(5)})) // both tickets are about to wrap
				Check(pe.Barrier(t.Context()))
				mine, at := kerneltest.Pinned[uint32](m.Machine, threads)
				wait := m.Start("take_turns", shape, pe.Context(), lock, count, int32(1), uint32(rounds), at)
				Check(pe.Lock(t.Context(), lock, 0))
				Check(count.P(1, 0, Must(count.G(t.Context(), 1, 0))+1))
				Check(pe.Unlock(t.Context(), lock, 0))
				wait()
				for _, n := range mine {
					Expect(n >= rounds/2, "a thread had the lock %d times", n)
					taken[heap].Add(n)
				}
				Check(pe.Barrier(t.Context()))
				total := taken[heap].Load() + pes
				Expect(Must(count.G(t.Context(), 1, 0)) == int32(total), "the count is not %d", total)
				Expect(Must(shmem.AtomicFetch(t.Context(), lock, 0, 0)) == FreeLock(uint64(total-5)), "the lock is not free after %d turns", total)
			}
		})
	})
}

func TestKernelLanesOfAWarpShareALock(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shape, threads := gpu.Shape{Grid: 2, Block: 64}, m.Pick(2, 128)
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			for _, lock := range AllocPair[uint64](t, pe, 1) {
				count := Must(shmem.Alloc[int32](t.Context(), pe, 1, lock.Memory()))
				_, at := kerneltest.Pinned[uint32](m.Machine, threads)
				m.Start("take_turns", shape, pe.Context(), lock, count, int32(0), uint32(1), at)()
				Check(pe.Quiet(t.Context()))
				ExpectEqual(lock.Memory().String(), Contents(count), []int32{int32(threads)})
			}
		})
	})
}

func TestKernelLockMistakes(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.Timeout = 500 * time.Millisecond
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			lock := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
			s := kernelStep{op: kernelClearLock, word: kerneltest.Address(lock, 0), want: uint64(ring.OutOfRange)}
			m.play(pe, m.threads(), []kernelStep{s}).verify()
			ExpectError(pe.Quiet(t.Context()), shmem.ErrOutOfRange, -1)
			ExpectText(pe.Acknowledge(), "not held")
			ExpectEqual("the lock", Contents(lock), []uint64{0})

			Check(pe.Lock(t.Context(), lock, 0))
			s.op, s.want = kernelSetLock, uint64(ring.Timeout)
			m.play(pe, m.threads(), []kernelStep{s}).verify()
			ExpectError(pe.Quiet(t.Context()), shmem.ErrTimeout, -1)
			ExpectText(pe.Acknowledge(), "wait for the lock")
		})
	})
}

func TestKernelEveryWaitAndTest(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			for _, heap := range AllocPair[uint64](t, pe, 4) {
				for part := range kernelPart(kernelParts) {
					line, at := kerneltest.Pinned[int32](m.Machine, 1)
					m.Start("every_comparison", kerneltest.OneThread, pe.Context(), heap, at, part)()
					Expect(line[0] == 0, "%v heap, part %d: wrong outcome at words.cu:%d", heap.Memory(), part, line[0])
				}
			}
			for _, words := range AllocPair[int32](t, pe, 4) {
				marks, marksAt := kerneltest.Pinned[uint64](m.Machine, 4)
				line, lineAt := kerneltest.Pinned[int32](m.Machine, 1)
				wait := m.Start("wait_in_stages", kerneltest.OneThread, pe.Context(), words, marksAt, lineAt)
				for stage, index := range []int{2, 0, 3, 1} {
					kerneltest.AwaitWord(&marks[stage])
					Check(words.P(0, index, -1))
				}
				wait()
				Expect(line[0] == 0, "wrong outcome at words.cu:%d", line[0])
			}
		})
	})
}

func TestKernelPointersToMappedPEs(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const pes = 3
		mapped := func(from, to int) bool {
			return cfg.Transport == "ipc" || cfg.Hooks.Host != nil && from/2 == to/2
		}
		m.Run(t, pes, cfg, func(pe *shmem.PE) {
			for _, a := range AllocPair[uint64](t, pe, pes) {
				s := kernelStep{op: kernelStoreThroughPointer, word: kerneltest.Address(a, pe.Rank()), value: 9}
				program, want := []kernelStep{{op: s.op, word: m.Global(8)}}, make([]uint64, pes)
				for rank := -1; rank <= pes; rank++ {
					s.pe, s.want = int32(rank), 0
					if rank >= 0 && rank < pes && mapped(pe.Rank(), rank) {
						s.want, want[rank] = 1, 9
					}
					program = append(program, s)
				}
				m.play(pe, m.threads(), append(program, kernelStep{op: kernelQuiet})).verify()
				Check(pe.Barrier(t.Context()))
				ExpectEqual(a.Memory().String(), Contents(a), want)
			}
		})
	})
}

// Work that passes through the proxy is followed by a fence and a direct store to the same word,
// which must be the one that stays.
func TestKernelFenceWaitsForProxiedOperations(t *testing.T) {
	kernelEverywhere(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const words, long = 40, 1 << 17
		m.Run(t, 3, cfg, func(pe *shmem.PE) {
			heaps := AllocPair[uint64](t, pe, long) // at offset 0 of each heap
			gate := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
			overwrite := func(a *shmem.Array[uint64], i int) []kernelStep {
				return []kernelStep{{op: kernelFence}, {op: kernelP, pe: 1, word: kerneltest.Address(a, i), value: 77}}
			}
			verify := func(what string, a *shmem.Array[uint64], from int) {
				Check(pe.Barrier(t.Context()))
				if pe.Rank() == 1 {
					ExpectEqual(fmt.Sprintf("after %s to the %v heap", what, a.Memory()), Contents(a)[from:][:words], slices.Repeat([]uint64{77}, words))
				}
				Check(pe.Barrier(t.Context()))
			}
			for _, c := range []struct {
				op   int32
				heap shmem.Memory
			}{{kernelRawStore, shmem.Device}, {kernelAtomicAdd, shmem.Host}, {kernelAtomicAdd, shmem.Device}, {kernelSignal, shmem.Host}, {kernelSignal, shmem.Device}} {
				a, programs := heaps[c.heap], make([][]kernelStep, 4)
				for i := range words {
					s := kernelStep{op: c.op, pe: 1, word: kerneltest.Address(a, i), value: 1}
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
					program := []kernelStep{kernelWaitFor(kerneltest.Address(gate, 0), uint64(a.Memory())+1)}
					for i := range words {
						program = append(program, overwrite(a, long-1-i)...)
					}
					script := m.play(pe, m.threads(), program)
					script.reach(0, 0)
					Check(a.PutNBI(1, 0, make([]uint64, long)))
					atomic.StoreUint64(&gate.Local()[0], uint64(a.Memory())+1)
					script.verify()
				}
				verify("a put from Go", a, long-words)
			}
		})
	})
}
