//go:build !amd64

package words

import "unsafe"

func lines(dst, src unsafe.Pointer, n uintptr) {
	to := unsafe.Slice((*uint64)(dst), 8*n)
	for i, word := range unsafe.Slice((*uint64)(src), 8*n) {
		to[i] = word
	}
}
