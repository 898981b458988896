package cmdq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

func atomicSlots(address, operand uint64, kind amo.Kind, request uint64) []ring.Slot {
	return []ring.Slot{more(slot(ring.OpAtomic, address, operand)), slot(ring.OpRequest, uint64(kind), request)}
}

func TestARunOfAtomicsEndsAtOneThatDiffers(t *testing.T) {
	const wide = amo.Add | amo.Wide
	// Each is over several messages.
	runs := [][]ring.Slot{
		slices.Repeat(atomicSlots(8, 1, wide, 0), 100),
		slices.Repeat([]ring.Slot{slot(ring.OpAdd8, 8, 1)}, 100),
	}
	for name, c := range map[string]struct {
		odd     []ring.Slot
		want    uint64
		refused bool
	}{
		"another kind":     {atomicSlots(8, 1<<40, amo.Or|amo.Wide, 0), 1<<40 + 200, false},
		"another width":    {atomicSlots(12, 1, amo.Add, 0), 1<<32 + 200, false},
		"a response":       {atomicSlots(8, 1, wide, request(0)), 201, false},
		"not aligned":      {atomicSlots(12, 1, wide, 0), 200, true},
		"past the extent":  {atomicSlots(usable, 1, wide, 0), 200, true},
		"another PE":       {atomicSlots(1<<40|8, 1, wide, 0), 200, true},
		"another heap":     {atomicSlots(ring.DeviceBit|8, 1, wide, 0), 200, true},
		"a narrow add":     {[]ring.Slot{slot(ring.OpAdd4, 12, 1<<32|1)}, 1<<32 + 200, false},
		"a misaligned add": {[]ring.Slot{slot(ring.OpAdd8, 12, 1)}, 200, true},
		"an add too far":   {[]ring.Slot{slot(ring.OpAdd8, usable, 1)}, 200, true},
		"two pushes":       {[]ring.Slot{slot(ring.OpAtomic, 8, 1), slot(ring.OpRequest, uint64(wide), 0)}, 200, true},
	} {
		for _, run := range runs {
			r := newRig(t, slices.Concat(run, c.odd, run)...)
			r.run()
			got, refused := binary.LittleEndian.Uint64(r.heap[8:]), errors.Is(r.errors.Sticky(), errs.ErrOutOfRange)
			if got != c.want || refused != c.refused {
				t.Errorf("%s: the word holds %#x, want %#x; the error is %v", name, got, c.want, r.errors.Sticky())
			}
			if name == "a response" && (len(r.stamps) != 1 || r.words[0][0] != 100) {
				t.Errorf("the stamps are %v, and the old value is %d", r.stamps, r.words[0][0])
			}
		}
	}
}

func TestARunOfRequestsAnswersEachCellsLatestLease(t *testing.T) {
	lease := func(cell, number, length uint64) uint64 { return request(length) | cell<<20 | number<<32 }
	r := newRig(t, slot(8, 0, 0x0807060504030201), slot(ring.OpQuiet, 0, 0))
	r.run()
	r.slots = append(r.slots, slices.Concat(
		[]ring.Slot{slot(ring.OpFetch, 0, lease(1, 1, 8)), slot(ring.OpFetchWord, 0, lease(2, 1, 8))}, // both are given up
		[]ring.Slot{slot(ring.OpFetchWord, 1, lease(1, 3, 2)), slot(ring.OpFetchWord, 5, lease(2, 3, 1))},
		atomicSlots(4, 1, amo.Add, lease(3, 1, 0)),
		[]ring.Slot{more(slot(ring.OpAtomic, 0, 9)), more(slot(ring.OpComparand, 0, 0x04030201)), slot(ring.OpRequest, uint64(amo.CompareSwap), lease(4, 1, 0))},
		[]ring.Slot{slot(ring.OpFetchWord, usable-4, lease(5, 1, 8))},
	)...)
	r.run()
	got := slices.Concat(r.words[1][:2], r.words[2][:1], r.words[3][:], r.words[4][:4], r.heap[:5], r.cell[:1])
	if want := []byte{2, 3, 6, 5, 6, 7, 8, 0, 0, 0, 0, 1, 2, 3, 4, 9, 0, 0, 0, 6, 0}; !bytes.Equal(got, want) {
		t.Errorf("the responses, the heap and the cell are %v, want %v", got, want)
	}
	if want := []ring.Status{ring.OutOfRange, ring.OK, ring.OK, ring.OK, ring.OK}; !slices.Equal(r.stamps, want) {
		t.Errorf("the stamps are %v, want %v", r.stamps, want)
	}
}

func TestAGetThatFoundNoRoomDoesNotSpoilTheNextPut(t *testing.T) {
	const gets, length = 1000, 16
	r := newRig(t)
	for i := range uint64(gets) {
		r.slots = append(r.slots, slot(ring.OpFetchWord, 0, request(8)|i<<20))
	}
	r.slots = append(r.slots, slot(ring.OpStaged, 64, length<<4))
	r.run()
	if want := r.Staged(r.slots[gets], gets); !bytes.Equal(r.heap[64:][:length], want) || len(r.stamps) != gets {
		t.Errorf("after %d responses of %d the heap holds %x, want %x", len(r.stamps), gets, r.heap[64:][:length], want)
	}
}

func TestStagedPutsOutlastTheBuffers(t *testing.T) {
	const puts, length = 50, 100
	r, want := newRig(t), make([]byte, heapSize)
	for i := range uint64(puts) {
		r.slots = append(r.slots, more(slot(ring.OpStaged, 17*i, length<<4)), slot(ring.OpNothing, 0, 0))
		copy(want[17*i:], bytes.Repeat([]byte{byte(2 * i)}, length))
	}
	r.run()
	if !bytes.Equal(r.heap, want) || r.errors.Sticky() != nil {
		t.Errorf("the error is %v, and the heap holds %x", r.errors.Sticky(), r.heap[:usable])
	}
}

// A staged put's signal follows only what is packed in its channel.
func TestEveryStagedPutIsPacked(t *testing.T) {
	if rma.DefaultSizes.Packed < ring.MaxStaged {
		t.Errorf("puts of up to %d bytes are packed, and of up to %d staged", rma.DefaultSizes.Packed, ring.MaxStaged)
	}
}

// BenchmarkCommands times a command's decoding, packing, check, effect on a host heap, and response.
func BenchmarkCommands(b *testing.B) {
	const count = ring.ResponseCells
	for name, command := range map[string]func(address, request uint64) []ring.Slot{
		"add":       func(address, _ uint64) []ring.Slot { return []ring.Slot{slot(ring.OpAdd8, address, 1)} },
		"fetch-add": func(address, request uint64) []ring.Slot { return atomicSlots(address, 1, amo.Add|amo.Wide, request) },
		"g": func(address, request uint64) []ring.Slot {
			return []ring.Slot{slot(ring.OpFetchWord, address, request|8)}
		},
	} {
		b.Run(name, func(b *testing.B) {
			r := newRigOf(b, rma.DefaultSizes, nil)
			for i := range uint64(count) {
				r.slots = append(r.slots, command(i*40%usable, request(0)|i<<20)...)
			}
			for b.Loop() {
				r.tail, r.stamps = 0, r.stamps[:0]
				r.run()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/command")
		})
	}
}
