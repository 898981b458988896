package wire

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/errs"
)

func TestPackedPutsWriteExactlyTheirBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 256
		buf := bytes.Repeat([]byte{0xee}, 8*rapid.IntRange(1, 60).Draw(t, "words"))
		var p Packer
		p.Reset(buf)
		want, end := make([]byte, size), 0
		for range rapid.IntRange(0, 40).Draw(t, "puts") {
			data := rapid.SliceOfN(rapid.ByteMin(1), 1, 20).Draw(t, "data")
			at := end
			if at+len(data) > size || rapid.Bool().Draw(t, "jump") {
				at = rapid.IntRange(0, size-len(data)).Draw(t, "at")
			}
			if len(data) <= 8 {
				word := bytes.Repeat([]byte{0xdd}, 8)
				copy(word, data)
				if !p.Value(uint64(at), le.Uint64(word), uint64(len(data))) {
					break
				}
			} else if p.Room() >= len(data) {
				p.Data(uint64(at), data)
			} else {
				break
			}
			end = at + copy(want[at:], data)
		}
		got := make([]byte, size)
		for rest := buf[:p.Len()]; len(rest) > 0; {
			r, after, err := next(rest, size)
			if err != nil || r.Kind != Data {
				t.Fatalf("record %v: %v", r, err)
			}
			copy(got[r.Offset:], r.Body)
			rest = after
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("got %x, want %x", got, want)
		}
	})
}

func TestAdjacentValuesShareARecord(t *testing.T) {
	var p Packer
	p.Reset(make([]byte, 1024))
	for i := range uint64(100) {
		p.Value(1<<38+4*i, i, 4)
	}
	if p.Len() != RecordSize+400 {
		t.Fatalf("100 adjacent values took %d bytes", p.Len())
	}
}

func TestRecordsBeyondTheHeapAreRefused(t *testing.T) {
	for name, pack := range map[string]func(p *Packer){
		"data":           func(p *Packer) { p.Data(62, []byte{1, 2, 3}) },
		"signal":         func(p *Packer) { p.Record(Add, 64, 1) },
		"rendezvous put": func(p *Packer) { p.Record(RendezvousPut, 8, 0, 0, 1<<64-4) },
		"parts":          func(p *Packer) { p.Record(Parts, 0, Part(60, 5), Part(8, 8)); p.Record(RendezvousPut, 0, 0, 0, 8) },
	} {
		var p Packer
		buf := make([]byte, 64)
		p.Reset(buf)
		pack(&p)
		if _, _, err := next(buf[:p.Len()], 64); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOnlyTheExtentAndTheReserveMayBeNamed(t *testing.T) {
	bounds, word := Bounds{Extent: 64, Reserve: 128, End: 192}, make([]byte, 8)
	for name, pack := range map[string]func(p *Packer, offset uint64){
		"data":         func(p *Packer, offset uint64) { p.Data(offset+1, word[:7]) },
		"a later word": func(p *Packer, offset uint64) { p.Value(16, 1, 8); p.Value(offset, 1, 8) },
		"a scattered word": func(p *Packer, offset uint64) {
			p.HostValues([][2]uint64{{16}}, 0, 0, 8, 16)
			p.HostData(offset, word)
			p.HostData(160, word)
		},
		"a signal":           func(p *Packer, offset uint64) { p.Record(Set, offset, 1) },
		"a get of two words": func(p *Packer, offset uint64) { p.Record(Get, offset&^15, 16) },
	} {
		for offset := uint64(0); offset < 256; offset += 8 {
			var p Packer
			buf := make([]byte, 128)
			p.Reset(buf)
			pack(&p, offset)
			_, err := Records(buf[:p.Len()]).Check(Host, bounds)
			if backed := offset/64%2 == 0; backed && err != nil || !backed && !errors.Is(err, errs.ErrOutOfRange) {
				t.Errorf("%s at %d: got %v", name, offset, err)
			}
		}
	}
	if bounds.Holds(56, 80) {
		t.Error("a range across the hole is held")
	}
}

func TestTheQuickCheckAgreesWithTheFullOne(t *testing.T) {
	const heap = 44
	for offset := range uint64(heap + 9) {
		for length := range 18 {
			var p Packer
			buf := make([]byte, 64)
			p.Reset(buf)
			p.Value(0, 1, 8)
			p.Data(offset, make([]byte, length))
			for end := 0; end <= p.Len(); end++ {
				var want error
				for rest := Records(buf[:end]); len(rest) > 0 && want == nil; {
					_, rest, want = next(rest, heap)
				}
				if _, got := Records(buf[:end]).Check(Host, Bounds{Extent: heap}); (got == nil) != (want == nil) {
					t.Fatalf("%d bytes at %d, cut at %d: got %v, want %v", length, offset, end, got, want)
				}
			}
		}
	}
}

// namedLength returns how many bytes of the heap a record reads or writes at its offset, if it names any there.
func namedLength(r Record) (n uint64, names bool) {
	switch r.Kind {
	case Data, Set, Add:
		return uint64(len(r.Body)), true
	case Get:
		return r.Word(0), true
	case Atomic:
		return r.Op().Kind.Size(), true
	case RendezvousPut:
		return r.Word(2), true
	case RendezvousGet:
		return r.Word(1), true
	}
	return 0, false
}

func FuzzMessage(f *testing.F) {
	seed := make([]byte, 256)
	(&Header{Cookie: 1 << 63, Source: 1, Channel: Device, Flags: WantAck, Position: 8, Acks: [Channels]uint32{1, 2, 3}}).Put(seed)
	var p Packer
	p.Reset(seed[HeaderSize:])
	p.Value(8, 1, 8)
	p.HostValues([][2]uint64{{48, 2}, {24, 3}, {80, 4}}, 0, 0, 8, 80)
	p.Data(3, []byte("abc"))
	p.Record(Fence, 0)
	p.Record(Set, 16, 9)
	p.Record(Parts, 0, Part(40, 8), Part(24, 5))
	p.Record(RendezvousPut, 0, 1, 2, 3)
	f.Add(seed[:HeaderSize+p.Len()], uint32(100))
	f.Fuzz(func(t *testing.T, message []byte, size uint32) {
		h, rest, err := Parse(message)
		if err != nil {
			return
		}
		again := make([]byte, HeaderSize)
		h.Put(again)
		if same, _, err := Parse(again); err != nil || same != h {
			t.Fatalf("header %+v came back as %+v, %v", h, same, err)
		}
		if _, err := rest.Check(h.Channel, Bounds{Extent: uint64(size)}); err == nil {
			for range rest.All { // it must not panic
			}
		}
		for heap := uint64(size); len(rest) > 0; {
			quick := Words(bytes.Clone(rest), heap)
			r, after, err := next(rest, heap)
			if len(quick) > 0 && (err != nil || r.Kind != Data || r.Offset != quick[0][0]^WordKey || len(r.Body) != 8 || r.Word(0) != quick[0][1]) {
				t.Fatalf("Words accepted %+v, %v", r, err)
			}
			if err != nil {
				return
			}
			for offset, n := range r.Parts {
				if r.Kind == Parts && offset+n > heap {
					t.Fatalf("a part of %+v passes a heap of %d", r, heap)
				}
			}
			for _, entry := range r.Entries() {
				if r.Kind == Scatter && entry.Offset()+8 > heap {
					t.Fatalf("an entry of %+v is no word of a heap of %d", r, heap)
				}
			}
			if n, names := namedLength(r); names && (n > heap || r.Offset+n > heap) {
				t.Fatalf("%+v passes a heap of %d", r, heap)
			}
			rest = after
		}
	})
}

// next checks the first record, and returns it and the rest.
func next(records Records, heap uint64) (Record, Records, error) {
	var r Record
	err := records.checkNext(&r, Bounds{Extent: heap})
	return r, records, err
}

func TestEachChannelTakesOnlyItsOwnKinds(t *testing.T) {
	for name, c := range map[string]struct {
		pack func(p *Packer)
		on   []Channel
	}{
		"a word":           {func(p *Packer) { p.Value(8, 1, 8) }, []Channel{Host, Device}},
		"a signal":         {func(p *Packer) { p.Record(Add, 8, 1) }, []Channel{Host, Deferred, Device}},
		"a sync message":   {func(p *Packer) { p.Sync(0, 1, make([]byte, MinSync)) }, []Channel{Host}},
		"a rendezvous put": {func(p *Packer) { p.Record(RendezvousPut, 0, 0, 0, 8) }, []Channel{Device}},
		"a response":       {func(p *Packer) { p.Response(Host, []byte{1}) }, []Channel{Responses}},
	} {
		var p Packer
		buf := make([]byte, 128)
		p.Reset(buf)
		c.pack(&p)
		for channel := range Channel(Channels) {
			if _, err := Records(buf[:p.Len()]).Check(channel, Bounds{Extent: 64}); (err == nil) != slices.Contains(c.on, channel) {
				t.Errorf("%s on channel %d: %v", name, channel, err)
			}
		}
	}
}
