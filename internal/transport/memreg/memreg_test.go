package memreg

import (
	"errors"
	"testing"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

func TestLifeOfARegion(t *testing.T) {
	refusal, deregistered := errors.New("busy"), 0
	table := &Table[int]{Deregister: func(*Region[int]) error {
		deregistered++
		return refusal
	}}
	register := func(uintptr) (*Region[int], error) { return table.Add(transport.Key{Length: 8}, 1), nil }
	if _, err := table.AddPinned(nil, register); !errors.Is(err, ErrEmpty) {
		t.Errorf("empty memory gave %v", err)
	}
	r, err := table.AddPinned(make([]byte, 8), register)
	if err != nil {
		t.Fatal(err)
	}
	if none, err := table.Local(nil); err != nil || none.Length() != 0 {
		t.Errorf("no region gave %v, %v", none, err)
	}
	if _, err := new(Table[int]).Local(r); !errors.Is(err, opcheck.ErrForeignRegion) {
		t.Errorf("another table gave %v", err)
	}

	if err := r.Close(); !errors.Is(err, refusal) {
		t.Errorf("a refused Close gave %v", err)
	}
	if got, err := table.Local(r); got != r || table.PinnedBytes() != 8 {
		t.Errorf("after a refused Close: %v, with %d bytes pinned", err, table.PinnedBytes())
	}

	refusal = nil
	if err := errors.Join(table.CloseAll(), r.Close()); err != nil || deregistered != 2 {
		t.Errorf("closing gave %v, after %d calls of Deregister", err, deregistered)
	}
	if _, err := table.Local(r); !errors.Is(err, opcheck.ErrClosedRegion) || table.PinnedBytes() != 0 {
		t.Errorf("after Close: %v, with %d bytes pinned", err, table.PinnedBytes())
	}
}
