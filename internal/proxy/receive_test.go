package proxy

import (
	"bytes"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/wire"
)

const testHeap, guard = 256, 64

// target is PE 0 of two, with only what it takes to receive. Guard bytes surround its heap.
func target() (e *Engine, memory []byte) {
	memory = make([]byte, guard+testHeap+guard)
	e = &Engine{
		cfg:       Config{Size: 2, Logger: slog.New(slog.DiscardHandler), HostHeap: device.Mapping{Bytes: memory[guard:][:testHeap]}},
		clock:     idle.SystemClock{},
		sizes:     Sizes{Slot: slotSize, Pack: packLimit},
		heapSize:  [2]uint64{testHeap},
		peers:     make([]*peer, 2),
		limits:    limits{message: 512, window: 1024},
		reachable: make([]atomic.Pointer[ipc.Peer], 2),
	}
	e.makeAreas()
	return e, memory
}

// message is one from PE 1, at that distance into its host stream.
func message(distance uint32, pack func(p *wire.Packer)) []byte {
	b := make([]byte, 32<<10)
	h := wire.Header{Source: 1, Position: firstPosition + distance, Acks: [wire.Channels]uint32{firstPosition, firstPosition, firstPosition, firstPosition}}
	h.Put(b)
	var p wire.Packer
	p.Reset(b[wire.HeaderSize:])
	pack(&p)
	return b[:wire.HeaderSize+p.Len()]
}

// scatterOnes packs a word of ones for each offset.
func scatterOnes(p *wire.Packer, offsets ...uint64) {
	for _, offset := range offsets {
		p.HostData(offset, bytes.Repeat([]byte{0xff}, 8))
	}
}

func TestTargetChecksRangesAgain(t *testing.T) {
	for name, m := range map[string][]byte{
		"one byte past the end": message(0, func(p *wire.Packer) { p.Data(testHeap-2, []byte{1, 2, 3}) }),
		"a word past the end":   message(0, func(p *wire.Packer) { p.Value(testHeap, 1, 8) }),
		"a scattered one too":   message(0, func(p *wire.Packer) { p.Value(0, 0, 8); scatterOnes(p, 24, testHeap) }),
		"a misaligned signal":   message(0, func(p *wire.Packer) { p.Record(wire.Add, 4, 1) }),
		"a get past the end":    message(0, func(p *wire.Packer) { p.Record(wire.Get, testHeap-2, 3) }),
		"a misaligned atomic":   message(0, func(p *wire.Packer) { p.Atomic(4, amo.Op{Kind: amo.Swap | amo.Wide, Operand: 1}, true) }),
		"an unknown atomic":     message(0, func(p *wire.Packer) { p.Atomic(0, amo.Op{Kind: 7, Operand: 1}, false) }),
		"beyond the window":     message(1024, func(p *wire.Packer) { p.Value(0, 1, 8) }),
	} {
		e, memory := target()
		e.receive(m, 0)
		var peer *errs.PeerError
		if err := e.failures.sticky; !errors.As(err, &peer) || peer.Rank != 1 || !bytes.Equal(memory, make([]byte, len(memory))) {
			t.Errorf("%s: error %v, memory %x", name, err, memory)
		}
	}
}

func TestWorkersTakeOnlySoundPuts(t *testing.T) {
	for name, c := range map[string]struct {
		last        func(p *wire.Packer)
		taken, lost bool
	}{
		"bytes":               {func(p *wire.Packer) { p.Data(3, []byte{1, 2}) }, true, false},
		"a fence":             {func(p *wire.Packer) { p.Record(wire.Fence, 0) }, false, false},
		"a signal":            {func(p *wire.Packer) { p.Record(wire.Add, 0, 1) }, false, false},
		"a word past the end": {func(p *wire.Packer) { p.Value(0, 0, 8); scatterOnes(p, testHeap) }, false, true},
		"part of an entry":    {func(p *wire.Packer) { p.Record(wire.Scatter, 0, 0, 0) }, false, true},
	} {
		e, memory := target()
		e.limits, e.pace.spare = limits{message: 32 << 10, window: 1 << 20, receives: 32}, maxScatterers
		e.startOffload(1)
		var taken bool
		for i, distance := 0, uint32(0); i < 8; i++ { // enough for a second worker
			m := message(distance, func(p *wire.Packer) {
				for word := range uint64(1200) {
					scatterOnes(p, 8*(3*uint64(i)+3-word%3))
				}
				if i == 7 {
					c.last(p)
				}
			})
			taken, distance = e.receive(m, 0), distance+uint32(len(m)-wire.HeaderSize)
		}
		e.awaitOffloads(0)
		for _, w := range e.offload.workers {
			w.Stop()
		}
		if taken != c.taken || (e.failures.sticky != nil) != c.lost {
			t.Errorf("%s: a worker took it: %v; error %v", name, taken, e.failures.sticky)
		}
		if want := append(bytes.Repeat([]byte{0xff}, 8*24), make([]byte, testHeap-8*25+guard)...); !bytes.HasSuffix(memory, want) {
			t.Errorf("%s: memory %x", name, memory)
		}
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(message(16, func(p *wire.Packer) { p.Record(wire.Add, 8, 1) }), message(0, func(p *wire.Packer) { p.Value(3, 1, 5) }))
	f.Add(message(0, func(p *wire.Packer) { p.Record(wire.Vote, 0, make([]uint64, 11)...) }), []byte{})
	f.Add(message(0, func(p *wire.Packer) { scatterOnes(p, 40, 8, 24) }), []byte{})
	answer := message(0, func(p *wire.Packer) {
		p.Answer(wire.Host, []byte{1})
		p.Record(wire.Lent, 1)
		p.Record(wire.Lend, 0, 0, 8)
	})
	answer[10] = byte(wire.Answers)
	f.Add(message(0, func(p *wire.Packer) { p.Record(wire.Get, 1, 9); p.Atomic(8, amo.Op{Kind: amo.Xor}, true) }), answer)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		e, memory := target()
		for _, m := range [][]byte{first, second} {
			e.receive(m[:min(len(m), e.limits.message)], 0)
		}
		if zeros := make([]byte, guard); !bytes.HasPrefix(memory, zeros) || !bytes.HasSuffix(memory, zeros) {
			t.Fatalf("bytes outside the heap were written: %x", memory)
		}
	})
}
