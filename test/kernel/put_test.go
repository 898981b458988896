package kernel_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestKernelShift(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		EachTransport(t, m.Config, func(t *testing.T, cfg Config) {
			m.Run(t, 3, cfg, func(pe *shmem.PE) {
				for _, box := range AllocPair[int32](t, pe, 1) {
					Check(box.CopyIn(0, []int32{-1}))
					Check(pe.Barrier(t.Context()))
					m.Start("shift", kerneltest.OneThread, pe.Context(), box)()
					Check(pe.Barrier(t.Context()))
					ExpectEqual(box.Memory().String(), Contents(box), []int32{int32(pe.Rank()+2) % 3})
				}
			})
		})
	})
}

func TestKernelSendsEveryType(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		const size = 4096
		background := bytes.Repeat([]byte{0x55}, size)
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			for _, a := range AllocPair[byte](t, pe, size) {
				model, modelAt := kerneltest.Pinned[byte](m.Machine, size)
				report, reportAt := kerneltest.Pinned[uint64](m.Machine, 2)
				copy(model, background)
				Check(a.CopyIn(0, background))
				Check(pe.Barrier(t.Context()))
				m.Start("every_type", kerneltest.OneThread, pe.Context(), a, modelAt, int32(1-pe.Rank()), reportAt)()
				Check(pe.Barrier(t.Context()))
				Expect(report[0] == 0 && report[1] > 500 && report[1] < size, "status %d after %d bytes", report[0], report[1])
				ExpectEqual(a.Memory().String(), Contents(a), model)
			}
			if a := Must(shmem.Alloc[byte](t.Context(), pe, 64, shmem.Host)); m.Device == nil && pe.Rank() == 0 {
				right, at := kerneltest.Pinned[uint64](m.Machine, 1)
				m.Start("long_doubles", kerneltest.OneThread, pe.Context(), a, at)()
				Expect(right[0] == 1, "a long double was changed")
			}
		})
	})
}

// The sources of a put.
const (
	kernelFromHost = iota
	kernelFromDevice
	kernelFromGlobal
	kernelFromStack
	kernelFromShared
	kernelSourceKinds
)

// kernelCase is one put, with places of its own. It goes to the PE that is hop ranks on.
type kernelCase struct {
	op          int32
	source, hop int
	heap, words shmem.Memory
	from, to, n uint64
	add         bool
}

// kernelCases returns puts of every kind, size class and alignment, and the memory that they span.
func kernelCases(seed uint64, form kernelForm) (cases []kernelCase, sources, dests uint64) {
	random := rand.New(rand.NewPCG(seed, uint64(form.scope)))
	var ends [2]uint64
	add := func(op int32, source int, heap shmem.Memory, n, from, to uint64) {
		switch {
		case source == kernelFromStack && from+n > kernelStackBytes:
			return
		case source == kernelFromShared && from+n > kernelSharedBytes/uint64(form.programs)&^7:
			return
		case source <= kernelFromGlobal:
			from += sources
			sources = (from + n + 7) &^ 7
		}
		to += ends[heap]
		ends[heap] = (to + n + 8) &^ 7 // at least one byte lies between two puts
		cases = append(cases, kernelCase{op, source, random.IntN(2), heap, shmem.Memory(random.IntN(2)), from, to, n, random.IntN(2) == 0})
	}
	// Either side of a command, a push, each scope's limits for values and staging, packing, and the longest transfer.
	sizes := []uint64{0, 1, 2, 7, 8, 9, 16, 112, 113, 120, 121, 512, 513, 896, 897, 2048, 2049, 4097, 8192, 8193, 16384, 16385, 66000}
	for source := range kernelSourceKinds {
		for _, heap := range []shmem.Memory{shmem.Host, shmem.Device} {
			for op := int32(kernelPut); op <= kernelPutSignalNBI; op++ {
				for _, n := range sizes {
					add(op, source, heap, n, random.Uint64N(16), random.Uint64N(16))
				}
			}
			for skew := range uint64(64) {
				add(kernelPut, source, heap, []uint64{3, 8, 21, 136}[random.IntN(4)], skew/8, skew%8)
			}
		}
	}
	random.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	return cases, sources, max(ends[0], ends[1])
}

// kernelTrial is the cases on one PE of two.
type kernelTrial struct {
	pe             *shmem.PE
	cases          []kernelCase
	global         uint64
	sources, dests [2]*shmem.Array[byte]
	words          [2]*shmem.Array[uint64]
}

const (
	kernelBackground = 0x55
	kernelFirstWord  = 1 << 40
)

func kernelNewTrial(t *testing.T, m *kernelMachine, pe *shmem.PE, form kernelForm) *kernelTrial {
	cases, sources, dests := kernelCases(m.Seed, form)
	if m.fewCases {
		cases = cases[:len(cases)/16]
	}
	k := &kernelTrial{
		pe, cases, m.Global(sources),
		AllocPair[byte](t, pe, int(sources)), AllocPair[byte](t, pe, int(dests)), AllocPair[uint64](t, pe, len(cases)),
	}
	data, words := k.before()
	for heap := range k.dests {
		Check(k.dests[heap].CopyIn(0, data))
		Check(k.words[heap].CopyIn(0, words))
	}
	Check(pe.Barrier(t.Context()))
	return k
}

func (k *kernelTrial) before() (data []byte, words []uint64) {
	for range k.cases {
		words = append(words, kernelFirstWord)
	}
	return bytes.Repeat([]byte{kernelBackground}, k.dests[0].Len()), words
}

// steps fills a case's source and puts it. It spoils the source as soon as the rules allow, except
// where a quiet would only slow the test.
func (k *kernelTrial) steps(i int, context int32) []kernelStep {
	c := k.cases[i]
	s := kernelStep{
		op: c.op, context: context, pe: int32(k.pe.Rank()+c.hop) % 2, seed: int32(2*i + k.pe.Rank()),
		dest: kerneltest.Address(k.dests[c.heap], int(c.to)), source: c.from, bytes: c.n,
		word: kerneltest.Address(k.words[c.words], i), value: uint64(i + 1),
	}
	if c.add {
		s.how = kernelAdd
	}
	switch c.source {
	case kernelFromGlobal:
		s.source += k.global
	case kernelFromStack:
		s.space = kernelStack
	case kernelFromShared:
		s.space = kernelShared
	default:
		s.source += kerneltest.Address(k.sources[c.source], 0)
	}
	switch {
	case c.op == kernelPut || c.op == kernelPutSignal:
		return []kernelStep{s.as(kernelFill), s, s.as(kernelSpoil)}
	case s.space != 0 || i%8 == 0:
		return []kernelStep{s.as(kernelFill), s, s.as(kernelQuiet), s.as(kernelSpoil)}
	}
	return []kernelStep{s.as(kernelFill), s}
}

// verify compares all of the destinations, the gaps between them included.
func (k *kernelTrial) verify() {
	for _, heap := range []shmem.Memory{shmem.Host, shmem.Device} {
		data, words := k.before()
		got := Contents(k.dests[heap])
		for i, c := range k.cases {
			if c.heap == heap {
				want := kernelPattern(c.n, int32(2*i+(k.pe.Rank()+c.hop)%2))
				ExpectEqual(fmt.Sprintf("%s %+v", kernelOpNames[c.op], c), got[c.to:][:c.n], want)
				copy(data[c.to:], want)
			}
			if c.words == heap && c.op >= kernelPutSignal {
				words[i] = uint64(i + 1)
				if c.add {
					words[i] += kernelFirstWord
				}
			}
		}
		ExpectEqual(fmt.Sprintf("bytes between the puts to the %v heap", heap), got, data)
		ExpectEqual(fmt.Sprintf("signals in the %v heap", heap), Contents(k.words[heap]), words)
	}
}

func TestKernelPutsFromAnywhereToAnywhere(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		trial := func(t *testing.T, cfg Config, form kernelForm) {
			m.Run(t, 2, cfg, func(pe *shmem.PE) {
				k := kernelNewTrial(t, m, pe, form)
				programs := make([][]kernelStep, max(2*form.programs, m.Pick(4, 12)))
				for i := range k.cases {
					programs[i%len(programs)] = append(programs[i%len(programs)], k.steps(i, 0)...)
				}
				m.play(pe, form, programs...).verify()
				Check(pe.Barrier(t.Context()))
				k.verify()
			})
		}
		for _, form := range m.forms() {
			t.Run(form.name+"/reorder", func(t *testing.T) { trial(t, m.Hostile(), form) })
			t.Run(form.name+"/ipc", func(t *testing.T) { trial(t, m.Mapped(), form) })
			t.Run(form.name+"/fabric:tcp", func(t *testing.T) { trial(t, OverFabric(t, m.Config, "fabric:tcp"), form) })
		}
	})
}

// One kernel acts for both PEs, through rings so small that its lanes wait for each other.
func TestKernelLanesUseDifferentContexts(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg, form, ready := m.Hostile(), m.threads(), NewBarrier(2)
		cfg.Hooks.RingSlots = ring.MinSlots
		m.fewCases = *kerneltest.OneAtATime // under a sanitizer, lanes that spin beside working ones take minutes
		var trials [2]*kernelTrial
		ended := make(chan struct{})
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			trials[pe.Rank()] = kernelNewTrial(t, m, pe, form)
			ready()
			if pe.Rank() == 0 {
				func() {
					defer close(ended)
					programs := make([][]kernelStep, m.Pick(6, 128))
					for i := range trials[0].cases {
						for side := range 2 {
							// Neighbours make the same call at the same time, and swap contexts now and then.
							p, rank := (2*i+side)%len(programs), (i/7+side)%2
							programs[p] = append(programs[p], trials[rank].steps(i, int32(rank))...)
						}
					}
					m.playWith([2]gpu.Arg{pe.Context(), trials[1].pe.Context()}, form, programs...).verify()
				}()
			}
			Await(ended)
			Check(pe.Barrier(t.Context()))
			trials[pe.Rank()].verify()
		})
	})
}

// kernelNarrow is a network on which a held peer soon backs up into the ring.
func kernelNarrow(t testing.TB) reorder.Options {
	return reorder.Options{Seed: testenv.Seed(t) + 1, MaxDelay: 50 * time.Microsecond, MaxSend: 1024}
}

// Every ring starts just under the wrap of its tickets.
func TestKernelFloodsTheSmallestRing(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		flood := func(t *testing.T, cfg Config, cells, counts shmem.Memory, items int, meanwhile func()) {
			cfg.Hooks.RingSlots = ring.MinSlots
			ready := NewBarrier(2)
			m.Run(t, 2, cfg, func(pe *shmem.PE) {
				a, sums := Must(shmem.Alloc[uint64](t.Context(), pe, 4*items, cells)), Must(shmem.Alloc[uint64](t.Context(), pe, 2, counts))
				ready()
				if pe.Rank() == 0 {
					failed, at := kerneltest.Pinned[uint64](m.Machine, 1)
					// On a GPU each item has a thread, and each block ends in a partial warp.
					shape := gpu.Shape{Grid: m.Pick(12, items/1000+1), Block: 1000}
					meanwhile()
					m.Start("flood", shape, pe.Context(), a, sums, uint32(items), int32(1), at)()
					Expect(failed[0] == 0, "a call returned %d", failed[0])
				}
				Check(pe.Barrier(t.Context()))
				if pe.Rank() == 0 {
					return
				}
				want := make([]uint64, a.Len())
				for i := range want {
					if i%4 <= i/4%4 {
						want[i] = uint64(i + 1)
					}
				}
				ExpectEqual("counts", Contents(sums), []uint64{uint64(items), uint64(items) * uint64(items-1) / 2})
				ExpectEqual("cells", Contents(a), want)
			})
		}
		t.Run("host", func(t *testing.T) { flood(t, m.Hostile(), shmem.Host, shmem.Host, m.Pick(5_003, 140_003), func() {}) })
		t.Run("device", func(t *testing.T) { flood(t, m.Hostile(), shmem.Device, shmem.Device, m.Pick(301, 2_003), func() {}) })
		t.Run("ipc", func(t *testing.T) { flood(t, m.Mapped(), shmem.Device, shmem.Host, m.Pick(5_003, 140_003), func() {}) })
		t.Run("slow", func(t *testing.T) {
			cfg, network := OverReorder(m.Config, kernelNarrow(t))
			flood(t, cfg, shmem.Host, shmem.Host, 10_003, func() {
				network.Hold(1)
				time.AfterFunc(150*time.Millisecond, func() { network.Resume(1) })
			})
		})
	})
}

func TestKernelPushesCommandsItself(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shape, threads := gpu.Shape{Grid: 4, Block: 50}, m.Pick(4, 200)
		pushed := make(chan struct{})
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			a := AllocPair[byte](t, pe, 1024*threads) // at offset 0 of each heap
			if pe.Rank() == 0 {
				defer close(pushed)
				failed, at := kerneltest.Pinned[uint64](m.Machine, 1)
				m.Start("push_commands", shape, pe.Context(), a[shmem.Host], int32(1), at)()
				Expect(failed[0] == 0, "a call returned %d", failed[0])
				return
			}
			Await(pushed) // the kernel's own quiet has to do
			host, device := make([]byte, 1024*threads), make([]byte, 1024*threads)
			for at := 0; at < len(host); at += 1024 {
				host[at+9] = 4
				binary.NativeEndian.PutUint64(host[at+16:], 7)
				copy(device[at:], []byte{0xff, 1, 2, 3, 0xff, 0xff, 0xff, 0xff})
				for i := 512; i < 1024; i++ {
					device[at+i] = byte(at/1024 + i)
				}
			}
			ExpectEqual("host heap", Contents(a[shmem.Host]), host)
			ExpectEqual("device heap", Contents(a[shmem.Device]), device)
		})
	})
}
