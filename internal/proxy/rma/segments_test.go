package rma

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

func TestAWriteGathersOnlyWithinItsSegments(t *testing.T) {
	const n, second = 300, heapSize // where the second segment starts
	for name, c := range map[string]struct {
		puts   [][2]uint64 // to and from
		writes int
	}{
		"within the first":        {[][2]uint64{{0, 1024}, {512, 0}}, 1},
		"within the second":       {[][2]uint64{{second + 512, second}, {second, second + 1024}}, 1},
		"to both":                 {[][2]uint64{{second, 0}, {0, 512}}, 2},
		"from both":               {[][2]uint64{{0, 0}, {512, second}}, 2},
		"adjacent at a boundary":  {[][2]uint64{{second - n, second - n}, {second, second}}, 2},
		"across both boundaries":  {[][2]uint64{{second - 100, second - 200}}, 3},
		"the later put runs over": {[][2]uint64{{0, 0}, {second - 100, 512}}, 3},
	} {
		world, pes := newPair(t, time.Microsecond)
		grow(t, pes, second, 2048)
		for i := range pes[0].heap {
			pes[0].heap[i] = byte(1 + i%251)
		}
		p, want := pes[0].Peer(1), make([]byte, heapEnd)
		for _, ends := range c.puts {
			put := Put{To: ends[0], Length: n, From: InHeap(ends[1])}
			put.Plan(p)
			put.Admit(p, nil)
			copy(want[ends[0]:][:n], pes[0].heap[ends[1]:])
		}
		writes := p.queues[writeQueue].length()
		world.Run(time.Second, pes[0].Idle)
		if writes != c.writes || p.Err() != nil || !bytes.Equal(pes[1].heap, want) {
			t.Errorf("%s: %d writes, want %d; error %v; the bytes are right: %v", name, writes, c.writes, p.Err(), bytes.Equal(pes[1].heap, want))
		}
	}
}

func TestStagedPagesShareAFragmentAcrossSegments(t *testing.T) {
	_, pes := newPair(t, 0)
	grow(t, pes, heapSize, 2048)
	p := pes[0].Peer(1)
	for _, offset := range []uint64{0, heapSize} {
		put := Put{To: ring.DeviceBit + offset, Length: 256, From: Ref{DeviceHeap, heapSize - offset}}
		put.Plan(p)
		put.Admit(p, nil)
	}
	if n := p.queues[deviceQueue].length(); n != 1 {
		t.Errorf("%d fragments", n)
	}
}

func TestASegmentIsInRangeOnlyWhileItIsConnected(t *testing.T) {
	const host, beyondLimit = int(hostHeap), 64
	steps := []func(s *Segments) error{
		func(s *Segments) error { s.Add(host, heapSize, reserveAt-heapSize, nil); return nil },
		func(s *Segments) error { return s.Connect(host, make([][]byte, 2)) },
		func(s *Segments) error { _, err := s.Drop(host); return err },
	}
	for last, connected := range []bool{false, true, false} {
		_, pes := newPair(t, 0)
		pe := pes[0]
		pe.Heaps().Layout[host].Limit -= beyondLimit
		for _, step := range steps[:last+1] {
			check(t, step(&pe.Segments))
		}
		pe.inject(message(wire.Host, 0, func(p *wire.Packer) { p.Data(heapSize-1, []byte{1, 2}) }))
		got := []bool{pe.Heaps().Holds(heapSize-1, 2), pe.Peer(1).Err() == nil, pe.heap[heapSize] == 2}
		if slices.Contains(got, !connected) || pe.Heaps().Holds(reserveAt-beyondLimit, 1) {
			t.Errorf("after step %d: a kernel's, a peer's and the store: %v; want %v, and nothing past the limit", last, got, connected)
		}
	}
}

func TestASegmentMustContinueItsHeap(t *testing.T) {
	_, pes := newPair(t, 0)
	for _, c := range [][2]uint64{{0, 8}, {heapSize + 8, 8}, {heapSize, 0}, {heapSize, reserveAt - heapSize + 1}} {
		if err := pes[0].Segments.CheckNext(int(hostHeap), c[0], c[1]); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("%d bytes at %d: got %v", c[1], c[0], err)
		}
	}
}
