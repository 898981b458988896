package main

// #include "globals.h"
import "C"

import (
	"fmt"
	"syscall"

	"github.com/warprail/warprail/pkg/shmem"
)

// globals are the executable's global variables, which OpenSHMEM makes symmetric.
type globals struct{ found C.wr_globals }

func (g globals) size() uint64 { return uint64(g.found.size) }

func (p *process) findGlobals() globals {
	if p.nvshmem {
		return globals{}
	}
	return globals{C.wr_find_globals()}
}

// segmentAt returns the segment of the globals that holds an address, or an empty one.
func segmentAt(address C.uintptr_t) C.wr_segment {
	for _, s := range C.wr.globals.segments[:C.wr.globals.count] {
		if uint64(address-s.pages.base) < uint64(s.pages.size) {
			return s
		}
	}
	return C.wr_segment{}
}

func errno(what string, failure C.int) error {
	if failure == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", what, syscall.Errno(failure))
}

// shareGlobals makes them the first allocation, which lies at the start of the heap.
func (p *process) shareGlobals(g globals) error {
	globals := g.found
	if globals.too_many {
		return fmt.Errorf("%w: the executable has globals in over %d separate writable segments", shmem.ErrNotSupported, C.WR_MAX_SEGMENTS)
	}
	if globals.size == 0 {
		return nil
	}
	if _, err := shmem.Alloc[byte](background, p.pe, int(globals.size), shmem.Host); err != nil {
		return err
	}
	fd, offset, err := p.Self.HeapFile()
	if err != nil {
		return err
	}
	if err := errno("make the globals symmetric", C.wr_share_globals(C.int(fd), C.int64_t(offset))); err != nil {
		return err
	}
	C.wr.globals = globals
	return p.pe.Barrier(background)
}
