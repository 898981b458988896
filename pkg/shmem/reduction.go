package shmem

import (
	"github.com/warprail/warprail/internal/core/reduce"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/mem/half"
)

// Op is the way in which a reduction combines elements.
type Op int

// The reductions. Integers wrap. Min and Max give NaN if an element is NaN, and take -0 for less than
// +0. The bitwise ones need integers. Average is the sum divided by the team's size, truncated for
// integers. Complex numbers take Sum and Average. [Float16] and [BFloat16] accumulate in float32, and are
// rounded once.
const (
	Sum     = Op(reduce.Sum)
	Product = Op(reduce.Product)
	Min     = Op(reduce.Min)
	Max     = Op(reduce.Max)
	And     = Op(reduce.And)
	Or      = Op(reduce.Or)
	Xor     = Op(reduce.Xor)
	Average = Op(reduce.Average)
)

// String returns the reduction's name in lower case.
func (op Op) String() string { return team.Op(op).String() }

// Float16 is the bits of an IEEE 754 half-precision number, as CUDA's __half.
type Float16 uint16

// NewFloat16 rounds f to the nearest Float16, ties to even.
func NewFloat16(f float32) Float16 { return Float16(half.ToFloat16(f)) }

// Float32 returns the number, exactly.
func (h Float16) Float32() float32 { return half.FromFloat16(uint16(h)) }

// BFloat16 is the bits of a bfloat16 number, as CUDA's __nv_bfloat16.
type BFloat16 uint16

// NewBFloat16 rounds f to the nearest BFloat16, ties to even.
func NewBFloat16(f float32) BFloat16 { return BFloat16(half.ToBFloat16(f)) }

// Float32 returns the number, exactly.
func (h BFloat16) Float32() float32 { return half.FromBFloat16(uint16(h)) }
