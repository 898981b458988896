package kernel_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/testkit/testenv"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// The caller's memory may also be in a registered buffer.
const (
	kernelInBuffer = kernelSourceKinds + iota
	kernelInPinnedBuffer
	kernelNearKinds
)

// kernelExchange builds programs of gets and puts between PE 0's own memory and any PE's heaps, and
// a model of what they must leave on both sides.
type kernelExchange struct {
	m        *kernelMachine
	form     kernelForm
	near     [kernelNearKinds]uint64
	far      [2]uint64
	heaps    [][2][]byte // the model, by rank
	used     [2]uint64
	programs [][]kernelStep
	calls    int
	checks   []func()
}

const (
	kernelRoom     = 72 << 10 // for each program's own memory
	kernelPrograms = 4
	kernelFarBytes = 2 << 20
	kernelMargin   = 16
)

func kernelFarPattern(rank int, heap shmem.Memory) []byte {
	return kernelPattern(kernelFarBytes, int32(10+2*rank+int(heap)))
}

// add appends a call, whose source is an offset into memory of that kind. A contiguous call is one
// element. Gets read the start of the heaps, and each put has a later place to itself.
func (x *kernelExchange) add(s kernelStep, kind int, heap shmem.Memory) {
	size, count, farStride, nearStride := s.bytes, uint64(1), uint64(1), uint64(1)
	if s.op == kernelIput || s.op == kernelIget {
		size, count, farStride, nearStride = uint64(s.how), s.bytes, s.word, s.value
	}
	span := func(stride uint64) uint64 { return min(count, 1) * ((count-1)*stride + 1) * size }
	program, nearAt, farAt := x.calls%kernelPrograms, kernelMargin+s.source, s.dest
	room := kernelStep{seed: int32(100 + x.calls%100), bytes: nearAt + span(nearStride) + kernelMargin}
	limit := uint64(kernelRoom)
	switch kind {
	case kernelFromStack:
		room.space, limit = kernelStack, kernelStackBytes
	case kernelFromShared:
		room.space, limit = kernelShared, kernelSharedBytes/uint64(x.form.programs)&^7
	default:
		room.source = x.near[kind] + uint64(program)*kernelRoom
	}
	if room.bytes > limit {
		return
	}
	x.calls++
	gets := s.op >= kernelGet && s.op != kernelIput
	if !gets {
		farAt += x.used[heap]
		x.used[heap] = (farAt + span(farStride) + kernelMargin) &^ 15
	}
	near, far := kernelPattern(room.bytes, room.seed), x.heaps[s.pe][heap]
	for i := range count {
		mine, theirs := near[nearAt+i*nearStride*size:][:size], far[farAt+i*farStride*size:][:size]
		if gets {
			copy(mine, theirs)
		} else {
			copy(theirs, mine)
		}
	}
	what := fmt.Sprintf("%s, memory %d, %v heap, %+v", kernelOpNames[s.op], kind, heap, s)
	s.space, s.source, s.dest = room.space, room.source+nearAt, x.far[heap]+farAt
	steps := []kernelStep{room.as(kernelFill), s}
	if s.op == kernelGetNBI || s.op == kernelPutNBI {
		steps = append(steps, kernelStep{op: kernelQuiet})
	}
	if gets {
		var got []byte
		got, room.dest = kerneltest.Pinned[byte](x.m.Machine, len(near))
		steps = append(steps, room.as(kernelDump))
		x.checks = append(x.checks, func() { ExpectEqual(what, got, near) })
	}
	x.programs[program] = append(x.programs[program], steps...)
}

// register makes n bytes of pinned or of device memory a registered buffer, until the PE closes.
func (m *kernelMachine) register(t *testing.T, pe *shmem.PE, n uint64, pinned bool) (address uint64) {
	var bytes []byte
	switch {
	case pinned:
		bytes, address = kerneltest.Pinned[byte](m.Machine, int(n))
	case m.StandIn != nil:
		address = Must(m.StandIn.Alloc(n))
		t.Cleanup(func() { Check(m.StandIn.Free(address)) })
	default:
		address = m.Global(n)
	}
	buffer := memref.OfDevice(address, int(n), 1, nil)
	if pinned {
		buffer = memref.OfBytes(bytes)
	}
	Must(Core(pe).Register(&buffer, address))
	return address
}

// kernelExchanges runs what build adds, in every form, from PE 0 of three.
func kernelExchanges(t *testing.T, build func(x *kernelExchange, random *rand.Rand)) {
	const pes = 3
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		trial := func(t *testing.T, cfg Config, form kernelForm) {
			x := &kernelExchange{m: m, form: form, used: [2]uint64{kernelRoom, kernelRoom}, programs: make([][]kernelStep, kernelPrograms)}
			for rank := range pes {
				x.heaps = append(x.heaps, [2][]byte{kernelFarPattern(rank, shmem.Host), kernelFarPattern(rank, shmem.Device)})
			}
			built := NewBarrier(pes)
			m.Run(t, pes, cfg, func(pe *shmem.PE) {
				const rooms = kernelPrograms * kernelRoom
				near, far := AllocPair[byte](t, pe, rooms), AllocPair[byte](t, pe, kernelFarBytes)
				for heap, a := range far {
					Check(a.CopyIn(0, x.heaps[pe.Rank()][heap]))
				}
				Check(pe.Barrier(t.Context()))
				if pe.Rank() == 0 {
					for heap := range far {
						x.near[heap], x.far[heap] = kerneltest.Address(near[heap], 0), kerneltest.Address(far[heap], 0)
					}
					x.near[kernelFromGlobal] = m.Global(rooms)
					x.near[kernelInBuffer], x.near[kernelInPinnedBuffer] = m.register(t, pe, rooms, false), m.register(t, pe, rooms, true)
					build(x, rand.New(rand.NewPCG(testenv.Seed(t)+1, uint64(form.scope))))
				}
				built()
				if pe.Rank() == 0 {
					m.play(pe, form, x.programs...).verify()
					for _, check := range x.checks {
						check()
					}
				}
				Check(pe.Barrier(t.Context()))
				for heap, a := range far {
					ExpectEqual(fmt.Sprintf("PE %d's %v heap", pe.Rank(), a.Memory()), Contents(a), x.heaps[pe.Rank()][heap])
				}
			})
		}
		for _, form := range m.forms() {
			t.Run(form.name+"/reorder", func(t *testing.T) { trial(t, m.Hostile(), form) })
			t.Run(form.name+"/ipc", func(t *testing.T) { trial(t, m.Mapped(), form) })
			t.Run(form.name+"/pairs", func(t *testing.T) { trial(t, Mixed(m.Hostile()), form) })
		}
	})
}

func TestKernelGetsFromAnywhereToAnywhere(t *testing.T) {
	kernelExchanges(t, func(x *kernelExchange, random *rand.Rand) {
		get := func(kind int, heap shmem.Memory, n, from, to uint64) {
			x.add(kernelStep{op: kernelGet + random.Int32N(2), pe: random.Int32N(3), dest: from, source: to, bytes: n}, kind, heap)
		}
		for kind := range kernelNearKinds {
			// Either side of a word, a vector, a cell, a cell for each member, and the longest transfer.
			for _, n := range []uint64{0, 1, 7, 8, 16, 40, 200, 512, 513, 3072, 16385, 66000} {
				for _, heap := range []shmem.Memory{shmem.Host, shmem.Device} {
					get(kind, heap, n, random.Uint64N(16), random.Uint64N(16))
				}
			}
			get(kind, shmem.Device, 50_000, 48, 16)
		}
		for skew := range uint64(256) {
			get(random.IntN(kernelNearKinds), shmem.Memory(random.IntN(2)), []uint64{3, 21, 47, 136, 700}[random.IntN(5)], skew/16, skew%16)
		}
	})
}

func TestKernelPutsFromRegisteredBuffers(t *testing.T) {
	kernelExchanges(t, func(x *kernelExchange, random *rand.Rand) {
		for _, kind := range []int{kernelInBuffer, kernelInPinnedBuffer} {
			for _, n := range []uint64{120, 121, 2049, 8193, 66000} {
				for i := range 4 {
					s := kernelStep{op: kernelPut + int32(i%2), pe: random.Int32N(3), dest: random.Uint64N(16), source: random.Uint64N(16), bytes: n}
					x.add(s, kind, shmem.Memory(i/2))
				}
			}
		}
	})
}

func TestKernelStrides(t *testing.T) {
	kernelExchanges(t, func(x *kernelExchange, random *rand.Rand) {
		sizes := []int32{4}
		if x.form.scope == 0 {
			sizes = append(sizes, 3, 16, 600)
		}
		for _, size := range sizes {
			// Either side of a push, of a cell, and of an element for each member.
			for _, count := range []uint64{0, 1, 2, 16, 17, 33, 129, 700} {
				for i := range 8 {
					s := kernelStep{op: kernelIput + int32(i%2), pe: random.Int32N(3), how: size, bytes: count, word: 1 + random.Uint64N(3), value: 1 + random.Uint64N(3)}
					if i >= 4 {
						s.dest, s.source = random.Uint64N(16), random.Uint64N(16)
					}
					if count*uint64(size) < 3000 {
						x.add(s, random.IntN(kernelNearKinds), shmem.Memory(i/2%2))
					}
				}
			}
		}
	})
}

// By reference, a held peer's data would fill neither the smallest ring nor a cell.
func TestKernelRegisteredBuffersGoByReference(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const n = 1 << 20
		cfg, network := OverReorder(m.Config, kernelNarrow(t))
		cfg.Hooks.RingSlots = ring.MinSlots
		ready := NewBarrier(2)
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			a, word := Must(shmem.Alloc[byte](t.Context(), pe, 2*n, shmem.Host)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
			Check(a.CopyIn(n, kernelPattern(n, 2)))
			ready()
			if pe.Rank() == 1 {
				Must(shmem.WaitUntil(t.Context(), word, 0, shmem.Equal, 1))
				ExpectEqual("the put before its signal", a.Local()[:n], kernelPattern(n, 1))
			} else {
				put := kernelStep{op: kernelPutSignalNBI, pe: 1, seed: 1, dest: kerneltest.Address(a, 0), source: m.register(t, pe, n, false), bytes: n, word: kerneltest.Address(word, 0), value: 1}
				get := kernelStep{op: kernelGetNBI, pe: 1, dest: kerneltest.Address(a, n), source: m.register(t, pe, n, true), bytes: n}
				network.Hold(1)
				m.play(pe, m.widest(), []kernelStep{put.as(kernelFill), put, get}).verify()
				network.Resume(1)
				m.play(pe, m.widest(), []kernelStep{{op: kernelQuiet}, {op: kernelCheck, dest: get.source, bytes: n, seed: 2}}).verify()
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}

// Every round brings new bytes to the same place, which the thread has just read.
func TestKernelQuietOfEachThreadCoversItsGets(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const room, rounds = 5000, 6
		trial := func(t *testing.T, cfg Config) {
			threads := m.Pick(8, 256)
			m.Run(t, 3, cfg, func(pe *shmem.PE) {
				sources, dests := AllocPair[byte](t, pe, room*rounds), AllocPair[byte](t, pe, room*threads)
				for i := range 2 * rounds {
					Check(sources[i%2].CopyIn(i/2*room, kernelPattern(room, int32(i+20*pe.Rank()))))
				}
				Check(pe.Barrier(t.Context()))
				if pe.Rank() == 0 {
					programs := make([][]kernelStep, threads)
					for p := range programs {
						for round := range rounds {
							rank, heap := (p+round)%3, (p/2+round)%2
							s := kernelStep{
								op: kernelGetNBI, pe: int32(rank), bytes: []uint64{room, 8, 200}[(p/4+round)%3],
								dest: kerneltest.Address(sources[heap], room*round), source: kerneltest.Address(dests[p%2], room*p),
							}
							here := kernelStep{op: kernelCheck, dest: s.source, bytes: s.bytes, seed: int32(2*round + heap + 20*rank)}
							programs[p] = append(programs[p], s, s.as(kernelQuiet), here)
						}
					}
					m.play(pe, m.threads(), programs...).verify()
				}
				Check(pe.Barrier(t.Context()))
			})
		}
		t.Run("reorder", func(t *testing.T) { trial(t, m.Hostile()) })
		t.Run("pairs", func(t *testing.T) { trial(t, Mixed(m.Hostile())) })
		t.Run("rails", func(t *testing.T) {
			cfg := OverFabric(t, m.Config, "fabric:tcp")
			cfg.Rails, cfg.RailPolicy = "3", "round-robin"
			trial(t, cfg)
		})
	})
}

func TestKernelRepeatedGSeesNewData(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			for _, word := range AllocPair[int32](t, pe, 1) {
				seen, at := kerneltest.Pinned[uint64](m.Machine, 2)
				wait := m.Start("poll_by_g", kerneltest.OneThread, pe.Context(), word, int32(0), at)
				kerneltest.AwaitWord(&seen[0])
				Check(word.P(0, 0, 1))
				wait()
				Expect(seen[1] == 1, "g kept an old value of the %v heap", word.Memory())
			}
		})
	})
}

func TestKernelWordsNeverTear(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		rounds := 48
		if cfg.Transport == "ipc" {
			rounds = 4000
		}
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			for _, words := range AllocPair[uint64](t, pe, 256) {
				torn, at := kerneltest.Pinned[uint32](m.Machine, 1)
				m.Start("flicker", gpu.Shape{Grid: 3, Block: 1024}, pe.Context(), kerneltest.Address(words, 1), int32(0), uint32(rounds), at)()
				Check(pe.Quiet(t.Context()))
				Expect(torn[0] == 0, "a word of the %v heap tore", words.Memory())
			}
		})
	})
}

// Only a GPU moves 4 GiB quickly enough to try such a length.
func TestKernelOffsetsBeyond32Bits(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		if testing.Short() {
			t.Skip("needs heaps of 9 GiB, and -short is set")
		}
		const far, n = 1<<32 + 4104, 70_000
		long := m.Device != nil && cfg.Transport == "ipc"
		heap := shmem.Device
		cfg.HeapSize = 9 << 30
		if m.Device == nil { // only a host heap is zeroed without touching its pages
			heap, cfg.HeapSize, cfg.HostHeapSize = shmem.Host, 1<<20, 9<<30
		}
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			a := Must(shmem.Alloc[byte](t.Context(), pe, 2*far+2*n, heap))
			at := func(offset int) uint64 { return kerneltest.Address(a, offset) }
			put := kernelStep{op: kernelPutSignal, seed: 1, dest: at(far), source: at(0), bytes: n, word: at(far - 8), value: 5}
			get := kernelStep{op: kernelGet, seed: 1, dest: at(far), source: at(far - 8 - n), bytes: n}
			program := []kernelStep{
				put.as(kernelFill), put, kernelWaitFor(put.word, 5), put.as(kernelCheck),
				get, {op: kernelCheck, dest: get.source, bytes: n, seed: 1},
				{op: kernelFetchAdd, word: put.word, value: 1, want: 5}, {op: kernelG, word: put.word, want: 6},
				{op: kernelIput, how: 4, bytes: 2, dest: at(n), source: put.word - 4, word: 1 << 31, value: 1}, {op: kernelQuiet},
				{op: kernelG, word: at(n + 1<<33), want: 6},
			}
			if long {
				program = append(program, kernelStep{op: kernelPut, dest: at(far + 1), source: at(0), bytes: far}, kernelStep{op: kernelQuiet},
					kernelStep{op: kernelCheck, dest: at(far + 1), bytes: n, seed: 1}, kernelStep{op: kernelG, word: at(2*far + 1 - 8), want: 6})
			}
			m.play(pe, m.widest(), program).verify()
		})
	})
}
