package wire

import (
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/span"
)

// Bounds are the offsets of a heap that have memory: those before Extent, and those from Reserve up to End.
type Bounds struct{ Extent, Reserve, End uint64 }

// Holds reports whether a range lies in one of the two parts.
func (b Bounds) Holds(offset, length uint64) bool {
	return span.Within(offset, length, b.Extent) || offset >= b.Reserve && span.Within(offset, length, b.End)
}

func (b Bounds) check(offset, length uint64) error {
	if !b.Holds(offset, length) {
		return fmt.Errorf("%w: offset %d, length %d, in a heap of %d bytes", errs.ErrOutOfRange, offset, length, b.Extent)
	}
	return nil
}

// checkRecord checks the memory that a well-formed record names.
func (b Bounds) checkRecord(r *Record) error {
	if r.Kind == Scatter {
		return b.checkEntries(r.Entries())
	}
	for offset, n := range r.Spans {
		if err := b.check(offset, n); err != nil {
			return err
		}
	}
	return nil
}

// checkEntries looks at each word only if one lies past the extent, as a word of the reserve does.
func (b Bounds) checkEntries(all []Entry) error {
	if farthestEnd(all) <= b.Extent {
		return nil
	}
	for i := range all {
		if err := b.check(all[i].Offset(), 8); err != nil {
			return err
		}
	}
	return nil
}
