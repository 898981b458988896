// Package scatter stores words all over a large heap, as fast as cache misses allow.
package scatter

import "unsafe"

// Words stores, in order, each pair[1] at the aligned address base + (pair[0] ^ key).
func Words(base unsafe.Pointer, pairs [][2]uint64, key uint64) {
	if len(pairs) > 0 {
		words(base, &pairs[0], len(pairs), key)
	}
}
