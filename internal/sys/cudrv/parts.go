package cudrv

/*
#cgo noescape wr_cu_copy_parts
#cgo nocallback wr_cu_copy_parts
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// Part is a run of device memory, at an offset from some address. It is wr_part.
type Part = struct{ Offset, Length uint64 }

var (
	_ = [1]int{}[unsafe.Sizeof(Part{})-unsafe.Sizeof(C.wr_part{})]
	_ = [1]int{}[unsafe.Offsetof(Part{}.Length)-unsafe.Offsetof(C.wr_part{}.length)]
)

// CopyParts queues copies between the pinned bytes of host, one after another, and the parts: to the
// device if in is set, and then the parts must not overlap. From CUDA 13 on they take one driver call.
func (s *Stream) CopyParts(host []byte, base uint64, parts []Part, in bool) error {
	if s.closed {
		return errStreamClosed
	}
	var length uint64
	for _, part := range parts {
		length += part.Length
	}
	if length != uint64(len(host)) || length == 0 {
		return fmt.Errorf("copy parts: %w: they have %d bytes, and the host's end has %d", errs.ErrOutOfRange, length, len(host))
	}
	list := (*C.wr_part)(unsafe.Pointer(&parts[0]))
	return check("copy parts", C.wr_cu_copy_parts(s.ctx.handle, s.handle, first(host), C.uint64_t(base), list, C.size_t(len(parts)), C.bool(in)))
}
