package core

import (
	"fmt"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy"
)

// Pages is shmem.Pages: page From[i] of the source goes to page To[i], and each has Len elements.
type Pages struct {
	Len      int
	To, From []int
}

// PutPages copies pages of src, which is symmetric and may be nil, to pages of dst on the PE with that rank.
// It then sends the signal, unless that is nil.
func (r *RMA) PutPages(rank int, dst, src *memref.Ref, pages Pages, signal *Signal, blocking bool) error {
	if err := r.checkPages(rank, dst, src, pages, signal); err != nil {
		return fmt.Errorf("put pages to PE %d: %w", rank, err)
	}
	if dst.ElementSize() == 0 || len(pages.To) == 0 {
		none := src.Sub(0, 0)
		return r.Put(rank, dst, 0, &none, signal, blocking)
	}
	if signal != nil {
		race.Release()
	}
	if peer := r.enterMapped(rank, dst.OnDevice() || src.OnDevice(), signal != nil); peer != nil {
		to, from, length := peer.Host.Bytes[dst.HeapAddress(0):], src.Bytes(), pages.Len*dst.ElementSize()
		for i, page := range pages.To {
			words.Store(to[page*length:], from[pages.From[i]*length:][:length])
		}
		return r.finishMappedPut(rank, peer, uint64(len(pages.To)), uint64(length), signal)
	}
	firstPage := src.Sub(0, pages.Len)
	c := proxy.Transfer{Rank: rank, Remote: dst.HeapAddress(0), Length: uint64(firstPage.Len()), Blocking: blocking}
	c.Data, c.Local = firstPage.LocalEnd()
	if signal == nil {
		return r.engine.PutPages(&c, pages.To, pages.From, nil)
	}
	then := signal.forProxy()
	return r.engine.PutPages(&c, pages.To, pages.From, &then)
}

func (r *RMA) checkPages(rank int, dst, src *memref.Ref, pages Pages, signal *Signal) error {
	if err := r.heaps.CheckRank(rank); err != nil {
		return err
	}
	if pages.Len < 1 {
		return fmt.Errorf("%w: a page of %d elements; Len is 1 or more", errs.ErrOutOfRange, pages.Len)
	}
	if len(pages.To) != len(pages.From) {
		return fmt.Errorf("%w: To has %d pages and From has %d", errs.ErrOutOfRange, len(pages.To), len(pages.From))
	}
	if err := r.checkPageList(dst, "To", pages.To, pages.Len); err != nil {
		return err
	}
	if err := r.checkPageList(src, "From", pages.From, pages.Len); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if signal == nil {
		return nil
	}
	if err := r.heaps.CheckRange(signal.Word, signal.Index, 1); err != nil {
		return fmt.Errorf("signal: %w", err)
	}
	return nil
}

// checkPageList checks that an array of this PE has the pages in the list of that name, each of length elements.
func (r *RMA) checkPageList(array *memref.Ref, name string, list []int, length int) error {
	if err := r.heaps.CheckRange(array, 0, 0); err != nil {
		return err
	}
	count := array.Count() / length
	for i, page := range list {
		if uint(page) >= uint(count) {
			return fmt.Errorf("%w: %s[%d] is page %d, in an array of %d pages of %d elements", errs.ErrOutOfRange, name, i, page, count, length)
		}
	}
	return nil
}
