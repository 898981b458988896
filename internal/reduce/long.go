package reduce

/*
#cgo CFLAGS: -O3 -Wall -Wextra -Wno-unused-parameter
#cgo noescape warprail_reduce
#cgo nocallback warprail_reduce
#include "loops.h"
*/
import "C"

import "unsafe"

// wide says that the processor has AVX2 and F16C.
var wide = bool(C.warprail_reduce_has_wide())

func inC(dst, a, b []byte, t Type, op Op, wide bool) {
	C.warprail_reduce(unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(a)),
		unsafe.Pointer(unsafe.SliceData(b)), C.size_t(len(dst)), C.int(t), C.int(op), C.bool(wide))
}
