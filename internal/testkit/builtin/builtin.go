// Package builtin runs the library's own kernels that are written over the device headers, without a GPU. They are
// compiled for the CPU, where each block is one OS thread.
package builtin

/*
#cgo CXXFLAGS: -std=c++17 -O1 -Wall -Wextra -I${SRCDIR}/../../../cuda/include -I${SRCDIR}/../../sys/cudrv/kernels
#cgo CFLAGS: -I${SRCDIR}/../../../cuda/include
#cgo LDFLAGS: -pthread
#include "builtin.h"
*/
import "C"

import (
	"fmt"
	"slices"
	"unsafe"

	_ "github.com/warprail/warprail/cuda" // so that a change to a header rebuilds this package
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Prepare checks a launch, and returns a function that runs it to its end.
func Prepare(l *cudrv.Launch) (run func(), err error) {
	name := append([]byte(l.Kernel), 0)
	kernel := C.builtin_find((*C.char)(unsafe.Pointer(&name[0])))
	if kernel == nil || int(kernel.argument_size) != len(l.Argument) || l.Blocks < 1 || l.Threads < 1 {
		return nil, fmt.Errorf("there is no kernel %s for %d blocks of %d threads, with %d bytes", l.Kernel, l.Blocks, l.Threads, len(l.Argument))
	}
	argument, blocks := slices.Clone(l.Argument), C.uint(l.Blocks)
	return func() { C.builtin_run(kernel, blocks, unsafe.Pointer(&argument[0])) }, nil
}
