package cmdq

import (
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
)

func TestPutsThatShareAReleaseCellAreReleasedInOrder(t *testing.T) {
	r := newRig(t)
	replies := r.decoder.replies
	stalled, later, other := replies.beginPut(1), replies.beginPut(1+ring.ReleaseCells), replies.beginPut(2+ring.ReleaseCells)
	later.Release()
	other.Release()
	stalled.Release()
	replies.beginPut(1 + 2*ring.ReleaseCells).Release()
	if want := []uint64{2 + ring.ReleaseCells, 1, 1 + ring.ReleaseCells, 1 + 2*ring.ReleaseCells}; !slices.Equal(r.released, want) {
		t.Errorf("released %v, want %v", r.released, want)
	}
}
