package core

import (
	"cmp"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
)

// Cmp is a comparison of a word, on the left, with a value. Its numbers are those of the C library.
type Cmp int

// The comparisons.
const (
	Equal Cmp = iota
	NotEqual
	Greater
	GreaterEqual
	Less
	LessEqual
)

var cmpSigns = [...]string{"==", "!=", ">", ">=", "<", "<="}

func (c Cmp) String() string {
	if !c.Valid() {
		return fmt.Sprintf("Cmp(%d)", int(c))
	}
	return cmpSigns[c]
}

// Valid reports whether c is one of the comparisons.
func (c Cmp) Valid() bool { return uint(c) < uint(len(cmpSigns)) }

// Check fails if it is not.
func (c Cmp) Check() error {
	if !c.Valid() {
		return fmt.Errorf("%w: Cmp(%d) is not a comparison", errs.ErrOutOfRange, int(c))
	}
	return nil
}

// comparison is a Cmp for one integer type. Such an integer is held in the low end of a uint64, and the
// other bits are ignored.
type comparison struct {
	cmp    Cmp
	unused uint8 // the number of other bits
	signed bool
}

// ordered gives an unsigned number that sorts as the integer does.
func (c comparison) ordered(bits uint64) uint64 {
	if c.signed {
		return bits<<c.unused ^ 1<<63
	}
	return bits << c.unused
}

func (c comparison) accepts(word, value uint64) bool {
	return Meets(c.ordered(word), c.cmp, c.ordered(value))
}

// Meets reports whether a word compares to a value as c says. It is false if c is not valid.
func Meets[T cmp.Ordered](word T, c Cmp, value T) bool {
	switch {
	case word < value:
		return c == NotEqual || c == Less || c == LessEqual
	case word > value:
		return c == NotEqual || c == Greater || c == GreaterEqual
	}
	return c == Equal || c == GreaterEqual || c == LessEqual
}

// show gives the integer for printing.
func (c comparison) show(bits uint64) any {
	if c.signed {
		return int64(bits<<c.unused) >> c.unused
	}
	return bits << c.unused >> c.unused
}
