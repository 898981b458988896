package apply

import (
	"bytes"
	"testing"

	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
)

func TestAJobGoesByTheDriverUnlessWindowsShowAllOfIt(t *testing.T) {
	const page = gdrcopy.Page
	r := newRig(t, modes["window"], 3*page)
	windows := r.own.Windows
	must(t, windows.Unmap(0))
	must(t, windows.Map(r.own.Base, page, page))
	must(t, windows.Map(r.own.Base, 0, page))
	must(t, windows.Unmap(2*page)) // it has none
	want := make([]byte, 2*r.own.Size)
	for _, c := range []struct {
		name     string
		offsets  []uint64
		byWindow bool
	}{
		{"in two windows", []uint64{page + 64, 64}, true},
		{"across two", []uint64{page - 8}, false},
		{"in a segment that has none", []uint64{128, 2 * page}, false},
	} {
		writes := r.library.Writes()
		r.run(t, r.job(0, func(p *wire.Packer) {
			for _, offset := range c.offsets {
				p.Data(offset, []byte("sixteen bytes..."))
				copy(want[offset:], "sixteen bytes...")
			}
		}))
		if byWindow, right := r.library.Writes() != writes, bytes.Equal(r.contents(t), want); byWindow != c.byWindow || !right {
			t.Errorf("%s: by a window: %v; the heap is right: %v", c.name, byWindow, right)
		}
	}
}

func TestReadsAreNotJoinedAcrossTheStartOfTheReserve(t *testing.T) {
	r := newRig(t, modes["worker"], 4096)
	r.view.reserve = 2048
	r.run(t, r.job(0, func(p *wire.Packer) {
		for _, offset := range []uint64{0, 512, 2048, 3072} {
			p.Record(wire.Get, offset, 8)
		}
	}))
	if copies := r.view.extents; len(copies) != 2 || copies[0].length != 520 || copies[1].length != 1032 {
		t.Errorf("the copies were %+v, want one on each side", copies)
	}
}
