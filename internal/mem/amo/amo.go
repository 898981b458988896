// Package amo defines the atomic memory operations, and applies them with the CPU.
package amo

import (
	"sync/atomic"
	"unsafe"
)

// Kind is an operation and a width. The values are those of abi.h.
type Kind uint64

// The operations on 4 bytes. With Wide added they are on 8.
const (
	Fetch Kind = iota
	Swap
	CompareSwap
	Add
	And
	Or
	Xor
	Wide Kind = 8
)

// Valid reports whether k is one of them.
func (k Kind) Valid() bool { return k&^Wide <= Xor }

// Size is the word's length in bytes, and its alignment.
func (k Kind) Size() uint64 { return 4 + uint64(k&Wide)/2 }

// Op is one operation. On a narrow word, only the low halves of its values count.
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
	}
	return old & mask
}

// Apply performs the operation on an aligned word, and returns the old value.
func (o Op) Apply(word unsafe.Pointer) uint64 {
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
