package main

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/warprail/warprail/pkg/shmem"
)

// The ranks.
const (
	prefillPE = iota
	decodePE
)

// The requests.
const (
	unused    = iota // stands for the pages that nobody has had, which stay zero
	cancelled        // is streamed, and cancelled midway
	heir             // gets its pages, and is computed on the decode PE
	whole            // is streamed to its end
	requests
)

// model is the size of a request's cache.
type model struct {
	layers, pages, words int // pages in a layer, and words in a page
}

// layer is one layer of one request, and the kernels' Layer.
type layer struct{ request, number, pages, words int64 }

func (m model) layer(request, number int) layer {
	return layer{int64(request), int64(number), int64(m.pages), int64(m.words)}
}

// table is where in cache.tables the layer's pages on that PE are listed.
func (m model) table(l layer, rank int) int64 {
	return ((l.request*2+int64(rank))*int64(m.layers) + l.number) * l.pages
}

// Each request has signal words of its own, so none is ever reset.
func (m model) allowed(request int) int { return request * (m.layers + 2) }                      // layers that may be sent, or cancel
func (m model) ended(request int) int   { return m.allowed(request) + 1 }                        // 1 + the layers that were sent
func (m model) arrived(l layer) int     { return m.allowed(int(l.request)) + 2 + int(l.number) } // its pages

// cache is a PE's pool of pages, and what says where they go.
type cache struct {
	model
	pe      *shmem.PE
	pool    *shmem.Array[uint64]
	tables  *shmem.Array[int]
	signals *shmem.Array[uint64] // in the host heap, where Go's waits are cheap
	free    []int
}

// newCache is collective. The pool has room for three requests, and each PE shuffles its pages differently.
func newCache(ctx context.Context, pe *shmem.PE, m model, memory shmem.Memory) (c *cache, err error) {
	c = &cache{model: m, pe: pe}
	each := m.layers * m.pages
	if c.pool, err = shmem.Alloc[uint64](ctx, pe, 3*each*m.words, memory); err != nil {
		return nil, err
	}
	if c.tables, err = shmem.Alloc[int](ctx, pe, requests*2*each, memory); err != nil {
		return nil, err
	}
	if c.signals, err = shmem.Alloc[uint64](ctx, pe, m.allowed(requests), shmem.Host); err != nil {
		return nil, err
	}
	c.free = rand.New(rand.NewPCG(1, uint64(pe.Rank()))).Perm(3 * each)
	return c, nil
}

// take gives a request the pages that were released last, and enters them in its table.
func (c *cache) take(request int) ([]int, error) {
	rest := len(c.free) - c.layers*c.pages
	pages := slices.Clone(c.free[rest:])
	c.free = c.free[:rest]
	return pages, c.tables.CopyIn(int(c.table(c.layer(request, 0), c.pe.Rank())), pages)
}

// release takes back pages that nothing reads or writes any more.
func (c *cache) release(pages []int) { c.free = append(c.free, pages...) }

// worker computes and moves a cache's layers.
type worker interface {
	// compute starts to fill the layer's pages.
	compute(l layer) error
	// send starts to put them in the decode PE's once they are filled, and holds up no later compute.
	send(l layer) error
	// finish waits for what was started. A Quiet then covers the puts.
	finish(ctx context.Context) error
	// check returns how many of the layer's words are wrong.
	check(ctx context.Context, l layer) (uint64, error)
}
