package scatter

import "unsafe"

//go:noescape
func words(base unsafe.Pointer, pairs *[2]uint64, n int, key uint64)
