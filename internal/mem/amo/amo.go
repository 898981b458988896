// Package amo defines the atomic memory operations, and applies them with the CPU.
package amo

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/half"
)

// Kind is an operation and a width. The values are those of abi.h.
type Kind uint64

// The operations on 4 bytes. With Wide added they are on 8, and FloatAdd with Half added is on 2.
const (
	Fetch Kind = iota
	Swap
	CompareSwap
	Add
	And
	Or
	Xor
	FloatAdd
	Wide Kind = 8
	Half Kind = 16
)

// Valid reports whether k is one of them.
func (k Kind) Valid() bool { return k < Half || k == FloatAdd|Half }

// Size is the word's length in bytes, and its alignment.
func (k Kind) Size() uint64 { return 4 + uint64(k&Wide)/2 - uint64(k&Half)/8 }

// Op is one operation. On a narrow word, only the low ends of its values count.
type Op struct {
	Kind               Kind
	Operand, Comparand uint64
}

// Next returns what the operation leaves in a word that held old.
func (o Op) Next(old uint64) uint64 {
	mask := ^uint64(0) >> (64 - 8*o.Kind.Size())
	switch o.Kind &^ Wide {
	case Swap:
		old = o.Operand
	case CompareSwap:
		if (old^o.Comparand)&mask == 0 {
			old = o.Operand
		}
	case Add:
		old += o.Operand
	case And:
		old &= o.Operand
	case Or:
		old |= o.Operand
	case Xor:
		old ^= o.Operand
	case FloatAdd, FloatAdd | Half:
		old = o.floatSum(old)
	}
	return old & mask
}

// floatSum rounds to the nearest. A float32 is precise enough that rounding a sum of halves twice does no harm.
func (o Op) floatSum(old uint64) uint64 {
	switch o.Kind.Size() {
	case 2:
		return uint64(half.ToFloat16(half.FromFloat16(uint16(old)) + half.FromFloat16(uint16(o.Operand))))
	case 4:
		return uint64(math.Float32bits(math.Float32frombits(uint32(old)) + math.Float32frombits(uint32(o.Operand))))
	}
	return math.Float64bits(math.Float64frombits(old) + math.Float64frombits(o.Operand))
}

// Apply performs the operation on an aligned word, and returns the old value.
func (o Op) Apply(word unsafe.Pointer) uint64 {
	if o.Kind&Half != 0 {
		return o.applyToHalf(word)
	}
	narrow, wide := (*uint32)(word), (*uint64)(nil)
	if o.Kind&Wide != 0 {
		wide = (*uint64)(word)
	}
	switch o.Kind {
	case Add:
		return uint64(atomic.AddUint32(narrow, uint32(o.Operand)) - uint32(o.Operand))
	case Add | Wide:
		return atomic.AddUint64(wide, o.Operand) - o.Operand
	case Swap:
		return uint64(atomic.SwapUint32(narrow, uint32(o.Operand)))
	case Swap | Wide:
		return atomic.SwapUint64(wide, o.Operand)
	}
	for wide != nil {
		old := atomic.LoadUint64(wide)
		if next := o.Next(old); next == old || atomic.CompareAndSwapUint64(wide, old, next) {
			return old
		}
	}
	for {
		old := atomic.LoadUint32(narrow)
		if next := uint32(o.Next(uint64(old))); next == old || atomic.CompareAndSwapUint32(narrow, old, next) {
			return uint64(old)
		}
	}
}

// applyToHalf swaps the aligned 4 bytes that hold the word, since Go has no narrower atomics.
func (o Op) applyToHalf(word unsafe.Pointer) uint64 {
	skip := int(uintptr(word) % 4)
	both, shift := (*uint32)(unsafe.Add(word, -skip)), 8*skip
	for {
		seen := atomic.LoadUint32(both)
		old := uint64(seen >> shift & 0xffff)
		if atomic.CompareAndSwapUint32(both, seen, seen^uint32(old^o.Next(old))<<shift) {
			return old
		}
	}
}
