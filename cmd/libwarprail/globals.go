package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"syscall"

	"github.com/warprail/warprail/pkg/shmem"
)

// globals are the executable's global variables, which OpenSHMEM makes symmetric.
type globals struct{ pages C.wr_range }

func (g globals) size() uint64 { return uint64(g.pages.size) }

func (p *process) findGlobals() globals {
	if p.nvshmem {
		return globals{}
	}
	return globals{C.wr_find_globals()}
}

func errno(what string, failure C.int) error {
	if failure == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", what, syscall.Errno(failure))
}

// shareGlobals makes them the first allocation, which lies at the start of the heap.
func (p *process) shareGlobals(found globals) error {
	globals := found.pages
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
