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

// StoreStrided is Store for n elements of that size, which lie dstStride and srcStride bytes apart.
func StoreStrided(dst, src []byte, n, size, dstStride, srcStride uint64) {
	moveStrided(dst, src, n, size, dstStride, srcStride, true)
}

// LoadStrided is the same for Load.
func LoadStrided(dst, src []byte, n, size, dstStride, srcStride uint64) {
	moveStrided(dst, src, n, size, dstStride, srcStride, false)
}

func moveStrided(dst, src []byte, n, size, dstStride, srcStride uint64, stores bool) {
	if n == 0 {
		return
	}
	to := unsafe.Pointer(unsafe.SliceData(dst[:(n-1)*dstStride+size]))
	from := unsafe.Pointer(unsafe.SliceData(src[:(n-1)*srcStride+size]))
	shared, sharedStride := uintptr(from), srcStride
	if stores {
		shared, sharedStride = uintptr(to), dstStride
	}
	switch alignment := uint64(shared) | sharedStride; {
	case size == 8 && alignment%8 == 0:
		moveEach[uint64](to, from, n, dstStride, srcStride)
	case size == 4 && alignment%4 == 0:
		moveEach[uint32](to, from, n, dstStride, srcStride)
	default:
		for i := range n {
			move(unsafe.Add(to, i*dstStride), unsafe.Add(from, i*srcStride), uintptr(size), shared+uintptr(i*sharedStride))
		}
	}
}

func moveEach[T uint32 | uint64](to, from unsafe.Pointer, n, toStride, fromStride uint64) {
	for i := range n {
		*(*T)(unsafe.Add(to, i*toStride)) = *(*T)(unsafe.Add(from, i*fromStride))
	}
}

// longestRun is how many bytes are copied at a time. The runtime cannot stop a goroutine amid assembly code.
const longestRun = 1 << 20

// copyLines is lines behind the check of the stack, at which the runtime can stop the goroutine.
//
//go:noinline
func copyLines(dst, src unsafe.Pointer, n uintptr) { lines(dst, src, n) }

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
			run := min(left&^63, longestRun)
			copyLines(to, from, run/64)
			at += run
		case address%8 == 0 && left >= 32 && left < 128:
			*(*[2]uint64)(to) = *(*[2]uint64)(from)
			*(*[2]uint64)(unsafe.Add(to, 16)) = *(*[2]uint64)(unsafe.Add(from, 16))
			at += 32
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
