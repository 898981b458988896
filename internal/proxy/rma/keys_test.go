package rma

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

func TestAShortKeyExpandsToTheWholeKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const length = 2 << 20
		distance := -rapid.Uint64Range(length, 1<<39).Draw(t, "before the reserve")
		var reserves, keys [3]transport.Key
		var short [][]byte
		for rank := range keys {
			rails, bases := rapid.IntRange(0, transport.MaxRails).Draw(t, "rails"), rapid.IntRange(0, 2).Draw(t, "bases")
			for rail := range rails {
				reserveBase, reserveToken := onRail(&reserves[rank], rail)
				base, token := onRail(&keys[rank], rail)
				*reserveToken, *token = rapid.Uint64().Draw(t, "the reserve's token"), rapid.Uint64().Draw(t, "token")
				switch bases { // or else they are zero
				case 1:
					*reserveBase, *base = 1<<46, 1<<46+distance
				case 2:
					*reserveBase, *base = rapid.Uint64().Draw(t, "the reserve's base"), rapid.Uint64().Draw(t, "base")
				}
			}
			keys[rank].Length = length
			short = append(short, shorten(keys[rank], reserves[rank], distance))
			if bases != 2 && len(short[rank]) > 8*rails {
				t.Fatalf("a key of %d rails has %d bytes", rails, len(short[rank]))
			}
		}
		table, err := newKeyTable(short, len(keys))
		if err != nil {
			t.Fatal(err)
		}
		for rank, got := range reserves {
			table.expand(&got, rank, distance, length)
			if got != keys[rank] {
				t.Fatalf("PE %d: got %+v, want %+v", rank, got, keys[rank])
			}
		}
	})
}

func TestKeysOfTheWrongShapeAreRefused(t *testing.T) {
	long := append(make([]byte, MaxKey), 1)
	for name, keys := range map[string][][]byte{"too few": {{1}}, "too long": {{1}, long}} {
		if _, err := newKeyTable(keys, 2); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
