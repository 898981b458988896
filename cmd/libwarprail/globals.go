package main

// #include "globals.h"
import "C"

import (
	"fmt"
	"syscall"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
)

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

// shareGlobals makes the executable's global variables symmetric, as OpenSHMEM has them. They become the first
// allocation, which lies at the start of the host heap.
func (p *process) shareGlobals(globals C.wr_globals) error {
	if globals.too_many {
		return fmt.Errorf("%w: the executable has globals in over %d separate writable segments", errs.ErrNotSupported, C.WR_MAX_SEGMENTS)
	}
	if globals.size == 0 {
		return nil
	}
	if _, err := p.allocArray(memref.Host, int(globals.size)); err != nil {
		return err
	}
	fd, reserve, offset, err := p.pe.Heaps().Self.HeapFile()
	if err != nil {
		return err
	}
	if err := errno("make the globals symmetric", C.wr_share_globals(C.int(fd), C.int64_t(reserve), C.int64_t(offset))); err != nil {
		return err
	}
	C.wr.globals = globals
	return p.barrier()
}
