package main

// #include "calls.h"
import "C"

import "github.com/warprail/warprail/internal/core/memref"

// This file lets the CPU read and fill the program's buffers, which may be GPU memory.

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
	to, err := self.memory.locateDestination(local, uint64(bytes), 1, managedAsHost)
	if err == nil {
		err = self.memory.write(to, 1, hostBytes(fromHost, int(bytes)))
	}
	return status(err)
}
