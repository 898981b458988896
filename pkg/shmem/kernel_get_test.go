package shmem

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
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

func kernelFarPattern(rank int, heap Memory) []byte {
	return kernelPattern(kernelFarBytes, int32(10+2*rank+int(heap)))
}

// add appends a call, whose source is an offset into memory of that kind. A contiguous call is one
// element. Gets read the start of the heaps, and each put has a later place to itself.
func (x *kernelExchange) add(s kernelStep, kind int, heap Memory) {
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
		got, room.dest = kernelPinned[byte](x.m, len(near))
		steps = append(steps, room.as(kernelDump))
		x.checks = append(x.checks, func() { expectEqual(what, got, near) })
	}
	x.programs[program] = append(x.programs[program], steps...)
}

// register makes n bytes of pinned or of device memory a registered buffer, until the PE closes.
func (m *kernelMachine) register(t *testing.T, pe *PE, n uint64, pinned bool) (address uint64) {
	var bytes []byte
	switch {
	case pinned:
		bytes, address = kernelPinned[byte](m, int(n))
	case m.standIn != nil:
		address = must(m.standIn.Alloc(n))
		t.Cleanup(func() { check(m.standIn.Free(address)) })
	default:
		address = m.global(n)
	}
	must(pe.register(bytes, ring.Heap{Base: address, Size: n}))
	return address
}

// kernelExchanges runs what build adds, in every form, from PE 0 of three.
func kernelExchanges(t *testing.T, build func(x *kernelExchange, random *rand.Rand)) {
	const pes = 3
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		trial := func(t *testing.T, cfg Config, form kernelForm) {
			x := &kernelExchange{m: m, form: form, used: [2]uint64{kernelRoom, kernelRoom}, programs: make([][]kernelStep, kernelPrograms)}
			for rank := range pes {
				x.heaps = append(x.heaps, [2][]byte{kernelFarPattern(rank, Host), kernelFarPattern(rank, Device)})
			}
			built := kernelMeeting(pes)
			m.run(t, pes, cfg, func(pe *PE) {
				const rooms = kernelPrograms * kernelRoom
				near, far := kernelPair[byte](t, pe, rooms), kernelPair[byte](t, pe, kernelFarBytes)
				for heap, a := range far {
					check(a.CopyIn(0, x.heaps[pe.Rank()][heap]))
				}
				check(pe.Barrier(t.Context()))
				if pe.Rank() == 0 {
					for heap := range far {
						x.near[heap], x.far[heap] = kernelAddress(near[heap], 0), kernelAddress(far[heap], 0)
					}
					x.near[kernelFromGlobal] = m.global(rooms)
					x.near[kernelInBuffer], x.near[kernelInPinnedBuffer] = m.register(t, pe, rooms, false), m.register(t, pe, rooms, true)
					build(x, rand.New(rand.NewPCG(2, uint64(form.scope))))
				}
				if built(); pe.Rank() == 0 {
					m.play(pe, form, x.programs...).verify()
					for _, check := range x.checks {
						check()
					}
				}
				check(pe.Barrier(t.Context()))
				for heap, a := range far {
					expectEqual(fmt.Sprintf("PE %d's %v heap", pe.Rank(), a.Memory()), contents(a), x.heaps[pe.Rank()][heap])
				}
			})
		}
		for _, form := range m.forms() {
			t.Run(form.name+"/reorder", func(t *testing.T) { trial(t, m.hostile(), form) })
			t.Run(form.name+"/ipc", func(t *testing.T) { trial(t, m.mapped(), form) })
			t.Run(form.name+"/pairs", func(t *testing.T) { trial(t, mixed(m.hostile()), form) })
		}
	})
}

func TestKernelGetsFromAnywhereToAnywhere(t *testing.T) {
	kernelExchanges(t, func(x *kernelExchange, random *rand.Rand) {
		get := func(kind int, heap Memory, n, from, to uint64) {
			x.add(kernelStep{op: kernelGet + random.Int32N(2), pe: random.Int32N(3), dest: from, source: to, bytes: n}, kind, heap)
		}
		for kind := range kernelNearKinds {
			// Either side of a word, a vector, a cell, a cell for each member, and the longest transfer.
			for _, n := range []uint64{0, 1, 7, 8, 16, 40, 200, 512, 513, 3072, 16385, 66000} {
				for _, heap := range []Memory{Host, Device} {
					get(kind, heap, n, random.Uint64N(16), random.Uint64N(16))
				}
			}
			get(kind, Device, 50_000, 48, 16)
		}
		for skew := range uint64(256) {
			get(random.IntN(kernelNearKinds), Memory(random.IntN(2)), []uint64{3, 21, 47, 136, 700}[random.IntN(5)], skew/16, skew%16)
		}
	})
}

func TestKernelPutsFromRegisteredBuffers(t *testing.T) {
	kernelExchanges(t, func(x *kernelExchange, random *rand.Rand) {
		for _, kind := range []int{kernelInBuffer, kernelInPinnedBuffer} {
			for _, n := range []uint64{120, 121, 2049, 8193, 66000} {
				for i := range 4 {
					s := kernelStep{op: kernelPut + int32(i%2), pe: random.Int32N(3), dest: random.Uint64N(16), source: random.Uint64N(16), bytes: n}
					x.add(s, kind, Memory(i/2))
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
						x.add(s, random.IntN(kernelNearKinds), Memory(i/2%2))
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
		cfg, network := overReorder(m.cfg, kernelNarrow)
		cfg.rig.ringSlots = ring.MinSlots
		ready := kernelMeeting(2)
		m.run(t, 2, cfg, func(pe *PE) {
			a, word := must(Alloc[byte](t.Context(), pe, 2*n, Host)), must(Alloc[uint64](t.Context(), pe, 1, Host))
			check(a.CopyIn(n, kernelPattern(n, 2)))
			if ready(); pe.Rank() == 1 {
				must(WaitUntil(t.Context(), word, 0, Equal, 1))
				expectEqual("the put before its signal", a.Local()[:n], kernelPattern(n, 1))
			} else {
				put := kernelStep{op: kernelPutSignalNBI, pe: 1, seed: 1, dest: kernelAddress(a, 0), source: m.register(t, pe, n, false), bytes: n, word: kernelAddress(word, 0), value: 1}
				get := kernelStep{op: kernelGetNBI, pe: 1, dest: kernelAddress(a, n), source: m.register(t, pe, n, true), bytes: n}
				network.Hold(1)
				m.play(pe, m.widest(), []kernelStep{put.as(kernelFill), put, get}).verify()
				network.Resume(1)
				m.play(pe, m.widest(), []kernelStep{{op: kernelQuiet}, {op: kernelCheck, dest: get.source, bytes: n, seed: 2}}).verify()
			}
			check(pe.Barrier(t.Context()))
		})
	})
}

// Every round brings new bytes to the same place, which the thread has just read.
func TestKernelQuietOfEachThreadCoversItsGets(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const room, rounds = 5000, 6
		trial := func(t *testing.T, cfg Config) {
			threads := m.pick(8, 256)
			m.run(t, 3, cfg, func(pe *PE) {
				sources, dests := kernelPair[byte](t, pe, room*rounds), kernelPair[byte](t, pe, room*threads)
				for i := range 2 * rounds {
					check(sources[i%2].CopyIn(i/2*room, kernelPattern(room, int32(i+20*pe.Rank()))))
				}
				if check(pe.Barrier(t.Context())); pe.Rank() == 0 {
					programs := make([][]kernelStep, threads)
					for p := range programs {
						for round := range rounds {
							rank, heap := (p+round)%3, (p/2+round)%2
							s := kernelStep{
								op: kernelGetNBI, pe: int32(rank), bytes: []uint64{room, 8, 200}[(p/4+round)%3],
								dest: kernelAddress(sources[heap], room*round), source: kernelAddress(dests[p%2], room*p),
							}
							here := kernelStep{op: kernelCheck, dest: s.source, bytes: s.bytes, seed: int32(2*round + heap + 20*rank)}
							programs[p] = append(programs[p], s, s.as(kernelQuiet), here)
						}
					}
					m.play(pe, m.threads(), programs...).verify()
				}
				check(pe.Barrier(t.Context()))
			})
		}
		t.Run("reorder", func(t *testing.T) { trial(t, m.hostile()) })
		t.Run("pairs", func(t *testing.T) { trial(t, mixed(m.hostile())) })
		t.Run("rails", func(t *testing.T) {
			cfg := overFabric(t, m.cfg, "fabric:tcp")
			cfg.Rails, cfg.RailPolicy = "3", "round-robin"
			trial(t, cfg)
		})
	})
}

func TestKernelRepeatedGSeesNewData(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.run(t, 1, cfg, func(pe *PE) {
			for _, word := range kernelPair[int32](t, pe, 1) {
				seen, at := kernelPinned[uint64](m, 2)
				wait := m.start("poll_by_g", kernelAlone, pe.Context(), word, int32(0), at)
				kernelUntil(&seen[0])
				check(word.P(0, 0, 1))
				wait()
				expect(seen[1] == 1, "g kept an old value of the %v heap", word.Memory())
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
		m.run(t, 1, cfg, func(pe *PE) {
			for _, words := range kernelPair[uint64](t, pe, 256) {
				torn, at := kernelPinned[uint32](m, 1)
				m.start("flicker", gpu.Shape{Grid: 3, Block: 1024}, pe.Context(), kernelAddress(words, 1), int32(0), uint32(rounds), at)()
				check(pe.Quiet(t.Context()))
				expect(torn[0] == 0, "a word of the %v heap tore", words.Memory())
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
		long := m.device != nil && cfg.Transport == "ipc"
		heap := Device
		if cfg.HeapSize = 9 << 30; m.device == nil { // only a host heap is zeroed without touching its pages
			heap, cfg.HeapSize, cfg.HostHeapSize = Host, 1<<20, 9<<30
		}
		m.run(t, 1, cfg, func(pe *PE) {
			a := must(Alloc[byte](t.Context(), pe, 2*far+2*n, heap))
			at := func(offset int) uint64 { return kernelAddress(a, offset) }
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
