package main

// #include "calls.h"
import "C"

import "github.com/warprail/warprail/internal/core/memref"

// This file lets the CPU read and fill the program's buffers, which may be GPU memory.

// finishMemops waits for the program's cudaMemset and cudaMemcpy calls on the heaps and on a call's own
// buffers, on the terms of device.Memory.FinishMemops.
func (s *addressSpace) finishMemops(buffers ...C.uintptr_t) error {
	if s.gpu == nil {
		return nil
	}
	if err := s.finishMemopsOn(buffers...); err != nil {
		return err
	}
	return s.heaps.Memory.FinishMemops()
}

// finishMemopsOn is finishMemops without the heaps.
func (s *addressSpace) finishMemopsOn(buffers ...C.uintptr_t) error {
	for _, address := range buffers {
		if s.gpu == nil || address == 0 {
			continue
		}
		if _, inHeap := s.heaps.Find(uint64(address)); inHeap || !onlyOnGPU(address) {
			continue
		}
		if err := s.heaps.Memory.FinishMemopsOn(uint64(address)); err != nil {
			return err
		}
	}
	return nil
}

// forReading refers to count elements for read, once the program's copies to them have finished.
func (s *addressSpace) forReading(address C.uintptr_t, count, size uint64) (memref.Ref, error) {
	ref, err := s.locate(address, count, size, managedAsHost)
	if err == nil && ref.OnDevice() {
		err = s.finishMemops(address)
	}
	return ref, err
}

// forWriting is forReading for write.
func (s *addressSpace) forWriting(address C.uintptr_t, count, size uint64) (memref.Ref, error) {
	ref, err := s.locateDestination(address, count, size, managedAsHost)
	if err == nil && ref.OnDevice() {
		err = s.finishMemops(address)
	}
	return ref, err
}

// read fills packed with elements of from that lie stride apart, from the first on.
func (s *addressSpace) read(packed []byte, from memref.Ref, stride int) error {
	return s.copyStrided(packed, from, stride, false)
}

// write is the reverse of read.
func (s *addressSpace) write(to memref.Ref, stride int, packed []byte) error {
	return s.copyStrided(packed, to, stride, true)
}

func (s *addressSpace) copyStrided(packed []byte, ref memref.Ref, stride int, writes bool) error {
	size := ref.ElementSize()
	if ref.OnDevice() {
		return s.heaps.Memory.CopyStrided(background, packed, ref.Address(), uint64(size), uint64(stride*size), writes)
	}
	if stride == 1 {
		size = len(packed)
	}
	for at := 0; at < len(packed); at += size {
		element := ref.Bytes()[at*stride:][:size]
		if writes {
			copy(element, packed[at:])
		} else {
			copy(packed[at:], element)
		}
	}
	return nil
}

//export goCheckDestination
func goCheckDestination(local C.uintptr_t, count, size C.size_t) C.int {
	_, err := self.memory.locateDestination(local, uint64(count), uint64(size), managedAsHost)
	return status(err)
}

//export goWrite
func goWrite(local, fromHost C.uintptr_t, bytes C.size_t) C.int {
	to, err := self.memory.forWriting(local, uint64(bytes), 1)
	if err == nil {
		err = self.memory.write(to, 1, hostBytes(fromHost, int(bytes)))
	}
	return status(err)
}
