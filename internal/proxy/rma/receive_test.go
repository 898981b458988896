package rma

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// scatterOnes packs a word of ones for each offset.
func scatterOnes(p *wire.Packer, offsets ...uint64) {
	for _, offset := range offsets {
		p.HostData(offset, bytes.Repeat([]byte{0xff}, 8))
	}
}

func TestABadMessageLosesItsSenderAndChangesNothing(t *testing.T) {
	host := func(pack func(p *wire.Packer)) []byte { return message(wire.Host, 0, pack) }
	for name, m := range map[string][]byte{
		"one byte past the end":    host(func(p *wire.Packer) { p.Data(heapSize-2, []byte{1, 2, 3}) }),
		"a word past the end":      host(func(p *wire.Packer) { p.Value(heapSize, 1, 8) }),
		"a scattered one too":      host(func(p *wire.Packer) { p.Value(0, 1, 8); scatterOnes(p, 24, heapSize) }),
		"part of an entry":         host(func(p *wire.Packer) { p.Record(wire.Scatter, 0, 0, 0) }),
		"a misaligned signal":      host(func(p *wire.Packer) { p.Record(wire.Add, 4, 1) }),
		"a get past the end":       host(func(p *wire.Packer) { p.Record(wire.Get, heapSize-2, 3) }),
		"a misaligned atomic":      host(func(p *wire.Packer) { p.Atomic(4, amo.Op{Kind: amo.Swap | amo.Wide, Operand: 1}, true) }),
		"an unknown atomic":        host(func(p *wire.Packer) { p.Atomic(0, amo.Op{Kind: amo.Xor | amo.Half, Operand: 1}, false) }),
		"beyond the window":        message(wire.Host, testSizes.Window, func(p *wire.Packer) { p.Value(0, 1, 8) }),
		"an unasked response":      message(wire.Responses, 0, func(p *wire.Packer) { p.Response(wire.Host, []byte{1}) }),
		"more than a buffer holds": message(wire.Device, 0, func(p *wire.Packer) { p.Record(wire.RendezvousPut, 0, 0, 0, 2048) }),
	} {
		_, pes := newPair(t, 0)
		pe := pes[0]
		pe.inject(m)
		peer, ok := errors.AsType[*errs.PeerError](pe.Peer(1).Err())
		if !ok || peer.Rank != 1 || !bytes.Equal(pe.memory, make([]byte, len(pe.memory))) {
			t.Errorf("%s: error %v, or memory has changed", name, pe.Peer(1).Err())
		}
	}
}

func TestMessagesAreAppliedInTheOrderSent(t *testing.T) {
	_, pes := newPair(t, 0)
	pe := pes[0]
	pe.inject(message(wire.Host, 16, func(p *wire.Packer) { p.Record(wire.Set, 8, 2) }))
	early := pe.heap[8]
	pe.inject(message(wire.Host, 0, func(p *wire.Packer) { p.Record(wire.Set, 8, 1) }))
	if early != 0 || pe.heap[8] != 2 {
		t.Errorf("the word was %d after the second message, and %d after both", early, pe.heap[8])
	}
}

func FuzzReceive(f *testing.F) {
	host := func(pack func(p *wire.Packer)) []byte { return message(wire.Host, 0, pack) }
	f.Add(message(wire.Host, 16, func(p *wire.Packer) { p.Record(wire.Add, 8, 1) }), host(func(p *wire.Packer) { p.Value(3, 1, 5) }))
	f.Add(host(func(p *wire.Packer) { p.Record(wire.Sync, 0, make([]uint64, 11)...) }), host(func(p *wire.Packer) { scatterOnes(p, 40, 8, 24) }))
	f.Add(host(func(p *wire.Packer) { p.Record(wire.Get, 1, 9); p.Atomic(8, amo.Op{Kind: amo.Xor}, true) }),
		message(wire.Responses, 0, func(p *wire.Packer) { p.Record(wire.RendezvousGet, 0, 0, 8); p.Record(wire.RendezvousDone, 1) }))
	f.Add(message(wire.Device, 0, func(p *wire.Packer) {
		p.Record(wire.Parts, 0, wire.Part(64, 8))
		p.Record(wire.RendezvousPut, 0, 0, 0, 8)
	}), []byte{})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		_, pes := newPair(t, time.Microsecond)
		pe := pes[0]
		for _, m := range [][]byte{first, second} {
			pe.inject(m)
			pe.Flush()
		}
		if zeros := make([]byte, guard); !bytes.HasPrefix(pe.memory, zeros) || !bytes.HasSuffix(pe.memory, zeros) {
			t.Fatalf("bytes outside the heap were written: %x", pe.memory)
		}
		if hole := pe.heap[heapSize:reserveAt]; !bytes.Equal(hole, make([]byte, len(hole))) {
			t.Fatalf("bytes past the extent were written: %x", hole)
		}
	})
}
