package reduce

import "fmt"

// This file has the steps of a reduction of many operands that Into lacks: those between 16-bit floats and
// their float32 partial results, and the division of an average. None allocates, and slices may have any alignment.

// Accumulator returns the type of the partial results when op reduces that many operands of type t, so that
// 16-bit floats are rounded only once. It is t where Into alone achieves that.
func Accumulator(t Type, op Op, operands int) Type {
	if t.is16BitFloat() && (op == Average || op <= Product && operands > 2) {
		return Float32
	}
	return t
}

func (t Type) is16BitFloat() bool { return t == Float16 || t == BFloat16 }

// Widen sets the float32s of wide to the 16-bit floats of narrow, exactly but for the payload of a NaN.
func Widen(wide, narrow []byte, t Type) {
	checkWidths(wide, narrow, t)
	convertInC(wide, narrow, t, widen, hasAVX2)
}

// Accumulate sets the float32s of wide to wide op narrow, where narrow has 16-bit floats. op is Sum, Product
// or Average, for which it adds.
func Accumulate(wide, narrow []byte, t Type, op Op) {
	checkWidths(wide, narrow, t)
	switch op {
	case Sum, Average:
		convertInC(wide, narrow, t, widenAndAdd, hasAVX2)
	case Product:
		convertInC(wide, narrow, t, widenAndMultiply, hasAVX2)
	default:
		panic(fmt.Sprintf("reduce: %v does not accumulate in float32", op))
	}
}

// Narrow rounds the float32s of wide to the 16-bit floats of narrow.
func Narrow(narrow, wide []byte, t Type) {
	checkWidths(wide, narrow, t)
	convertInC(wide, narrow, t, roundToNarrow, hasAVX2)
}

func checkWidths(wide, narrow []byte, t Type) {
	if !t.is16BitFloat() || len(narrow)%2 != 0 || len(wide) != 2*len(narrow) {
		panic(fmt.Sprintf("reduce: %d bytes of %v are not the 16-bit floats for %d bytes of float32", len(narrow), t, len(wide)))
	}
}

// Divide turns the sums of that many operands into their averages. An integer quotient is truncated. It panics
// unless sums has whole elements of a type that Accumulator gives for Average.
func Divide(sums []byte, t Type, operands int) {
	if t.Size() == 0 || t.is16BitFloat() || len(sums)%t.Size() != 0 || operands < 1 {
		panic(fmt.Sprintf("reduce: %d bytes of %v cannot be sums of %d operands", len(sums), t, operands))
	}
	divideInC(sums, t, operands)
}
