package reduce

/*
#cgo CFLAGS: -O3 -Wall -Wextra -Wno-unused-parameter
#cgo noescape warprail_reduce
#cgo nocallback warprail_reduce
#include "loops.h"
*/
import "C"

import "unsafe"

// hasAVX2 says that the processor has AVX2 and F16C.
var hasAVX2 = bool(C.warprail_reduce_has_avx2())

func inC(dst, a, b []byte, t Type, op Op, avx2 bool) {
	C.warprail_reduce(chars(dst), chars(a), chars(b), C.size_t(len(dst)), C.int(t), C.int(op), C.bool(avx2))
}

// chars gives a pointer that cgo need not check, as it would an untyped one.
func chars(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }
