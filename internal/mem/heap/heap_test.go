package heap

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMatchesAMapOfTheHeap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const units = 64
		h := New(units * Align)
		var used [units]bool
		var live []gap
		mark := func(g gap, to bool) {
			for i := range Round(g.size) / Align {
				used[g.offset/Align+i] = to
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": func(t *rapid.T) {
				n := rapid.Uint64Range(0, 20*Align).Draw(t, "n")
				need, first := int(Round(n)/Align), -1
				for i := units - need; i >= 0; i-- {
					if !slices.Contains(used[i:i+need], true) {
						first = i
					}
				}
				offset, ok := h.Alloc(n)
				if ok != (first >= 0) || ok && offset != uint64(first*Align) {
					t.Fatalf("got offset %d, %v; the first fit is unit %d", offset, ok, first)
				}
				if ok {
					live = append(live, gap{offset, n})
					mark(gap{offset, n}, true)
				}
			},
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip("nothing to free")
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "i")
				h.Free(live[i].offset, live[i].size)
				mark(live[i], false)
				live = slices.Delete(live, i, i+1)
			},
		})
		for _, g := range live {
			h.Free(g.offset, g.size)
		}
		if total, largest := h.Available(); total != units*Align || largest != total {
			t.Fatalf("an emptied heap has %d bytes, %d in one piece", total, largest)
		}
	})
}
