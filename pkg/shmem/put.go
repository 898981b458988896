package shmem

import (
	"fmt"

	"github.com/warprail/warprail/internal/proxy"
)

// Signal is an update of one word on the target PE, which follows a put's data.
type Signal struct {
	Word  *Array[uint64] // in either heap
	Index int
	Value uint64
	Add   bool // add Value to the word, in place of storing it
}

// Put copies src to the elements from index on, on the PE with that rank. It returns when src may
// change, which can be before the data arrives. src may be any slice; a long one goes without a
// copy if it is part of an array's Local.
func (a *Array[T]) Put(rank, index int, src []T) error {
	return a.b.put(&proxy.Put{Rank: rank, Data: bytesOf(src), Blocking: true}, index, len(src), nil)
}

// PutNBI is Put, except that src must stay unchanged until a Quiet or Barrier has returned.
// It waits only while the PE's queues are full.
func (a *Array[T]) PutNBI(rank, index int, src []T) error {
	return a.b.put(&proxy.Put{Rank: rank, Data: bytesOf(src)}, index, len(src), nil)
}

// PutSignal is Put, and then a signal that the target sees only after all of the data.
// With an empty src it sends the signal alone.
func (a *Array[T]) PutSignal(rank, index int, src []T, signal Signal) error {
	return a.b.put(&proxy.Put{Rank: rank, Data: bytesOf(src), Blocking: true}, index, len(src), &signal)
}

// PutSignalNBI is PutSignal on the terms of PutNBI.
func (a *Array[T]) PutSignalNBI(rank, index int, src []T, signal Signal) error {
	return a.b.put(&proxy.Put{Rank: rank, Data: bytesOf(src)}, index, len(src), &signal)
}

// PutFrom is Put from n of this PE's elements of src, from the index from on. It is the way to send
// from the device heap.
func (a *Array[T]) PutFrom(rank, index int, src *Array[T], from, n int) error {
	return a.putFrom(&proxy.Put{Rank: rank, Blocking: true}, index, src, from, n, nil)
}

// PutFromNBI is PutFrom on the terms of PutNBI.
func (a *Array[T]) PutFromNBI(rank, index int, src *Array[T], from, n int) error {
	return a.putFrom(&proxy.Put{Rank: rank}, index, src, from, n, nil)
}

// PutSignalFrom is PutFrom with a signal, as in PutSignal.
func (a *Array[T]) PutSignalFrom(rank, index int, src *Array[T], from, n int, signal Signal) error {
	return a.putFrom(&proxy.Put{Rank: rank, Blocking: true}, index, src, from, n, &signal)
}

// PutSignalFromNBI is PutSignalFrom on the terms of PutNBI.
func (a *Array[T]) PutSignalFromNBI(rank, index int, src *Array[T], from, n int, signal Signal) error {
	return a.putFrom(&proxy.Put{Rank: rank}, index, src, from, n, &signal)
}

func (a *Array[T]) putFrom(p *proxy.Put, index int, src *Array[T], from, n int, signal *Signal) error {
	if err := owned(a.b.pe, src, from, n); err != nil {
		return fmt.Errorf("put to PE %d: source: %w", p.Rank, err)
	}
	p.InHeap, p.From, p.Length = true, src.b.address(from), uint64(n)*src.b.size
	return a.b.put(p, index, n, signal)
}

// owned checks a range of an array that a call takes as an argument.
func owned[T any](pe *PE, a *Array[T], index, n int) error {
	switch {
	case a == nil || a.b.pe != pe:
		return fmt.Errorf("%w: the array is not one of PE %d's", ErrOutOfRange, pe.rank)
	case !a.b.holds(index, n):
		return a.b.refuse(index, n)
	}
	return nil
}

func (b *block) put(p *proxy.Put, index, n int, signal *Signal) error {
	if err := b.pe.checkRank(p.Rank); err != nil {
		return fmt.Errorf("put to PE %d at offset %d, length %d: %w", p.Rank, index, n, err)
	}
	if !b.holds(index, n) {
		return fmt.Errorf("put to PE %d: %w", p.Rank, b.refuse(index, n))
	}
	p.To = b.address(index)
	if signal != nil {
		if err := owned(b.pe, signal.Word, signal.Index, 1); err != nil {
			return fmt.Errorf("put to PE %d: signal: %w", p.Rank, err)
		}
		p.Signal, p.Word, p.Value, p.Add = true, signal.Word.b.address(signal.Index), signal.Value, signal.Add
		raceRelease()
	}
	return b.pe.engine.Put(p)
}
