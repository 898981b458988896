//go:build !amd64

package scatter

import "unsafe"

func words(base unsafe.Pointer, pairs *[2]uint64, n int, key uint64) {
	for _, pair := range unsafe.Slice(pairs, n) {
		*(*uint64)(unsafe.Add(base, pair[0]^key)) = pair[1]
	}
}
