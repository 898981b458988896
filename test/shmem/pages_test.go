package shmem_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

var pagesSpoiled = bytes.Repeat([]byte{0xee}, PagesSpan)

func TestPagesArriveBeforeTheirSignal(t *testing.T) {
	seed := testenv.Seed(t) - 1
	Everywhere(t, func(t *testing.T, cfg Config) {
		seed++
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			r := NewPagesRig(t, pe)
			for _, c := range PagesCases(seed) {
				r.Try(c, 1, func() {
					put, pages := r.Data[c.Dest].PutPagesNBI, shmem.Pages{Len: c.Len, To: slices.Clone(c.To), From: slices.Clone(c.From)}
					if c.Blocking {
						put = r.Data[c.Dest].PutPages
					}
					Check(put(1, r.Data[c.Source], pages, shmem.Signal{Word: r.Words[c.Word], Value: 1, Add: c.Len%2 == 0}))
					clear(pages.To)
					clear(pages.From)
					if c.Blocking {
						Check(r.Data[c.Source].CopyIn(0, pagesSpoiled))
					}
				})
			}
		})
	})
}

// A page that waits for its turn must not take on one from beyond a fence, nor one for the same place.
func TestPagesKeepToFences(t *testing.T) {
	const length, count = 20 << 10, 24
	cfg, _ := WithStandIn(t, Small())
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			r := NewPagesRig(t, pe)
			for _, heap := range []shmem.Memory{shmem.Host, shmem.Device} {
				a, random := r.Data[heap], rand.New(rand.NewPCG(testenv.Seed(t), 2))
				c := PagesCase{Pages: shmem.Pages{Len: length, To: random.Perm(count), From: random.Perm(count)}, Source: heap, Dest: heap}
				r.Try(c, 1, func() {
					Check(a.PutPagesNBI(1, a, shmem.Pages{Len: length, To: slices.Repeat(c.To[:3], 9), From: slices.Repeat(c.From[3:6], 9)}, shmem.Signal{}))
					Check(a.PutPagesNBI(1, a, shmem.Pages{Len: length, To: c.To[3:], From: c.To[3:]}, shmem.Signal{}))
					Check(pe.Fence())
					Check(a.PutPagesNBI(1, a, c.Pages, shmem.Signal{}))
					Check(pe.Fence())
					Check(a.PutPagesNBI(1, a, shmem.Pages{Len: length}, shmem.Signal{Word: r.Words[shmem.Host], Value: 1}))
				})
			}
		})
	})
}

func TestBadPagesChangeNothing(t *testing.T) {
	cfg, _ := OverReorder(Small(), reorder.Options{})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		a, src, word := Must(shmem.Alloc[int32](t.Context(), pe, 35, shmem.Host)), Must(shmem.Alloc[int32](t.Context(), pe, 20, shmem.Host)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		src.Local()[0] = 1
		peer, good, signal := 1-pe.Rank(), shmem.Pages{Len: 10, To: []int{0, 2}, From: []int{0, 1}}, shmem.Signal{Word: word, Value: 1}
		for text, err := range map[string]error{
			"To[1] is page 3, in an array of 3 pages": a.PutPages(peer, src, shmem.Pages{Len: 10, To: []int{0, 3}, From: good.From}, signal),
			"From[1] is page -1":                      a.PutPages(peer, src, shmem.Pages{Len: 10, To: good.To, From: []int{0, -1}}, signal),
			"in an array of 0 pages":                  a.PutPagesNBI(peer, src, shmem.Pages{Len: math.MaxInt, To: good.To, From: good.From}, signal),
			"Len is 1 or more":                        a.PutPages(peer, src, shmem.Pages{Len: 0, To: good.To, From: good.From}, signal),
			"To has 2 pages and From has 1":           a.PutPages(peer, src, shmem.Pages{Len: 10, To: good.To, From: good.From[:1]}, signal),
			"source:":                                 a.PutPages(peer, nil, good, signal),
			"signal: ":                                a.PutPages(peer, src, good, shmem.Signal{Value: 1}),
			"offset 1":                                a.PutPages(peer, src, good, shmem.Signal{Word: word, Index: 1}),
			"PE 2":                                    a.PutPages(2, src, good, signal),
		} {
			ExpectError(err, shmem.ErrOutOfRange, -1)
			ExpectText(err, text)
		}
		Check(pe.Barrier(t.Context()))
		ExpectEqual("data", Contents(a), make([]int32, 35))
		ExpectEqual("signal", Contents(word), []uint64{0})
	})
}

func TestPagesShareTheirCosts(t *testing.T) {
	const length, count = 64 << 10, 128
	cfg, gpu := WithStandIn(t, Small())
	RunJob(t, 2, OverFabric(t, cfg, "fabric:tcp"), func(pe *shmem.PE) {
		random := rand.New(rand.NewPCG(testenv.Seed(t), 2))
		pages := shmem.Pages{Len: length, To: random.Perm(count), From: random.Perm(count)}
		for _, a := range AllocPair[byte](t, pe, length*count) {
			if pe.Rank() == 0 {
				send := func() {
					Check(a.PutPagesNBI(1, a, pages, shmem.Signal{}))
					Check(pe.Quiet(t.Context()))
				}
				posts, copies := pe.Stats().Rails[0].Operations, gpu.Copies.Load()
				send()
				posts, copies = pe.Stats().Rails[0].Operations-posts, gpu.Copies.Load()-copies
				t.Logf("%v: %d pages took %d posts and %d copies", a.Memory(), count, posts, copies)
				Expect(posts <= count/2 && copies <= count/2, "%v: %d pages took %d posts and %d copies", a.Memory(), count, posts, copies)
				if !race.Enabled {
					allocations := testing.AllocsPerRun(3, send)
					Expect(allocations < count/8, "%v: %d pages took %v allocations", a.Memory(), count, allocations)
				}
			}
			Check(pe.Barrier(t.Context()))
		}
	})
}
