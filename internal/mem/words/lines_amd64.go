package words

import "unsafe"

// lines copies n > 0 lines of 64 bytes, upwards.
//
//go:noescape
func lines(dst, src unsafe.Pointer, n uintptr)
