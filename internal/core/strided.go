package core

import (
	"context"
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy"
)

// Strides describes a transfer of N elements, which lie Remote elements apart on the peer, and Local apart
// from the start of the local end.
type Strides struct{ N, Remote, Local int }

// contiguous reports whether the elements lie end to end on both PEs.
func (s Strides) contiguous() bool { return s.N <= 1 || s.Remote == 1 && s.Local == 1 }

func (r *RMA) checkStrided(rank int, remote *memref.Ref, index int, local *memref.Ref, s Strides) error {
	switch err := r.heaps.CheckRank(rank); {
	case err != nil:
		return err
	case s.Remote < 1 || s.Local < 1 || s.N < 0:
		return fmt.Errorf("%w: %d elements with strides %d and %d; a stride is 1 or more", errs.ErrOutOfRange, s.N, s.Remote, s.Local)
	case !remote.HoldsStrided(index, s.Remote, s.N):
		return fmt.Errorf("with stride %d: %w", s.Remote, remote.RangeError(index, s.N))
	case !local.HoldsStrided(0, s.Local, s.N):
		return fmt.Errorf("%w: %d elements with stride %d, in a slice of %d", errs.ErrOutOfRange, s.N, s.Local, local.Count())
	}
	return nil
}

// stridedTransfer describes a strided transfer whose local end is host memory.
func stridedTransfer(rank int, remote *memref.Ref, index int, local []byte, s Strides) proxy.Transfer {
	size := remote.ElementSize()
	return proxy.Transfer{
		Rank: rank, Remote: remote.HeapAddress(index), Length: uint64(size), Data: local, Blocking: true,
		More: s.N - 1, Stride: uint64(s.Remote * size), DataStride: uint64(s.Local * size),
	}
}

// PutStrided is a blocking Put with strides.
func (r *RMA) PutStrided(rank int, dst *memref.Ref, index int, src *memref.Ref, s Strides) error {
	if err := r.checkStrided(rank, dst, index, src, s); err != nil {
		return fmt.Errorf("strided put to PE %d: %w", rank, err)
	}
	if s.contiguous() {
		all := src.Sub(0, s.N)
		return r.Put(rank, dst, index, &all, nil, true)
	}
	if src.OnDevice() { // the proxy strides only through host memory
		for i := range s.N {
			element := src.Sub(i*s.Local, 1)
			if err := r.Put(rank, dst, index+i*s.Remote, &element, nil, false); err != nil {
				return err
			}
		}
		return r.Quiet(context.Background())
	}
	c := stridedTransfer(rank, dst, index, src.Bytes(), s)
	peer := r.enterMapped(rank, dst.OnDevice(), false)
	if peer == nil {
		return r.engine.Put(&c, nil)
	}
	words.StoreStrided(peer.Host.Bytes[c.Remote:], c.Data, uint64(s.N), c.Length, c.Stride, c.DataStride)
	return r.finishMappedPut(rank, peer, uint64(s.N), c.Length, nil)
}

// GetStrided is a blocking Get with strides.
func (r *RMA) GetStrided(ctx context.Context, dst *memref.Ref, rank int, src *memref.Ref, index int, s Strides) error {
	if err := r.checkStrided(rank, src, index, dst, s); err != nil {
		return fmt.Errorf("strided get from PE %d: %w", rank, err)
	}
	if s.contiguous() {
		all := dst.Sub(0, s.N)
		return r.Get(ctx, &all, rank, src, index, true)
	}
	if dst.OnDevice() { // the proxy strides only through host memory
		for i := range s.N {
			element := dst.Sub(i*s.Local, 1)
			if err := r.Get(ctx, &element, rank, src, index+i*s.Remote, false); err != nil {
				return err
			}
		}
		return r.Quiet(ctx)
	}
	c := stridedTransfer(rank, src, index, dst.Bytes(), s)
	peer := r.enterMapped(rank, src.OnDevice(), false)
	switch {
	case peer == nil && c.Length != 0 && c.Stride <= maxCoveredStride:
		return r.getCovering(ctx, &c)
	case peer == nil:
		return r.engine.Get(ctx, &c)
	}
	words.LoadStrided(c.Data, peer.Host.Bytes[c.Remote:], uint64(s.N), c.Length, c.DataStride, c.Stride)
	r.finishMappedGet(rank, uint64(s.N), c.Length)
	return nil
}

// maxCoveredStride is the stride in bytes up to which it is quicker to fetch the gaps too than to ask for each element.
const maxCoveredStride = 64

// coverPiece is about how much one contiguous get covers. Even with the remainder that getCovering adds, such a get is
// short enough to travel in messages, which keep each word whole.
const coverPiece = 12 << 10

type coverBuffer [512 << 10]byte

var coverBuffers = sync.Pool{New: func() any { return new(coverBuffer) }}

// getCovering does a strided get by contiguous gets of the ranges that cover its elements.
func (r *RMA) getCovering(ctx context.Context, c *proxy.Transfer) error {
	buffer := coverBuffers.Get().(*coverBuffer)
	defer coverBuffers.Put(buffer)
	all, most := uint64(c.More+1), uint64(len(buffer))/c.Stride
	for first := uint64(0); first < all; first += most {
		n := min(most, all-first)
		cover := buffer[:(n-1)*c.Stride+c.Length]
		pieces := (n*c.Stride + coverPiece - 1) / coverPiece // of one length, so each overlaps the next by the remainder
		step := n / pieces * c.Stride
		part := proxy.Transfer{
			Rank: c.Rank, Remote: c.Remote + first*c.Stride, Length: uint64(len(cover)) - (pieces-1)*step, Data: cover, Blocking: true,
			More: int(pieces - 1), Stride: step, DataStride: step,
		}
		if err := r.engine.Get(ctx, &part); err != nil {
			return err
		}
		words.StoreStrided(c.Data[first*c.DataStride:], cover, n, c.Length, c.DataStride, c.Stride)
	}
	return nil
}
