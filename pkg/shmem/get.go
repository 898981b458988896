package shmem

import (
	"context"
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy"
)

// Get fills dst with the elements from index on of the PE with that rank, and returns when they are
// there. dst may be any slice; a long one is filled without a copy if it is part of an array's Local,
// or of a slice given to Register. Only then can data still arrive after an error.
func (a *Array[T]) Get(ctx context.Context, dst []T, rank, index int) error {
	return a.b.get(ctx, &proxy.Transfer{Rank: rank, Data: bytesOf(dst), Blocking: true}, index, len(dst))
}

// GetNBI is Get, except that dst is filled, and must be left alone, until a Quiet or Barrier has
// returned nil. It waits only while the PE's queues are full.
func (a *Array[T]) GetNBI(dst []T, rank, index int) error {
	return a.b.get(context.Background(), &proxy.Transfer{Rank: rank, Data: bytesOf(dst)}, index, len(dst))
}

// G is Get for one element.
func (a *Array[T]) G(ctx context.Context, rank, index int) (value T, err error) {
	b, bytes := &a.b, unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value))
	if !b.reaches(rank, index, 1) {
		return value, b.misaimed("get from", rank, index, 1)
	}
	if near := b.enterNearby(rank, proxy.Place{}, false); near != nil {
		words.Load(bytes, near.Host.Bytes[b.at(index):])
		b.pe.mapped.RUnlock()
		b.pe.direct[rank].gets.add(1, b.size)
		return value, nil
	}
	if b.size > 8 {
		one := make([]T, 1)
		if err := a.Get(ctx, one, rank, index); err != nil {
			return value, err
		}
		return one[0], nil
	}
	word, err := b.pe.engine.GetWord(ctx, rank, b.address(index), b.size)
	var got [8]byte
	binary.LittleEndian.PutUint64(got[:], word)
	copy(bytes, got[:])
	return value, err
}

// GetInto is Get for n elements, into this PE's elements of dst from the index to on. It is the way
// to fill the device heap.
func (a *Array[T]) GetInto(ctx context.Context, dst *Array[T], to, rank, index, n int) error {
	return a.getInto(ctx, &proxy.Transfer{Rank: rank, Blocking: true}, dst, to, index, n)
}

// GetIntoNBI is GetInto on the terms of GetNBI.
func (a *Array[T]) GetIntoNBI(dst *Array[T], to, rank, index, n int) error {
	return a.getInto(context.Background(), &proxy.Transfer{Rank: rank}, dst, to, index, n)
}

// GetStrided is Get for n elements that lie stride apart from index on, and dstStride apart in dst.
// A stride is 1 or more.
func (a *Array[T]) GetStrided(ctx context.Context, dst []T, dstStride, rank, index, stride, n int) error {
	c := proxy.Transfer{Rank: rank, Data: bytesOf(dst), Blocking: true}
	if err := a.b.aimStrided(&c, index, stride, len(dst), dstStride, n); err != nil {
		return fmt.Errorf("strided get from PE %d: %w", rank, err)
	}
	return a.b.receive(ctx, &c)
}

func (a *Array[T]) getInto(ctx context.Context, c *proxy.Transfer, dst *Array[T], to, index, n int) error {
	if err := owned(a.b.pe, dst, to, n); err != nil {
		return fmt.Errorf("get from PE %d: destination: %w", c.Rank, err)
	}
	c.Local = dst.b.place(to)
	return a.b.get(ctx, c, index, n)
}

func (b *block) get(ctx context.Context, c *proxy.Transfer, index, n int) error {
	if !b.aim(c, index, n) {
		return b.misaimed("get from", c.Rank, index, n)
	}
	return b.receive(ctx, c)
}

func (b *block) receive(ctx context.Context, c *proxy.Transfer) error {
	near := b.enterNearby(c.Rank, c.Local, false)
	if near == nil {
		return b.pe.engine.Get(ctx, c)
	}
	dst := b.pe.bytesAt(c)
	for i := range uint64(c.More) + 1 {
		words.Load(dst[i*c.DataStride:][:c.Length], near.Host.Bytes[c.Remote+i*c.Stride:])
	}
	b.pe.mapped.RUnlock()
	b.pe.direct[c.Rank].gets.add(uint64(c.More)+1, c.Length)
	return nil
}
