package staging

import (
	"bytes"
	"context"
	"encoding/binary"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/device/standin"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/wire"
)

// bench is an inbound batcher on a stand-in GPU, run by hand.
type bench struct {
	*inbound
	gpu standin.GPU
}

func newBench(t *testing.T, size, arena uint64) *bench {
	b := &bench{inbound: &inbound{}}
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	var err error
	b.memory, err = device.NewMemory(&b.gpu, 0)
	check(err)
	t.Cleanup(func() { check(b.memory.Close()) })
	base, err := b.memory.Alloc(size)
	check(err)
	pinned, err := b.memory.Map(arena)
	check(err)
	queue, err := b.memory.NewQueue(idle.For(99))
	check(err)
	b.inbound = &inbound{memory: b.memory, queue: queue, base: base, size: size, arena: pinned.Bytes}
	return b
}

// apply runs records as one batch on a cleared heap, and returns the heap.
func (b *bench) apply(ctx context.Context, records []byte) ([]byte, error) {
	if err := b.memory.Zero(ctx, b.base, b.size); err != nil {
		return nil, err
	}
	b.gpu.Copies.Store(0)
	b.add(ctx, Job{Records: records})
	if err := b.finish(ctx); err != nil {
		return nil, err
	}
	heap := make([]byte, b.size)
	return heap, b.memory.CopyOut(ctx, heap, b.base)
}

func TestMergedRecordsMatchASerialModel(t *testing.T) {
	const size = 256
	b, ctx := newBench(t, size, 300), t.Context() // an arena that often runs out
	rapid.Check(t, func(t *rapid.T) {
		var p wire.Packer
		buf, want := make([]byte, 8192), make([]byte, size)
		p.Reset(buf)
		for range rapid.IntRange(0, 40).Draw(t, "records") {
			// Without a fence between them, overlapping puts may land in either order.
			data := rapid.SliceOfN(rapid.ByteMin(1), 1, 48).Draw(t, "data")
			at := rapid.IntRange(0, size-len(data)).Draw(t, "at")
			kind := rapid.SampledFrom([]wire.Kind{wire.Data, wire.Data, wire.Data, wire.Set, wire.Add}).Draw(t, "kind")
			if kind != wire.Data {
				word, value := want[at%32&^7:], uint64(data[0])
				p.Record(kind, uint64(at%32&^7), value)
				if kind == wire.Add {
					value += binary.LittleEndian.Uint64(word)
				}
				binary.LittleEndian.PutUint64(word, value)
				p.Record(wire.Fence, 0)
				continue
			}
			if bytes.Count(want[at:][:len(data)], []byte{0}) != len(data) {
				p.Record(wire.Fence, 0)
			}
			p.Data(uint64(at), data)
			copy(want[at:], data)
		}
		if got, err := b.apply(ctx, buf[:p.Len()]); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %x, %v; want %x", got, err, want)
		}
	})
}

func TestShuffledNeighboursTakeOneCopy(t *testing.T) {
	const words = 1024
	b := newBench(t, 8*words, arenaSize)
	var p wire.Packer
	buf, want := make([]byte, 32*words), make([]byte, 8*words)
	p.Reset(buf)
	for i := range uint64(words) {
		at := i * 389 % words * 8
		p.Value(at, i+1, 8)
		binary.LittleEndian.PutUint64(want[at:], i+1)
	}
	got, err := b.apply(t.Context(), buf[:p.Len()])
	if copies := b.gpu.Copies.Load() - 1; err != nil || !bytes.Equal(got, want) || copies != 1 { // less the test's own
		t.Fatalf("%d copies, error %v, right data %v", copies, err, bytes.Equal(got, want))
	}
}
