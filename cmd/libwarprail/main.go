// Command libwarprail is the C library, which scripts/build-library builds. It keeps one PE for the process.
//
// The C files do what needs only loads and stores: calls to mapped PEs, and queuing short puts for the
// others. They reach the Go files, and so the rest of warprail, through the functions in calls.h.
package main

/*
#cgo CFLAGS: -DWARPRAIL_BUILDING_LIBRARY -I${SRCDIR}/../../c/include -I${SRCDIR}/../../cuda/include
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include "calls.h"
*/
import "C"

import (
	"unsafe"

	_ "github.com/warprail/warprail/c"    // so that Go watches the headers
	_ "github.com/warprail/warprail/cuda" // likewise
)

func main() {}

// pointer is an address that C has given.
func pointer(address C.uintptr_t) unsafe.Pointer { return unsafe.Add(nil, address) }

// growStack leaves the goroutine with a stack of over depth times 64 KiB.
//
//go:noinline
func growStack(depth int) byte {
	var frame [64 << 10]byte
	if frame[depth] = 1; depth > 1 {
		frame[0] = growStack(depth - 1)
	}
	return frame[depth-1]
}

//export goPrepareThread
func goPrepareThread() { growStack(8) }
