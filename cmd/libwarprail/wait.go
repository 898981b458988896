package main

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
)

var quantifiers = [...]core.Quantifier{C.WARPRAIL_ALL: core.All, C.WARPRAIL_ANY: core.Any, C.WARPRAIL_SOME: core.Some}

// newCondition puts c, whose words lie at that heap address, in core's terms. Its arrays are left to readArrays.
func newCondition(heaps *memref.Heaps, c *C.warprail_condition, address C.uint64_t) (core.Condition, error) {
	words, err := heaps.At(uint64(address), int(c.count), int(c.size))
	condition := core.Condition{
		Name: "wait", Words: &words, N: int(c.count), Want: quantifiers[c.which],
		Signed: c.is_signed != 0, Cmp: core.Cmp(c.cmp), SkipSize: C.sizeof_int,
	}
	if c.each == 0 && c.count > 0 {
		condition.Value = valueOf(c)
	}
	return condition, err
}

// valueOf returns the one value that c compares with, extended to 64 bits.
func valueOf(c *C.warprail_condition) uint64 {
	var bytes [8]byte
	copy(bytes[:], unsafe.Slice((*byte)(c.values), c.size))
	value := binary.LittleEndian.Uint64(bytes[:])
	if unused := 64 - 8*c.size; c.is_signed != 0 {
		return uint64(int64(value<<unused) >> unused)
	}
	return value
}

// readArrays gives a condition the values and the mask of c, in a form that the CPU can read.
func (s *addressSpace) readArrays(condition *core.Condition, c *C.warprail_condition) (err error) {
	if c.each != 0 {
		condition.Values, err = s.toHost(addressOf(c.values), uint64(c.count), uint64(c.size))
	}
	if err == nil && c.skip != nil {
		condition.Skip, err = s.toHost(addressOf(unsafe.Pointer(c.skip)), uint64(c.count), C.sizeof_int)
	}
	return err
}

// toHost returns count elements themselves if the CPU can read them, and otherwise a copy.
func (s *addressSpace) toHost(address C.uintptr_t, count, size uint64) ([]byte, error) {
	from, err := s.locate(address, count, size, managedAsHost)
	if err != nil || !from.OnDevice() {
		return from.Bytes(), err
	}
	bytes := make([]byte, from.Len())
	return bytes, s.read(bytes, from, 1)
}

// wait is a wait, or a test unless waits is set. It stores the indices that one for some words finds.
func (p *process) wait(c *C.warprail_condition, address C.uint64_t, waits bool) (result core.Result, err error) {
	condition, err := newCondition(p.pe.Heaps(), c, address)
	if err == nil {
		err = p.memory.readArrays(&condition, c)
	}
	var indices memref.Ref
	if err == nil && condition.Want == core.Some {
		indices, err = p.memory.locateDestination(addressOf(unsafe.Pointer(c.indices)), uint64(c.count), C.sizeof_size_t, managedAsHost)
	}
	switch {
	case err != nil:
	case waits:
		result, err = p.pe.Wait(background, &condition)
	default:
		result, err = p.pe.Test(background, &condition)
	}
	if err != nil || len(result.Found) == 0 {
		return result, err
	}
	return result, p.memory.write(indices, 1, memref.BytesOf(result.Found))
}

//export goWait
func goWait(c *C.warprail_condition, address C.uint64_t, waits C.bool, result *C.size_t, seen *C.uint64_t) C.int {
	found, err := self.wait(c, address, bool(waits))
	*seen = C.uint64_t(found.Seen)
	switch {
	case c.which == C.WARPRAIL_ANY:
		*result = C.size_t(found.Index) // SIZE_MAX for none
	case c.which == C.WARPRAIL_SOME:
		*result = C.size_t(len(found.Found))
	case found.Met:
		*result = 1
	default:
		*result = 0
	}
	return status(err)
}
