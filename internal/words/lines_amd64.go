package words

import "unsafe"

// lines copies n > 0 lines of 64 bytes, upwards.
//
//go:noescape
func lines(dst, src unsafe.Pointer, n uintptr)

// Prefetch starts bringing b into the cache.
//
//go:noescape
func Prefetch(b []byte)
