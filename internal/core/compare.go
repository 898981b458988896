package core

import (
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
	if uint(c) >= uint(len(cmpSigns)) {
		return fmt.Sprintf("Cmp(%d)", int(c))
	}
	return cmpSigns[c]
}

// Check fails if c is none of the comparisons.
func (c Cmp) Check() error {
	if uint(c) >= uint(len(cmpSigns)) {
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
	word, value = c.ordered(word), c.ordered(value)
	switch c.cmp {
	case Equal:
		return word == value
	case NotEqual:
		return word != value
	case Greater:
		return word > value
	case GreaterEqual:
		return word >= value
	case Less:
		return word < value
	}
	return word <= value
}

// show gives the integer for printing.
func (c comparison) show(bits uint64) any {
	if c.signed {
		return int64(bits<<c.unused) >> c.unused
	}
	return bits << c.unused >> c.unused
}
