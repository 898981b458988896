// Package words copies to and from memory that others use meanwhile. The built-in copy may split a
// word, or store it twice and so overwrite what a reader has stored there in reply.
package words

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

// Store copies src to dst, with one store for each aligned word of 2, 4 or 8 bytes in dst.
func Store(dst, src []byte) {
	to := unsafe.Pointer(unsafe.SliceData(dst[:len(src)]))
	move(to, unsafe.Pointer(unsafe.SliceData(src)), uintptr(len(src)), uintptr(to))
}

// Load fills dst from src, with one load for each aligned word of 2, 4 or 8 bytes in src.
func Load(dst, src []byte) {
	from := unsafe.Pointer(unsafe.SliceData(src[:len(dst)]))
	move(unsafe.Pointer(unsafe.SliceData(dst)), from, uintptr(len(dst)), uintptr(from))
}

// StoreRelease stores a word that a device polls, after all earlier stores. Unlike an atomic store on x86, it does not
// wait for those. The race detector sees no synchronisation in it.
func StoreRelease(word *uint64, value uint64) {
	if runtime.GOARCH == "amd64" {
		*word = value
	} else {
		atomic.StoreUint64(word, value)
	}
}

// move copies n bytes in steps that are aligned on the side that others use, whose address is shared.
func move(dst, src unsafe.Pointer, n, shared uintptr) {
	if uintptr(dst)-uintptr(src) < n && dst != src { // a put to self, just above its source
		staged := append([]byte(nil), unsafe.Slice((*byte)(src), n)...)
		src = unsafe.Pointer(&staged[0])
	}
	for at := uintptr(0); at < n; {
		to, from := unsafe.Add(dst, at), unsafe.Add(src, at)
		switch address, left := shared+at, n-at; {
		case address%64 == 0 && left >= 128:
			lines(to, from, left/64)
			at += left &^ 63
		case address%8 == 0 && left >= 8:
			*(*uint64)(to) = *(*uint64)(from)
			at += 8
		case address%4 == 0 && left >= 4:
			*(*uint32)(to) = *(*uint32)(from)
			at += 4
		case address%2 == 0 && left >= 2:
			*(*uint16)(to) = *(*uint16)(from)
			at += 2
		default:
			*(*byte)(to) = *(*byte)(from)
			at++
		}
	}
}
