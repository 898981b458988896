package cmdq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/testkit/sim"
)

// No command may name what follows the heap's extent: addresses with no memory yet, and the library's part.
const usable, heapSize = 1024, 2048

// rig is a PE that maps itself, and a ring that is a plain list.
type rig struct {
	*Queue
	rma.Events // no other comes
	world      *sim.World
	layer      *rma.Layer
	errors     asyncerr.State
	heap       []byte

	slots           []ring.Slot
	tail, completed uint64
	released        []uint64
	cell            [ring.ResponseBytes]byte
	words           [ring.ResponseCells][8]byte
	stamps          []ring.Status
	overflows       int
	undeliverable   int
}

func (r *rig) Tail() uint64 { return r.tail }
func (r *rig) Peek(limit int) []ring.Slot {
	return r.slots[r.tail:min(int(r.tail)+limit, len(r.slots))]
}
func (r *rig) Staged(s ring.Slot, ticket uint64) []byte {
	return bytes.Repeat([]byte{byte(ticket)}, int(s.StagedLength()))
}
func (r *rig) ResponseWords() *[ring.ResponseCells][8]byte { return &r.words }
func (r *rig) Advance(n int)                               { r.tail += uint64(n) }
func (r *rig) Release(ticket uint64)                       { r.released = append(r.released, ticket) }
func (r *rig) Complete(end uint64)                         { r.completed = end }
func (r *rig) ResponseCell(int) []byte                     { return r.cell[:] }
func (r *rig) Respond(_ int, _ uint32, status ring.Status) { r.stamps = append(r.stamps, status) }
func (r *rig) Undeliverable(*rma.Peer)                     { r.undeliverable++ }
func (r *rig) PeerGone(*rma.Peer, bool)                    {}
func (r *rig) Overflowed()                                 { r.overflows++ }

func newRig(t testing.TB, slots ...ring.Slot) *rig {
	return newRigOf(t, rma.Sizes{Message: 512, Bounce: 512, Transfer: 512, Packed: 128, Window: 1024, Depth: 1}, slots)
}

func newRigOf(t testing.TB, sizes rma.Sizes, slots []ring.Slot) *rig {
	r := &rig{world: sim.NewWorld(1), errors: asyncerr.State{Raised: func(error) {}}, slots: slots}
	memory, _ := device.NewMemory(nil, 0) // it cannot fail without a GPU
	t.Cleanup(func() { _ = memory.Close() })
	self, err := ipc.New(memory, ipc.Range{Size: heapSize}, ipc.Range{}, false)
	if err == nil {
		r.heap = self.Host.Bytes
		r.layer, err = rma.New(rma.Config{
			Size: 1, Mapped: []*ipc.Peer{&self.Peer}, Memory: memory, Clock: r.world.NewProcess(), Shared: new(shared.Proxy), Events: r,
			Heaps: rma.Heaps{Host: self.Host, Layout: [2]rma.Layout{{Limit: usable + 256, Reserve: usable + 256, Kernels: heapSize}}},
			Sizes: sizes, Logger: slog.New(slog.DiscardHandler),
		})
	}
	if err == nil {
		r.layer.Segments.Add(0, 0, usable, nil)
		err = errors.Join(r.layer.Segments.Connect(0, nil), r.layer.Connect(make([]rma.EndpointInfo, 1), nil))
	}
	if err != nil {
		t.Fatal(err)
	}
	r.Queue = New(Config{RMA: r.layer, Errors: &r.errors, Events: r, Clock: r.world.NewProcess(), Timeout: time.Second})
	r.Attach(r)
	return r
}

// run steps until nothing is left to do.
func (r *rig) run() {
	for r.Drain() || r.DrainHost() || r.layer.Flush() || r.layer.Quiets.Advance() {
	}
	if r.HasCompleteQuiets() {
		r.AnswerQuiets()
	}
}

func slot(op, address, value uint64) ring.Slot {
	return ring.Slot{Header: op<<56 | address, Value: value}
}

// more marks a slot as followed by another of its push.
func more(s ring.Slot) ring.Slot {
	s.Header |= 1 << 62
	return s
}

// request is the value of a lease's last command.
func request(length uint64) uint64 { return 1<<19 | length }

func TestEachCommandTakesEffectAndIsAnswered(t *testing.T) {
	r := newRig(t,
		slot(8, 0, 5), slot(2, 8, 0x0706),
		slot(ring.OpQuiet, 0, 0))
	r.run()
	r.slots = append(r.slots,
		more(slot(ring.OpPut, 512, 300)), slot(ring.OpSource, 0, 0),
		slot(ring.OpSignal|ring.OpSignalAdd|ring.AfterAll, 1000, 9),
		slot(ring.OpFence, 0, 0),
		more(slot(ring.OpAtomic, 512, 1)), slot(ring.OpRequest, uint64(amo.Add|amo.Wide), request(0)),
		slot(ring.OpQuiet, 0, 0))
	r.run()
	if r.errors.Sticky() != nil || r.heap[512] != 6 || r.heap[521] != 7 || r.heap[1000] != 9 || r.words[0][0] != 5 {
		t.Errorf("error %v; the heap has %x and %x, and the cell %x", r.errors.Sticky(), r.heap[512:522], r.heap[1000], r.words[0][0])
	}
	if r.completed != 10 || !slices.Equal(r.released, []uint64{4}) || !slices.Equal(r.stamps, []ring.Status{ring.OK}) {
		t.Errorf("quiets are complete up to %d, puts %v are released, and the stamps are %v", r.completed, r.released, r.stamps)
	}
}

func TestAHintIsStoredUnlessItsPEHasClosed(t *testing.T) {
	r := newRig(t, slot(ring.OpHint, 8, 5))
	r.run()
	r.layer.Peer(0).On(channel.Close, rma.ErrPeerClosed)
	r.slots = append(r.slots, slot(ring.OpHint, 8, 6))
	r.run()
	if r.heap[8] != 5 || r.undeliverable != 0 || r.errors.Sticky() != nil {
		t.Errorf("the word is %d, %d commands were undeliverable, and the error is %v", r.heap[8], r.undeliverable, r.errors.Sticky())
	}
}

func TestABadCommandIsRefusedByName(t *testing.T) {
	for want, slots := range map[string][]ring.Slot{
		"offset 1020 of a host heap of 1024 bytes, length 8": {slot(8, usable-4, 1)},
		"PE 1 of 1":                    {slot(8, 1<<40, 1)},
		"without its source":           {slot(ring.OpPut, 0, 8)},
		"not in the host heap":         {slot(ring.OpHint, ring.DeviceBit, 1)},
		"without its put":              {slot(ring.OpSource, 0, 0)},
		"from offset 1024":             {more(slot(ring.OpPutNBI, 0, 8)), slot(ring.OpSource, usable, 0)},
		"of buffer 2":                  {more(slot(ring.OpGet, 0, 8)), slot(ring.OpDestination, 0, 3)},
		"length 8: not aligned":        {slot(ring.OpSignal, 4, 1)},
		"length 4: unknown, or not al": {more(slot(ring.OpAtomic, 0, 1)), slot(ring.OpRequest, 32, 0)},
		"the most is 16384":            {slot(ring.OpStaged, 0, (ring.MaxStaged+1)<<4)},
	} {
		r := newRig(t, append(slots, slot(ring.OpQuiet, 0, 0))...)
		r.run()
		err := r.errors.Sticky()
		if !errors.Is(err, errs.ErrOutOfRange) || !strings.Contains(err.Error(), want) || r.completed != 0 || !bytes.Equal(r.heap, make([]byte, heapSize)) {
			t.Errorf("got %v, want %q; quiets are complete up to %d", err, want, r.completed)
		}
	}
}

func TestAKernelsQuietCoversTheHostQueue(t *testing.T) {
	r := newRig(t, slot(ring.OpQuiet, 0, 0))
	r.Host = HostQueue{Slots: []ring.Slot{slot(8, 64, 3), {}}, Head: new(uint64(1)), Tail: new(uint64)}
	r.Drain()
	r.layer.Quiets.Advance()
	early := r.HasCompleteQuiets()
	r.run()
	if early || r.completed != 1 || r.heap[64] != 3 {
		t.Errorf("complete before the store: %v; then up to %d, with %d stored", early, r.completed, r.heap[64])
	}
}

func TestCommandsThatFindNoRoomAreDroppedAtTheTimeout(t *testing.T) {
	r := newRig(t)
	for i := range uint64(1000) {
		r.slots = append(r.slots, slot(4, i%2*64, 1))
	}
	drain := func() {
		for r.Drain() {
		}
	}
	drain() // nothing is flushed, so the buffers run out
	blockedAt := r.tail
	r.world.Run(2*time.Second, func() bool { return false })
	drain()
	drain()
	if blockedAt == 1000 || r.tail != 1000 || r.overflows != 1 || !r.Dropping() {
		t.Errorf("blocked at slot %d, then at %d, after %d overflows", blockedAt, r.tail, r.overflows)
	}
}

func FuzzCommands(f *testing.F) {
	encode := func(slots ...ring.Slot) (b []byte) {
		for _, s := range slots {
			b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, s.Header), s.Value)
		}
		return b
	}
	f.Add(encode(slot(8, 0, 5), slot(8, usable-8, 5), more(slot(ring.OpPut, 512, 300)), slot(ring.OpSource, 0, 0), slot(ring.OpSignal, 8, 1)))
	f.Add(encode(more(slot(ring.OpGet, 0, 200)), slot(ring.OpDestination, 512, request(0)), slot(ring.OpFetch, 8, request(8)), slot(ring.OpQuiet, 0, 0)))
	f.Add(encode(more(slot(ring.OpAtomic, 8, 1)), more(slot(ring.OpComparand, 0, 0)), slot(ring.OpRequest, uint64(amo.CompareSwap), request(0))))
	add := []ring.Slot{more(slot(ring.OpAtomic, usable-8, 1)), slot(ring.OpRequest, uint64(amo.Add|amo.Wide), 0)}
	f.Add(encode(append(slices.Repeat(add, 3), slot(ring.OpStaged, usable-100, 100<<4), slot(ring.OpNothing, 0, 0))...))
	f.Add(encode(slot(ring.OpAdd8, 8, 1), slot(ring.OpAdd8, 8, 1), slot(ring.OpAdd4, 4, 1), slot(ring.OpFetchWord, 3, request(8)), slot(ring.OpFetchWord, usable-4, request(8))))
	f.Fuzz(func(t *testing.T, b []byte) {
		r := newRig(t)
		for ; len(b) >= 16; b = b[16:] {
			r.slots = append(r.slots, ring.Slot{Header: binary.LittleEndian.Uint64(b), Value: binary.LittleEndian.Uint64(b[8:])})
		}
		r.run()
		if int(r.tail) != len(r.slots) || !bytes.Equal(r.heap[usable:], make([]byte, heapSize-usable)) {
			t.Fatalf("%d of %d slots were taken, and the library's part of the heap is %x", r.tail, len(r.slots), r.heap[usable:])
		}
	})
}
