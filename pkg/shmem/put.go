package shmem

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/words"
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
// copy if it is part of an array's Local, or of a slice given to Register.
func (a *Array[T]) Put(rank, index int, src []T) error {
	return a.b.put(&proxy.Transfer{Rank: rank, Data: bytesOf(src), Blocking: true}, index, len(src), nil)
}

// P is Put for one element.
func (a *Array[T]) P(rank, index int, value T) error { return a.Put(rank, index, []T{value}) }

// PutNBI is Put, except that src must stay unchanged until a Quiet or Barrier has returned.
// It waits only while the PE's queues are full.
func (a *Array[T]) PutNBI(rank, index int, src []T) error {
	return a.b.put(&proxy.Transfer{Rank: rank, Data: bytesOf(src)}, index, len(src), nil)
}

// PutSignal is Put, and then a signal that the target sees only after all of the data.
// With an empty src it sends the signal alone.
func (a *Array[T]) PutSignal(rank, index int, src []T, signal Signal) error {
	return a.b.put(&proxy.Transfer{Rank: rank, Data: bytesOf(src), Blocking: true}, index, len(src), &signal)
}

// PutSignalNBI is PutSignal on the terms of PutNBI.
func (a *Array[T]) PutSignalNBI(rank, index int, src []T, signal Signal) error {
	return a.b.put(&proxy.Transfer{Rank: rank, Data: bytesOf(src)}, index, len(src), &signal)
}

// PutFrom is Put from n of this PE's elements of src, from the index from on. It is the way to send
// from the device heap.
func (a *Array[T]) PutFrom(rank, index int, src *Array[T], from, n int) error {
	return a.putFrom(&proxy.Transfer{Rank: rank, Blocking: true}, index, src, from, n, nil)
}

// PutFromNBI is PutFrom on the terms of PutNBI.
func (a *Array[T]) PutFromNBI(rank, index int, src *Array[T], from, n int) error {
	return a.putFrom(&proxy.Transfer{Rank: rank}, index, src, from, n, nil)
}

// PutSignalFrom is PutFrom with a signal, as in PutSignal.
func (a *Array[T]) PutSignalFrom(rank, index int, src *Array[T], from, n int, signal Signal) error {
	return a.putFrom(&proxy.Transfer{Rank: rank, Blocking: true}, index, src, from, n, &signal)
}

// PutSignalFromNBI is PutSignalFrom on the terms of PutNBI.
func (a *Array[T]) PutSignalFromNBI(rank, index int, src *Array[T], from, n int, signal Signal) error {
	return a.putFrom(&proxy.Transfer{Rank: rank}, index, src, from, n, &signal)
}

func (a *Array[T]) putFrom(p *proxy.Transfer, index int, src *Array[T], from, n int, signal *Signal) error {
	if err := owned(a.b.pe, src, from, n); err != nil {
		return fmt.Errorf("put to PE %d: source: %w", p.Rank, err)
	}
	p.Local = src.b.place(from)
	return a.b.put(p, index, n, signal)
}

// PutStrided is Put for n elements that lie srcStride apart in src, and stride apart from index on.
// A stride is 1 or more.
func (a *Array[T]) PutStrided(rank, index, stride int, src []T, srcStride, n int) error {
	c := proxy.Transfer{Rank: rank, Data: bytesOf(src), Blocking: true}
	if err := a.b.aimStrided(&c, index, stride, len(src), srcStride, n); err != nil {
		return fmt.Errorf("strided put to PE %d: %w", rank, err)
	}
	return a.b.send(&c, nil)
}

// Signal updates a word on the PE with that rank, and is ordered with earlier puts only by Fence.
func (pe *PE) Signal(rank int, signal Signal) error {
	if err := owned(pe, signal.Word, signal.Index, 1); err != nil {
		return fmt.Errorf("signal to PE %d: %w", rank, err)
	}
	return signal.Word.PutSignal(rank, signal.Index, nil, signal)
}

func (b *block) put(c *proxy.Transfer, index, n int, signal *Signal) error {
	if !b.aim(c, index, n) {
		return b.misaimed("put to", c.Rank, index, n)
	}
	if signal == nil {
		return b.send(c, nil)
	}
	if err := owned(b.pe, signal.Word, signal.Index, 1); err != nil {
		return fmt.Errorf("put to PE %d: signal: %w", c.Rank, err)
	}
	raceRelease()
	return b.send(c, &proxy.Signal{Word: signal.Word.b.address(signal.Index), Value: signal.Value, Add: signal.Add})
}

// send stores what it can in a mapped PE's host heap, and leaves the rest to the engine.
func (b *block) send(c *proxy.Transfer, signal *proxy.Signal) error {
	pe := b.pe
	near := b.enterNearby(c.Rank, c.Local, signal != nil)
	if near == nil {
		return pe.engine.Put(c, signal)
	}
	heap, src := near.Host.Bytes, pe.bytesAt(c)
	words.Store(heap[c.Remote:], src[:c.Length])
	for i := uint64(1); i <= uint64(c.More); i++ {
		words.Store(heap[c.Remote+i*c.Stride:], src[i*c.DataStride:][:c.Length])
	}
	if c.Length != 0 {
		pe.direct[c.Rank].puts.add(uint64(c.More)+1, c.Length)
	}
	return pe.leaveNearby(c.Rank, near, signal)
}

// leaveNearby ends a put that enterNearby has let in, with the signal unless that is nil.
func (pe *PE) leaveNearby(rank int, near *ipc.Peer, signal *proxy.Signal) error {
	if signal != nil && proxy.InHeap(signal.Word).Area == proxy.HostHeap {
		op := amo.Op{Kind: amo.Swap | amo.Wide, Operand: signal.Value}
		if signal.Add {
			op.Kind = amo.Add | amo.Wide
		}
		op.Apply(unsafe.Pointer(&near.Host.Bytes[signal.Word]))
		pe.direct[rank].atomics.Add(1)
		signal = nil
	}
	near.Wake()
	if pe.mapped.RUnlock(); signal == nil {
		return nil
	}
	return pe.engine.Put(&proxy.Transfer{Rank: rank}, signal)
}
