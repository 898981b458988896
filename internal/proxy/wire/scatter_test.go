package wire

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/errs"
)

// stores returns the offset and the value of each word that records store, in order.
func stores(t rapid.TB, records []byte, heap uint64) (all [][2]uint64) {
	for len(records) > 0 {
		r, rest, err := next(records, heap)
		switch {
		case err == nil && r.Kind == Scatter:
			for _, entry := range r.Entries() {
				all = append(all, [2]uint64{entry.Offset(), entry.Value()})
			}
		case err == nil && r.Kind == Data && len(r.Body)%8 == 0:
			for i := range len(r.Body) / 8 {
				all = append(all, [2]uint64{r.Offset + 8*uint64(i), r.Word(i)})
			}
		case err != nil || r.Kind != Fence:
			t.Fatalf("record %+v: %v", r, err)
		}
		records = rest
	}
	return all
}

func TestHostValuesStoreWhatTheyTook(t *testing.T) {
	const key, mark, last = 5 << 40, 1 << 63, 1<<39 - 8
	rapid.Check(t, func(t *rapid.T) {
		buf := make([]byte, 8*rapid.IntRange(1, 100).Draw(t, "words"))
		var p Packer
		p.Reset(buf)
		var want [][2]uint64
		at := uint64(0)
		for range rapid.IntRange(1, 12).Draw(t, "calls") {
			var pairs, plain [][2]uint64
			for range rapid.IntRange(1, 8).Draw(t, "pairs") {
				at += 8
				if rapid.IntRange(0, 3).Draw(t, "jump") != 0 {
					at = rapid.SampledFrom([]uint64{0, 0, 0, 4, 1<<35 - 32, last - 32}).Draw(t, "near") + 8*rapid.Uint64Range(0, 6).Draw(t, "word")
				}
				value := rapid.Uint64().Draw(t, "value")
				pairs, plain = append(pairs, [2]uint64{key + at | value&mark, value}), append(plain, [2]uint64{at, value})
			}
			room := p.Room()
			taken := p.HostValues(pairs, mark, key, 8, last)
			if taken == 0 && room >= 16 && plain[0][0] <= last {
				t.Fatalf("took none of %x, with room for %d bytes", plain, room)
			}
			want = append(want, plain[:taken]...)
			at += 8 * rapid.Uint64Range(1, 2).Draw(t, "step")
			if at <= last && p.Room() >= 8 && rapid.Bool().Draw(t, "data") {
				p.HostData(at, le.AppendUint64(nil, ^at))
				want = append(want, [2]uint64{at, ^at})
			}
			if p.Room() >= 0 && rapid.IntRange(0, 5).Draw(t, "fence") == 0 {
				p.Record(Fence, 0)
			}
		}
		if got := stores(t, buf[:p.Len()], last+8); !slices.Equal(got, want) {
			t.Fatalf("got %x, want %x", got, want)
		}
	})
}

func TestHostValuesTakeTheShorterForm(t *testing.T) {
	const words = 1024
	for _, c := range []struct {
		name  string
		place func(i uint64) uint64
		each  int // bytes for a word
	}{
		{"scattered", func(i uint64) uint64 { return i * 389 % words }, 13},
		{"all over the largest heap", func(i uint64) uint64 { return i * 389 % words << 26 }, 13},
		{"a run, and then scattered", func(i uint64) uint64 { return i * i }, 13},
		{"in order", func(i uint64) uint64 { return i }, 8},
		{"a run for each warp", func(i uint64) uint64 { return i/32*64 + i%32 }, 8},
	} {
		var pairs [][2]uint64
		for i := range uint64(words) {
			pairs = append(pairs, [2]uint64{8 * c.place(i), i})
		}
		for _, batch := range []int{1, 64, words} {
			var p Packer
			p.Reset(make([]byte, 32*words))
			for rest := pairs; len(rest) > 0; {
				rest = rest[p.HostValues(rest[:min(batch, len(rest))], 0, 0, 8, 1<<39):]
			}
			if p.Len() > c.each*words+300 {
				t.Errorf("%s, %d at a time: %d words took %d bytes", c.name, batch, words, p.Len())
			}
		}
	}
}

func TestEveryEntryIsChecked(t *testing.T) {
	for n := 1; n < 12; n++ {
		for bad := range n {
			record := le.AppendUint64(nil, uint64(entrySize*n)<<lengthShift|uint64(Scatter)<<kindShift)
			record = append(record, make([]byte, (entrySize*n+7)&^7)...)
			record[RecordSize+entrySize*bad+4] = 1
			if _, _, err := next(record, 8<<32+8); err != nil {
				t.Errorf("entry %d of %d is the heap's last word: %v", bad, n, err)
			}
			if _, _, err := next(record, 8<<32+7); !errors.Is(err, errs.ErrOutOfRange) {
				t.Errorf("entry %d of %d passes the heap: got %v", bad, n, err)
			}
		}
	}
}
