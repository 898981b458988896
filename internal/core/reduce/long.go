package reduce

/*
#cgo CFLAGS: -O3 -Wall -Wextra -Wno-unused-parameter
#cgo noescape warprail_reduce
#cgo nocallback warprail_reduce
#cgo noescape warprail_convert
#cgo nocallback warprail_convert
#cgo noescape warprail_divide
#cgo nocallback warprail_divide
#include "loops.h"
*/
import "C"

import "unsafe"

// hasAVX2 says that the processor has AVX2 and F16C.
var hasAVX2 = bool(C.warprail_reduce_has_avx2())

func inC(dst, a, b []byte, t Type, op Op, avx2 bool) {
	C.warprail_reduce(chars(dst), chars(a), chars(b), C.size_t(len(dst)), C.int(t), C.int(op), C.bool(avx2))
}

// conversion is a step between 16-bit floats and float32s.
type conversion C.int

const (
	widen            conversion = C.kWiden
	widenAndAdd      conversion = C.kWidenAndAdd
	widenAndMultiply conversion = C.kWidenAndMultiply
	roundToNarrow    conversion = C.kRoundToNarrow
)

func convertInC(wide, narrow []byte, t Type, step conversion, avx2 bool) {
	C.warprail_convert(chars(wide), chars(narrow), C.size_t(len(narrow)/2), C.int(t), C.int(step), C.bool(avx2))
}

func divideInC(sums []byte, t Type, divisor int) {
	C.warprail_divide(chars(sums), C.size_t(len(sums)), C.int(t), C.int(divisor))
}

// chars gives a pointer that cgo need not check, as it would an untyped one.
func chars(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }
