// Package reduce combines arrays of numbers element by element, with the same bits on every
// processor and at every length.
//
// Integers wrap. Floats round to nearest even and keep subnormals; the 16-bit ones are computed
// in float32 and rounded once more, after any number of operands if [Accumulator] is heeded.
// Min and Max are IEEE 754's minimum and maximum: a NaN operand
// gives NaN, and -0 is less than +0. A result that is NaN has a clear sign and every other bit
// set, whatever the operands' payloads. So every operation is commutative, bit for bit.
package reduce

import (
	"fmt"
	"unsafe"
)

// Type is the type of an element, in the host's byte order.
type Type uint8

// The element types. loops.h lists them in this order.
const (
	Int8 Type = iota
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
)

// Op is a way to combine two elements.
type Op uint8

// The operations. loops.h lists them in this order, up to Xor.
const (
	Sum Op = iota
	Product
	Min
	Max
	And
	Or
	Xor
	// Average is the sum divided by the number of operands. An integer sum wraps, and its quotient is truncated.
	Average
)

var (
	// Types lists every Type.
	Types = []Type{Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float16, BFloat16, Float32, Float64}
	// Ops lists every Op.
	Ops = []Op{Sum, Product, Min, Max, And, Or, Xor, Average}

	sizes     = [...]int{1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8}
	opNames   = [...]string{"sum", "product", "min", "max", "and", "or", "xor", "average"}
	typeNames = [...]string{
		"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "bfloat16", "float32", "float64",
	}
)

// Size returns the bytes in an element, or 0 for an unknown type.
func (t Type) Size() int {
	if t > Float64 {
		return 0
	}
	return sizes[t]
}

func (t Type) String() string {
	if t > Float64 {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return typeNames[t]
}

func (op Op) String() string {
	if op > Average {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}

// Supported reports whether op applies to t. The bitwise operations need integers.
func Supported(t Type, op Op) bool {
	return t <= Float64 && (op <= Max || op == Average) || t <= Uint64 && op <= Xor
}

// maxInGo is the most elements that Go combines in the time that a call to C takes.
const maxInGo = 16

// Into sets dst to a op b. The slices may have any alignment, and dst may be a or b, but may not
// overlap them otherwise. Into panics unless the three hold the same whole number of elements and
// Supported(t, op) is true. It does not allocate. For Average it adds, and leaves the division to Divide.
func Into(dst, a, b []byte, t Type, op Op) {
	if !Supported(t, op) {
		panic(fmt.Sprintf("reduce: there is no %v of %v", op, t))
	}
	size := sizes[t]
	if len(a) != len(dst) || len(b) != len(dst) || len(dst)&(size-1) != 0 {
		panic(fmt.Sprintf("reduce: %d, %d and %d bytes are not equal runs of %v", len(dst), len(a), len(b), t))
	}
	if op == Average {
		op = Sum
	}
	if len(dst) <= maxInGo*size {
		inGo(dst, a, b, t, op)
		return
	}
	inC(dst, a, b, t, op, hasAVX2)
}

func view[T any](b []byte) []T {
	var element T
	if len(b) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b))/unsafe.Sizeof(element))
}
