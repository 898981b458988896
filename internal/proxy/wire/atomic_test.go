package wire

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/mem/amo"
)

func TestTheQuickCheckOfAccessesAgreesWithTheFullOne(t *testing.T) {
	heap := Bounds{Extent: 256}
	rapid.Check(t, func(t *rapid.T) {
		var p Packer
		buf := make([]byte, 128)
		p.Reset(buf)
		offset := rapid.OneOf(rapid.Uint64Max(8), rapid.Uint64Range(240, 264)).Draw(t, "offset")
		word := rapid.OneOf(rapid.Uint64Max(24), rapid.Uint64Range(WantResponse, WantResponse+24), rapid.Uint64()).Draw(t, "first word")
		body := []uint64{word, 1, 2, 3}[:rapid.IntRange(0, 4).Draw(t, "words")]
		p.Record(rapid.SampledFrom([]Kind{Get, Atomic, Atomic}).Draw(t, "kind"), offset, body...)
		length := p.Len()
		if len(body) == 1 && rapid.Bool().Draw(t, "narrow") {
			le.PutUint64(buf, le.Uint64(buf)-4<<lengthShift)
		}

		var quick, full Summary
		var r Record
		records, wantLength := Records(buf), 0
		if records.checkNext(&r, heap) == nil {
			full, wantLength = Summary{Kinds: 1 << r.Kind, ResponseSize: r.ResponseSize()}, length
		}
		if n := Records(buf).soundAccesses(heap.Extent, &quick); n != wantLength || quick != full {
			t.Fatalf("the quick check took %d bytes with %+v, want %d with %+v", n, quick, wantLength, full)
		}
	})
}

func TestUpdatesEndAtAnyOtherRecord(t *testing.T) {
	for _, op := range []amo.Op{{Kind: amo.Add, Operand: 7}, {Kind: amo.Add | amo.Wide, Operand: 7}, {Kind: amo.FloatAdd, Operand: 7}} {
		for name, other := range map[string]func(p *Packer){
			"another kind":  func(p *Packer) { p.Atomic(8, amo.Op{Kind: amo.Xor}, false) },
			"another width": func(p *Packer) { p.Atomic(8, amo.Op{Kind: op.Kind ^ amo.Wide}, false) },
			"a response":    func(p *Packer) { p.Atomic(8, op, true) },
			"data":          func(p *Packer) { p.Record(Data, 8, uint64(op.Kind), 7) },
		} {
			var p Packer
			buf := make([]byte, 256)
			p.Reset(buf)
			p.Atomic(0, op, false)
			p.Atomic(24, op, false)
			length := p.Len()
			other(&p)
			p.Atomic(16, op, false)
			var u Updates
			records := Records(buf[:p.Len()])
			if !records.NextUpdates(&u) || u.Len != 2 || u.Offset(1) != 24 || u.Kind != op.Kind || u.Operand(1) != 7 || len(records) != p.Len()-length {
				t.Errorf("%+v before %s: got %d of kind %d, with %d bytes left", op, name, u.Len, u.Kind, len(records))
			}
		}
	}
}
