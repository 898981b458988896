package main

import (
	"context"

	"github.com/warprail/warprail/pkg/shmem"
)

// host is the worker of a PE without a GPU. Its proxy sends while it computes; to a mapped PE, the
// call itself copies.
type host struct{ *cache }

// value stands for what the model computes for word i of a layer.
func (l layer) value(i int) uint64 {
	return uint64(l.request) * (uint64(l.number*l.pages*l.words+int64(i))*0x9e3779b97f4a7c15 | 1)
}

func (h host) list(l layer, rank int) []int { return h.tables.Local()[h.table(l, rank):][:l.pages] }

func (h host) page(number int) []uint64 { return h.pool.Local()[number*h.words:][:h.words] }

func (h host) compute(l layer) error {
	for n, number := range h.list(l, h.pe.Rank()) {
		page := h.page(number)
		for i := range page {
			page[i] = l.value(n*h.words + i)
		}
	}
	return nil
}

func (h host) send(l layer) error {
	pages := shmem.Pages{Len: h.words, To: h.list(l, decodePE), From: h.list(l, prefillPE)}
	return h.pool.PutPagesNBI(decodePE, h.pool, pages, shmem.Signal{Word: h.signals, Index: h.arrived(l), Value: uint64(l.pages), Add: true})
}

func (host) finish(context.Context) error { return nil }

func (h host) check(_ context.Context, l layer) (wrong uint64, _ error) {
	for n, number := range h.list(l, h.pe.Rank()) {
		for i, word := range h.page(number) {
			if word != l.value(n*h.words+i) {
				wrong++
			}
		}
	}
	return wrong, nil
}
