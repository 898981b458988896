// Command libwarprail is the C library, which scripts/build-library builds. It keeps one PE for the process.
//
// A call passes through up to three layers:
//
//   - shmem_*.c is <shmem.h>, over the untyped calls of <warprail/c/core.h>. <nvshmem.h> inlines its own such layer.
//   - The other C files are those untyped calls. They turn symmetric pointers into heap addresses, and finish
//     what needs only loads and stores: calls to mapped PEs, and queuing short puts for the others.
//   - The Go files, which C enters through calls.h, put the rest in the terms of internal/core.
package main

/*
#cgo CFLAGS: -DWARPRAIL_BUILDING_LIBRARY -I${SRCDIR}/../../c/include -I${SRCDIR}/../../cuda/include
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include "calls.h"
*/
import "C"

import (
	_ "github.com/warprail/warprail/c"    // so that Go watches the headers
	_ "github.com/warprail/warprail/cuda" // likewise
)

func main() {}

// growStack leaves the goroutine with a stack of over depth times 64 KiB.
//
//go:noinline
func growStack(depth int) byte {
	var frame [64 << 10]byte
	frame[depth] = 1
	if depth > 1 {
		frame[0] = growStack(depth - 1)
	}
	return frame[depth-1]
}

// goPrepareThread gives the calling thread's goroutine a stack that the program's signal handlers fit on.
//
//export goPrepareThread
func goPrepareThread() { growStack(8) }
