package shmem

import (
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/core/reduce"
)

// Op is the way in which a reduction combines elements.
type Op int

// The reductions. Integers wrap. Min and Max give NaN if an element is NaN, and take -0 for less than
// +0. The bitwise ones need integers.
const (
	Sum     = Op(reduce.Sum)
	Product = Op(reduce.Product)
	Min     = Op(reduce.Min)
	Max     = Op(reduce.Max)
	And     = Op(reduce.And)
	Or      = Op(reduce.Or)
	Xor     = Op(reduce.Xor)
)

func (op Op) valid() bool { return op >= Sum && op <= Xor }

// String returns the reduction's name in lower case.
func (op Op) String() string {
	if !op.valid() {
		return fmt.Sprintf("Op(%d)", int(op))
	}
	return reduce.Op(op).String()
}

// Float16 is the bits of an IEEE 754 half-precision number, as CUDA's __half.
type Float16 uint16

// NewFloat16 rounds f to the nearest Float16, ties to even.
func NewFloat16(f float32) Float16 { return Float16(reduce.ToFloat16(f)) }

// Float32 returns the number, exactly.
func (h Float16) Float32() float32 { return reduce.FromFloat16(uint16(h)) }

// BFloat16 is the bits of a bfloat16 number, as CUDA's __nv_bfloat16.
type BFloat16 uint16

// NewBFloat16 rounds f to the nearest BFloat16, ties to even.
func NewBFloat16(f float32) BFloat16 { return BFloat16(reduce.ToBFloat16(f)) }

// Float32 returns the number, exactly.
func (h BFloat16) Float32() float32 { return reduce.FromBFloat16(uint16(h)) }

// number returns the type that op reduces an element as.
func (e element) number(op Op) (t reduce.Type, err error) {
	switch kind := reflect.Kind(e); {
	case !op.valid():
		return 0, fmt.Errorf("%w: %v is not a reduction", ErrOutOfRange, op)
	case e == elementFloat16:
		t = reduce.Float16
	case e == elementBFloat16:
		t = reduce.BFloat16
	case kind >= reflect.Int && kind <= reflect.Float64:
		t = numberTypes[kind]
	default:
		return 0, fmt.Errorf("%w: a reduction needs integers or floats, not %v", ErrNotSupported, e)
	}
	if !reduce.Supported(t, reduce.Op(op)) {
		return 0, fmt.Errorf("%w: %v needs integers, not %v", ErrNotSupported, op, e)
	}
	return t, nil
}

var numberTypes = [...]reduce.Type{
	reflect.Int: reduce.Int64, reflect.Int8: reduce.Int8, reflect.Int16: reduce.Int16, reflect.Int32: reduce.Int32, reflect.Int64: reduce.Int64,
	reflect.Uint: reduce.Uint64, reflect.Uint8: reduce.Uint8, reflect.Uint16: reduce.Uint16, reflect.Uint32: reduce.Uint32, reflect.Uint64: reduce.Uint64,
	reflect.Uintptr: reduce.Uint64, reflect.Float32: reduce.Float32, reflect.Float64: reduce.Float64,
}
