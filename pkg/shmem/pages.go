package shmem

import (
	"fmt"

	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy"
)

// Pages pairs pages of two arrays. Page i of an array is its Len elements from i*Len on.
type Pages struct {
	Len      int   // elements in a page; 1 or more
	To, From []int // page From[i] of the source goes to page To[i]
}

// PutPages copies pages of this PE's src to pages of a on the PE with that rank, and then sends the
// signal, unless that is the zero Signal. The target sees it only after all of the pages. Either
// array may be in either heap. If To names a page twice, its bytes come from either source.
// A bad call changes no memory. PutPages returns when src may change, and does not keep the lists.
func (a *Array[T]) PutPages(rank int, src *Array[T], pages Pages, signal Signal) error {
	return a.putPages(&proxy.Transfer{Rank: rank, Blocking: true}, src, pages, signal)
}

// PutPagesNBI is PutPages on the terms of PutNBI. The lists may change as soon as it returns.
func (a *Array[T]) PutPagesNBI(rank int, src *Array[T], pages Pages, signal Signal) error {
	return a.putPages(&proxy.Transfer{Rank: rank}, src, pages, signal)
}

func (a *Array[T]) putPages(c *proxy.Transfer, src *Array[T], pages Pages, signal Signal) error {
	if err := a.checkPages(c.Rank, src, pages, signal); err != nil {
		return fmt.Errorf("put pages to PE %d: %w", c.Rank, err)
	}
	b, pe := &a.b, a.b.pe
	c.Remote, c.Local, c.Length = b.address(0), src.b.place(0), uint64(pages.Len)*b.size
	var then *proxy.Signal
	if signal.Word != nil {
		raceRelease()
		then = &proxy.Signal{Word: signal.Word.b.address(signal.Index), Value: signal.Value, Add: signal.Add}
	}
	if c.Length == 0 || len(pages.To) == 0 {
		c.Length = 0
		return b.send(c, then)
	}
	near := b.enterNearby(c.Rank, c.Local, then != nil)
	if near == nil {
		return pe.engine.PutPages(c, pages.To, pages.From, then)
	}
	to, from := near.Host.Bytes[c.Remote:], pe.bytesAt(c)
	for i, page := range pages.To {
		words.Store(to[uint64(page)*c.Length:], from[uint64(pages.From[i])*c.Length:][:c.Length])
	}
	pe.direct[c.Rank].puts.add(uint64(len(pages.To)), c.Length)
	return pe.leaveNearby(c.Rank, near, then)
}

func (a *Array[T]) checkPages(rank int, src *Array[T], pages Pages, signal Signal) error {
	pe := a.b.pe
	if err := pe.checkRank(rank); err != nil {
		return err
	}
	if pages.Len < 1 {
		return fmt.Errorf("%w: a page of %d elements; Len is 1 or more", ErrOutOfRange, pages.Len)
	}
	if len(pages.To) != len(pages.From) {
		return fmt.Errorf("%w: To has %d pages and From has %d", ErrOutOfRange, len(pages.To), len(pages.From))
	}
	if err := ownedPages(pe, a, "To", pages.To, pages.Len); err != nil {
		return err
	}
	if err := ownedPages(pe, src, "From", pages.From, pages.Len); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if signal == (Signal{}) {
		return nil
	}
	if err := owned(pe, signal.Word, signal.Index, 1); err != nil {
		return fmt.Errorf("signal: %w", err)
	}
	return nil
}

// ownedPages is owned for a list, of that name, of pages of that length.
func ownedPages[T any](pe *PE, a *Array[T], name string, list []int, length int) error {
	if err := owned(pe, a, 0, 0); err != nil {
		return err
	}
	count := a.b.count / length
	for i, page := range list {
		if uint(page) >= uint(count) {
			return fmt.Errorf("%w: %s[%d] is page %d, in an array of %d pages of %d elements", ErrOutOfRange, name, i, page, count, length)
		}
	}
	return nil
}
