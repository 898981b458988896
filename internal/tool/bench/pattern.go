package bench

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"
)

var errCorrupt = errors.New("wrong data arrived")

// word is the ith word of a seed's pattern. Distinct sums of seed and i give distinct words, and
// only a sum of zero gives zero. kernels.cu has a copy.
func word(seed, i uint64) uint64 {
	x := (seed + i) * 0x9e3779b97f4a7c15
	return x ^ x>>32
}

// seeds hands out seeds so far apart that no two patterns share a word.
type seeds struct{ trials uint64 }

func (s *seeds) renew() { s.trials++ }

func (s *seeds) seed(rank int) uint64 { return (s.trials<<12|uint64(rank))<<32 | 1 }

// rateWords is how many words scatter permutes.
const rateWords = 1 << 21

// scatter is a random-looking permutation for each key. kernels.cu has a copy.
func scatter(key, i uint32) uint32 {
	const mask = rateWords - 1
	x := (i + key) * 0x9e3779b1 & mask
	x = (x ^ x>>11) * 0x85ebca6b & mask
	x = (x ^ x>>10) * 0xc2b2ae35 & mask
	return x ^ x>>11
}

// content fills dst with some data's words, from the first on.
type content func(dst []uint64, first uint64)

func pattern(seed uint64) content { return flipped(seed, 0) }

// poison differs from the seed's pattern in every bit.
func poison(seed uint64) content { return flipped(seed, ^uint64(0)) }

func flipped(seed, bits uint64) content {
	return func(dst []uint64, first uint64) {
		for i := range dst {
			dst[i] = word(seed, first+uint64(i)) ^ bits
		}
	}
}

type element interface{ byte | uint64 | float32 }

func recast[To, From element](s []From) []To {
	size := uintptr(len(s)) * unsafe.Sizeof(From(0))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), size/unsafe.Sizeof(To(0)))
}

// pieces calls visit with the first n elements of c, a cache's worth at a time.
func pieces[T element](c content, n int, visit func(index int, piece []T) error) error {
	size := int(unsafe.Sizeof(T(0)))
	words := make([]uint64, min((n*size+7)/8, 1<<16))
	piece := recast[T](words)
	for index := 0; index < n; index += len(piece) {
		c(words, uint64(index*size/8))
		if err := visit(index, piece[:min(len(piece), n-index)]); err != nil {
			return err
		}
	}
	return nil
}

// store is memory that may be on a GPU.
type store[T element] interface {
	CopyIn(index int, src []T) error
	origin[T]
}

// origin is a store that is only read.
type origin[T element] interface {
	CopyOut(dst []T, index int) error
}

// fill writes c over this PE's first n elements.
func fill[T element](a store[T], n int, c content) error { return pieces(c, n, a.CopyIn) }

// verify compares this PE's first n elements with c.
func verify[T element](a origin[T], n int, c content) error {
	var got []T
	return pieces(c, n, func(index int, want []T) error {
		if got == nil {
			got = make([]T, len(want))
		}
		got = got[:len(want)]
		if err := a.CopyOut(got, index); err != nil || bytes.Equal(recast[byte](got), recast[byte](want)) {
			return err
		}
		i := 0
		for got[i] == want[i] {
			i++
		}
		return fmt.Errorf("%w: element %d of %d is %#x, and should be %#x", errCorrupt, index+i, n, got[i], want[i])
	})
}
