package cudrv

// #include "work.h"
import "C"

import (
	"structs"
	"unsafe"
)

// This file mirrors the lists of a burst in work.h, which describes every field.

// Entry is wr_entry.
type Entry struct {
	_           structs.HostLayout
	Head, Value uint64
}

// The operations of an Entry, beside the kinds of atomic.
const (
	EntryStore   = C.WR_ENTRY_STORE
	EntryCopyIn  = C.WR_ENTRY_COPY_IN
	EntryCopyOut = C.WR_ENTRY_COPY_OUT
)

// MaxCopyWords is the most words that one Entry copies.
const MaxCopyWords = C.WR_MAX_COPY_WORDS

// NewEntry returns an entry that does not fetch.
func NewEntry(op, offset, number, value uint64) Entry {
	return Entry{Head: offset | op<<C.WR_ENTRY_OP_SHIFT | number<<C.WR_ENTRY_NUMBER_SHIFT, Value: value}
}

// FetchInto has an atomic leave the old value in that result. Its number must be zero.
func (e *Entry) FetchInto(result uint64) {
	e.Head |= 1<<C.WR_ENTRY_FETCHES_BIT | result<<C.WR_ENTRY_NUMBER_SHIFT
}

// Offset counts from the burst's base.
func (e Entry) Offset() uint64 { return e.Head & (1<<C.WR_ENTRY_OP_SHIFT - 1) }

// Op is the operation.
func (e Entry) Op() uint64 { return e.Head >> C.WR_ENTRY_OP_SHIFT & 127 }

// Fetches reports whether an atomic has a result.
func (e Entry) Fetches() bool { return e.Head>>C.WR_ENTRY_FETCHES_BIT&1 != 0 }

// Number is the index of an atomic's result, the bytes of a store, or the words of a copy.
func (e Entry) Number() uint64 { return e.Head >> C.WR_ENTRY_NUMBER_SHIFT }

// Stage is wr_stage.
type Stage struct {
	_             structs.HostLayout
	Words, Copies uint32
}

// BurstLists is wr_burst.
type BurstLists struct {
	_       structs.HostLayout
	Stages  [len(C.wr_burst{}.stages)]Stage
	Words   [len(C.wr_burst{}.words)]Entry
	Copies  [len(C.wr_burst{}.copies)]Entry
	Results [len(C.wr_burst{}.results)]uint64
}

var (
	_ = [1]int{}[unsafe.Sizeof(BurstLists{})-C.sizeof_wr_burst]
	_ = [1]int{}[unsafe.Offsetof(BurstLists{}.Words)-unsafe.Offsetof(C.wr_burst{}.words)]
	_ = [1]int{}[unsafe.Offsetof(BurstLists{}.Copies)-unsafe.Offsetof(C.wr_burst{}.copies)]
	_ = [1]int{}[unsafe.Offsetof(BurstLists{}.Results)-unsafe.Offsetof(C.wr_burst{}.results)]
	_ = [1]int{}[unsafe.Offsetof(Work{}.End)-unsafe.Offsetof(C.wr_work{}.end)]
)
