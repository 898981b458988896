package shmem

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

// pagesSpan is the size of the tests' arrays.
const pagesSpan = 768 << 10

// pagesCase is a paged put between arrays of pagesSpan bytes.
type pagesCase struct {
	Pages
	source, dest, word Memory
	blocking           bool
}

func (c pagesCase) String() string {
	return fmt.Sprintf("%d pages of %d bytes, %v to %v, signal in %v, blocking %v", len(c.To), c.Len, c.source, c.dest, c.word, c.blocking)
}

// pagesCases draws a case for each choice of heaps. Its pages are distinct, and some follow each
// other at one end or both.
func pagesCases(seed uint64) (cases []pagesCase) {
	random := rand.New(rand.NewPCG(seed, 8))
	lengths := []int{1, 13, 48, 1000, 4096, 16<<10 + 8, 20_001, 64 << 10, 64 << 10, 300 << 10}
	for i := range 12 {
		c := pagesCase{source: Device, dest: Device, word: Memory(i / 4 % 2), blocking: random.IntN(2) == 0}
		if i < 8 {
			c.source, c.dest = Memory(i%2), Memory(i/2%2)
		}
		c.Len = lengths[random.IntN(len(lengths))]
		room := min(pagesSpan/c.Len, 150)
		count := room - random.IntN(room/2+1)
		for _, list := range []*[]int{&c.To, &c.From} {
			*list = random.Perm(room)[:count]
			slices.Sort((*list)[:random.IntN(count+1)])
		}
		cases = append(cases, c)
	}
	return cases
}

var (
	pagesBackground = bytes.Repeat([]byte{0x55}, pagesSpan)
	pagesSpoiled    = bytes.Repeat([]byte{0xee}, pagesSpan)
	pagesNoise      = func() []byte {
		noise := make([]byte, pagesSpan)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it cannot fail
		return noise
	}()
)

// pagesRig has PE 0 send each case to PE 1, which looks as soon as it sees the signal.
type pagesRig struct {
	t     *testing.T
	pe    *PE
	data  [2]*Array[byte]
	words [2]*Array[uint64]
}

func newPagesRig(t *testing.T, pe *PE) pagesRig {
	return pagesRig{t, pe, kernelPair[byte](t, pe, pagesSpan), kernelPair[uint64](t, pe, 1)}
}

// try has send bring the signal to that value.
func (r pagesRig) try(c pagesCase, signal uint64, send func()) {
	ctx := r.t.Context()
	if r.pe.Rank() == 0 {
		check(r.data[c.source].CopyIn(0, pagesNoise))
	} else {
		check(r.data[c.dest].CopyIn(0, pagesBackground))
		check(r.words[c.word].CopyIn(0, []uint64{0}))
	}
	want := slices.Clone(pagesBackground)
	for i, page := range c.To {
		copy(want[page*c.Len:], pagesNoise[c.From[i]*c.Len:][:c.Len])
	}
	check(r.pe.Barrier(ctx))
	if r.pe.Rank() == 0 {
		send()
	} else {
		must(WaitUntil(ctx, r.words[c.word], 0, Equal, signal))
		expectEqual(c.String(), contents(r.data[c.dest]), want)
	}
	check(r.pe.Barrier(ctx))
}

func TestPagesArriveBeforeTheirSignal(t *testing.T) {
	seed := uint64(0)
	everywhere(t, func(t *testing.T, cfg Config) {
		seed++
		run(t, 2, cfg, func(pe *PE) {
			r := newPagesRig(t, pe)
			for _, c := range pagesCases(seed) {
				r.try(c, 1, func() {
					put, pages := r.data[c.dest].PutPagesNBI, Pages{c.Len, slices.Clone(c.To), slices.Clone(c.From)}
					if c.blocking {
						put = r.data[c.dest].PutPages
					}
					check(put(1, r.data[c.source], pages, Signal{Word: r.words[c.word], Value: 1, Add: c.Len%2 == 0}))
					clear(pages.To)
					clear(pages.From)
					if c.blocking {
						check(r.data[c.source].CopyIn(0, pagesSpoiled))
					}
				})
			}
		})
	})
}

// A page that waits for its turn must not take on one from beyond a fence, nor one for the same place.
func TestPagesKeepToFences(t *testing.T) {
	const length, count = 20 << 10, 24
	cfg, _ := withStandIn(t, small())
	eachTransport(t, cfg, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			r := newPagesRig(t, pe)
			for _, heap := range []Memory{Host, Device} {
				a, random := r.data[heap], rand.New(rand.NewPCG(1, 2))
				c := pagesCase{Pages: Pages{length, random.Perm(count), random.Perm(count)}, source: heap, dest: heap}
				r.try(c, 1, func() {
					check(a.PutPagesNBI(1, a, Pages{length, slices.Repeat(c.To[:3], 9), slices.Repeat(c.From[3:6], 9)}, Signal{}))
					check(a.PutPagesNBI(1, a, Pages{length, c.To[3:], c.To[3:]}, Signal{}))
					check(pe.Fence())
					check(a.PutPagesNBI(1, a, c.Pages, Signal{}))
					check(pe.Fence())
					check(a.PutPagesNBI(1, a, Pages{Len: length}, Signal{Word: r.words[Host], Value: 1}))
				})
			}
		})
	})
}

func TestBadPagesChangeNothing(t *testing.T) {
	cfg, _ := overReorder(small(), reorder.Options{})
	run(t, 2, cfg, func(pe *PE) {
		a, src, word := must(Alloc[int32](t.Context(), pe, 35, Host)), must(Alloc[int32](t.Context(), pe, 20, Host)), must(Alloc[uint64](t.Context(), pe, 1, Host))
		src.Local()[0] = 1
		peer, good, signal := 1-pe.Rank(), Pages{10, []int{0, 2}, []int{0, 1}}, Signal{Word: word, Value: 1}
		for text, err := range map[string]error{
			"To[1] is page 3, in an array of 3 pages": a.PutPages(peer, src, Pages{10, []int{0, 3}, good.From}, signal),
			"From[1] is page -1":                      a.PutPages(peer, src, Pages{10, good.To, []int{0, -1}}, signal),
			"in an array of 0 pages":                  a.PutPagesNBI(peer, src, Pages{math.MaxInt, good.To, good.From}, signal),
			"Len is 1 or more":                        a.PutPages(peer, src, Pages{0, good.To, good.From}, signal),
			"To has 2 pages and From has 1":           a.PutPages(peer, src, Pages{10, good.To, good.From[:1]}, signal),
			"source:":                                 a.PutPages(peer, nil, good, signal),
			"signal: ":                                a.PutPages(peer, src, good, Signal{Value: 1}),
			"offset 1":                                a.PutPages(peer, src, good, Signal{Word: word, Index: 1}),
			"PE 2":                                    a.PutPages(2, src, good, signal),
		} {
			expectError(err, ErrOutOfRange, -1)
			kernelExpectText(err, text)
		}
		check(pe.Barrier(t.Context()))
		expectEqual("data", contents(a), make([]int32, 35))
		expectEqual("signal", contents(word), []uint64{0})
	})
}

func TestPagesShareTheirCosts(t *testing.T) {
	const length, count = 64 << 10, 128
	cfg, gpu := withStandIn(t, small())
	run(t, 2, overFabric(t, cfg, "fabric:tcp"), func(pe *PE) {
		random := rand.New(rand.NewPCG(1, 2))
		pages := Pages{length, random.Perm(count), random.Perm(count)}
		for _, a := range kernelPair[byte](t, pe, length*count) {
			if pe.Rank() == 0 {
				send := func() {
					check(a.PutPagesNBI(1, a, pages, Signal{}))
					check(pe.Quiet(t.Context()))
				}
				posts, copies := pe.Stats().Rails[0].Operations, gpu.Copies.Load()
				send()
				posts, copies = pe.Stats().Rails[0].Operations-posts, gpu.Copies.Load()-copies
				t.Logf("%v: %d pages took %d posts and %d copies", a.Memory(), count, posts, copies)
				expect(posts <= count/2 && copies <= count/2, "%v: %d pages took %d posts and %d copies", a.Memory(), count, posts, copies)
				if !raceEnabled {
					allocations := testing.AllocsPerRun(3, send)
					expect(allocations < count/8, "%v: %d pages took %v allocations", a.Memory(), count, allocations)
				}
			}
			check(pe.Barrier(t.Context()))
		}
	})
}
