package kernel_test

import (
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/standin"

	"github.com/warprail/warprail/internal/testkit/kerneltest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// kernelDialogue builds a program that sends from PE 0 to the next PE, and one that checks what
// PE 0 sends and then lets it go on.
type kernelDialogue struct {
	next             int32
	sources          [3]uint64 // by kernelFromHost, kernelFromDevice and kernelFromGlobal
	dests, words     [2]uint64 // by Memory
	reply            uint64
	round            uint64
	sender, receiver []kernelStep
}

const kernelDialogueBytes = 1 << 20

// begin starts a round with a new pattern in a source, and returns a step that describes its put.
func (d *kernelDialogue) begin(source int, heap, wordHeap shmem.Memory, n uint64) kernelStep {
	d.round++
	s := kernelStep{
		pe: d.next, seed: int32(d.round), dest: d.dests[heap], source: d.sources[source], bytes: n,
		word: d.words[wordHeap] + 8*d.round, value: d.round,
	}
	d.sender = append(d.sender, s.as(kernelFill))
	return s
}

// end adds a round's steps. The quiet, which frees the source, comes only after the reply.
func (d *kernelDialogue) end(send, receive []kernelStep) {
	d.sender = append(append(d.sender, send...), kernelWaitFor(d.reply, d.round), kernelStep{op: kernelQuiet})
	d.receiver = append(append(d.receiver, receive...), kernelStep{op: kernelPutSignal, word: d.reply, value: d.round})
}

// kernelEachPath calls round for every source, data heap and signal heap.
func kernelEachPath(round func(source int, heap, wordHeap shmem.Memory)) {
	for source := range kernelFromGlobal + 1 {
		for path := range shmem.Memory(4) {
			round(source, path/2, path%2)
		}
	}
}

func kernelSignalFollowsItsData(d *kernelDialogue) {
	kernelEachPath(func(source int, heap, wordHeap shmem.Memory) {
		for _, n := range []uint64{kernelDialogueBytes, 1000} {
			if source == kernelFromGlobal {
				n = min(n, 64<<10)
			}
			s := d.begin(source, heap, wordHeap, n)
			d.end([]kernelStep{s.as(kernelPutSignalNBI)}, []kernelStep{kernelWaitFor(s.word, s.value), s.as(kernelCheck)})
		}
	})
}

func kernelCountMeansTheFirstChunks(d *kernelDialogue) {
	const chunks, size = 64, 9000
	kernelEachPath(func(source int, heap, wordHeap shmem.Memory) {
		s := d.begin(source, heap, wordHeap, chunks*size)
		var send []kernelStep
		for i := range uint64(chunks) {
			chunk := s.as(kernelPutSignalNBI)
			chunk.dest, chunk.source, chunk.bytes, chunk.how, chunk.value = s.dest+i*size, s.source+i*size, size, kernelAdd, 1
			send = append(send, chunk)
		}
		s.op, s.bytes, s.value = kernelCount, size, chunks
		d.end(send, []kernelStep{s})
	})
}

func kernelFenceOrdersEveryPath(d *kernelDialogue) {
	fence := kernelStep{op: kernelFence}
	kernelEachPath(func(source int, heap, wordHeap shmem.Memory) {
		// A long put goes to two places. A shorter one from elsewhere overwrites the start of the first,
		// and a plain value then says that all is there.
		first := d.begin(source, heap, wordHeap, 100_000).as(kernelPutNBI)
		second, short := first, first
		second.dest += first.bytes
		short.source, short.seed = d.sources[(source+1+int(wordHeap))%3], first.seed+128
		short.bytes = []uint64{40, 20_000}[(source+int(heap+wordHeap))%2]
		d.end([]kernelStep{short.as(kernelFill), first, fence, short, second, fence, first.as(kernelP)},
			[]kernelStep{kernelWaitFor(first.word, first.value), second.as(kernelCheck), short.as(kernelCheck)})
	})
}

func kernelDialogues(t *testing.T, m *kernelMachine, n int, config func(t *testing.T) Config) {
	for _, dialogue := range []struct {
		name  string
		build func(d *kernelDialogue)
	}{{"signal", kernelSignalFollowsItsData}, {"count", kernelCountMeansTheFirstChunks}, {"fence", kernelFenceOrdersEveryPath}} {
		t.Run(dialogue.name, func(t *testing.T) {
			m.Run(t, n, config(t), func(pe *shmem.PE) {
				sources, dests := AllocPair[byte](t, pe, kernelDialogueBytes), AllocPair[byte](t, pe, kernelDialogueBytes)
				words := AllocPair[uint64](t, pe, 64)
				d := &kernelDialogue{next: int32(min(n-1, 1))}
				for heap := range words {
					d.sources[heap], d.dests[heap] = kerneltest.Address(sources[heap], 0), kerneltest.Address(dests[heap], 0)
					d.words[heap] = kerneltest.Address(words[heap], 0)
				}
				d.sources[kernelFromGlobal], d.reply = m.Global(kernelDialogueBytes), d.words[shmem.Host]
				dialogue.build(d)
				var programs [][]kernelStep
				if pe.Rank() == 0 {
					programs = append(programs, d.sender)
				}
				if pe.Rank() == int(d.next) {
					programs = append(programs, d.receiver)
				}
				if programs != nil {
					m.play(pe, m.widest(), programs...).verify()
				}
				Check(pe.Barrier(t.Context()))
			})
		})
	}
}

func TestKernelOrderTowardsItsOwnPE(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		kernelDialogues(t, m, 1, func(*testing.T) Config { return m.Hostile() })
	})
}

func TestConcurrentKernelOrderBetweenPEs(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) {
			slow := Hostile(t)
			slow.LargeWriteDelay = 3 * time.Millisecond
			kernelDialogues(t, m, 2, func(*testing.T) Config {
				cfg, _ := OverReorder(m.Config, slow)
				return cfg
			})
		})
		t.Run("ipc", func(t *testing.T) { kernelDialogues(t, m, 2, func(*testing.T) Config { return m.Mapped() }) })
		t.Run("pairs", func(t *testing.T) {
			kernelDialogues(t, m, 3, func(*testing.T) Config { return Mixed(m.Hostile()) })
		})
		t.Run("fabric:tcp", func(t *testing.T) {
			kernelDialogues(t, m, 2, func(t *testing.T) Config { return OverFabric(t, m.Config, "fabric:tcp") })
		})
	})
	t.Run("gpudirect", func(t *testing.T) {
		m := kernelOnStandIn(t)
		m.StandIn.RDMA = standin.RDMA{DMABuf: true, Unordered: true}
		direct := Hostile(t)
		direct.GPU = m.StandIn
		kernelDialogues(t, m, 2, func(*testing.T) Config {
			cfg, _ := OverReorder(m.Config, direct)
			return cfg
		})
	})
}

// The PEs share an address space, so a kernel can look straight into its target's heap.
func TestKernelQuietOfEachThreadCoversItsPuts(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const room, rounds = 5000, 6
		threads, ready := m.Pick(8, 512), NewBarrier(2)
		var targets [2][2]*shmem.Array[byte]
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			sources := AllocPair[byte](t, pe, room*threads)
			targets[pe.Rank()] = AllocPair[byte](t, pe, room*threads)
			ready()
			if pe.Rank() == 0 {
				programs := make([][]kernelStep, threads)
				for p := range programs {
					for round := range rounds {
						rank, heap := p%2, p/2%2
						s := kernelStep{
							op: kernelPutNBI, pe: int32(rank), seed: int32(p + round + 1), bytes: []uint64{8, 200, room}[(p/4+round)%3],
							dest: kerneltest.Address(targets[0][heap], room*p), source: kerneltest.Address(sources[round%2], room*p),
						}
						there := s.as(kernelCheck)
						there.dest = kerneltest.Address(targets[rank][heap], room*p)
						programs[p] = append(programs[p], s.as(kernelFill), s, s.as(kernelQuiet), there)
					}
				}
				m.play(pe, m.threads(), programs...).verify()
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}

func TestKernelLeavesItsPutsToTheBarrier(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		// More than the proxy can queue for a held peer, and less than that and the ring together.
		const n = 500_000
		for _, heap := range []shmem.Memory{shmem.Host, shmem.Device} {
			cfg, network := OverReorder(m.Config, kernelNarrow(t))
			ready := NewBarrier(2)
			m.Run(t, 2, cfg, func(pe *shmem.PE) {
				a := Must(shmem.Alloc[byte](t.Context(), pe, n, heap))
				ready()
				if pe.Rank() == 0 {
					network.Hold(1)
					s := kernelStep{op: kernelPut, pe: 1, seed: 1, dest: kerneltest.Address(a, 0), source: m.Global(n), bytes: n}
					m.play(pe, m.widest(), []kernelStep{s.as(kernelFill), s}).verify()
					network.Resume(1)
				}
				Check(pe.Barrier(t.Context()))
				if pe.Rank() == 1 {
					ExpectEqual(heap.String(), Contents(a), kernelPattern(n, 1))
				}
			})
		}
	})
}

func TestKernelComparisons(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const value = 1 << 63 // where signed comparisons go wrong
		cfg, _ := OverReorder(m.Config, reorder.Options{})
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			// The word starts as the last value that fails, and is then set to one that holds.
			cases := [][3]uint64{
				{uint64(shmem.Equal), value + 1, value}, {uint64(shmem.NotEqual), value, value - 1},
				{uint64(shmem.Greater), value, value + 1}, {uint64(shmem.GreaterEqual), value - 1, value},
				{uint64(shmem.Less), value, value - 1}, {uint64(shmem.LessEqual), value + 1, value},
			}
			for _, words := range AllocPair[uint64](t, pe, len(cases)) {
				var programs [][]kernelStep
				var after []uint64
				for i, c := range cases {
					Check(words.CopyIn(i, c[1:2]))
					after = append(after, c[2])
					programs = append(programs, []kernelStep{{op: kernelWait, word: kerneltest.Address(words, i), how: int32(c[0]), value: value, want: c[2]}})
				}
				script := m.play(pe, m.widest(), programs...)
				for p := range programs {
					script.reach(p, 0)
				}
				Check(words.Put(0, 0, after))
				script.verify()
			}
		})
	})
}
