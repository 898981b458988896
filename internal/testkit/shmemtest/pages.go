package shmemtest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warprail/warprail/pkg/shmem"
)

// PagesSpan is the size of the tests' arrays.
const PagesSpan = 768 << 10

// PagesCase is a paged put between arrays of PagesSpan bytes.
type PagesCase struct {
	shmem.Pages
	Source, Dest, Word shmem.Memory
	Blocking           bool
}

func (c PagesCase) String() string {
	return fmt.Sprintf("%d pages of %d bytes, %v to %v, signal in %v, blocking %v", len(c.To), c.Len, c.Source, c.Dest, c.Word, c.Blocking)
}

// PagesCases draws a case for each choice of heaps. Its pages are distinct, and some follow each
// other at one end or both.
func PagesCases(seed uint64) (cases []PagesCase) {
	random := rand.New(rand.NewPCG(seed, 8))
	lengths := []int{1, 13, 48, 1000, 4096, 16<<10 + 8, 20_001, 64 << 10, 64 << 10, 300 << 10}
	for i := range 12 {
		c := PagesCase{Source: shmem.Device, Dest: shmem.Device, Word: shmem.Memory(i / 4 % 2), Blocking: random.IntN(2) == 0}
		if i < 8 {
			c.Source, c.Dest = shmem.Memory(i%2), shmem.Memory(i/2%2)
		}
		c.Len = lengths[random.IntN(len(lengths))]
		room := min(PagesSpan/c.Len, 150)
		count := room - random.IntN(room/2+1)
		for _, list := range []*[]int{&c.To, &c.From} {
			*list = random.Perm(room)[:count]
			slices.Sort((*list)[:random.IntN(count+1)])
		}
		cases = append(cases, c)
	}
	return cases
}

// What the destination and the source hold before a case.
var (
	PagesBackground = bytes.Repeat([]byte{0x55}, PagesSpan)
	PagesNoise      = func() []byte {
		noise := make([]byte, PagesSpan)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it cannot fail
		return noise
	}()
)

// PagesRig has PE 0 send each case to PE 1, which looks as soon as it sees the signal.
type PagesRig struct {
	t     *testing.T
	PE    *shmem.PE
	Data  [2]*shmem.Array[byte]
	Words [2]*shmem.Array[uint64]
}

// NewPagesRig allocates the arrays. It is collective.
func NewPagesRig(t *testing.T, pe *shmem.PE) PagesRig {
	return PagesRig{t, pe, AllocPair[byte](t, pe, PagesSpan), AllocPair[uint64](t, pe, 1)}
}

// Try has send bring the signal to that value.
func (r PagesRig) Try(c PagesCase, signal uint64, send func()) {
	ctx := r.t.Context()
	if r.PE.Rank() == 0 {
		Check(r.Data[c.Source].CopyIn(0, PagesNoise))
	} else {
		Check(r.Data[c.Dest].CopyIn(0, PagesBackground))
		Check(r.Words[c.Word].CopyIn(0, []uint64{0}))
	}
	want := slices.Clone(PagesBackground)
	for i, page := range c.To {
		copy(want[page*c.Len:], PagesNoise[c.From[i]*c.Len:][:c.Len])
	}
	Check(r.PE.Barrier(ctx))
	if r.PE.Rank() == 0 {
		send()
	} else {
		Must(shmem.WaitUntil(ctx, r.Words[c.Word], 0, shmem.Equal, signal))
		ExpectEqual(c.String(), Contents(r.Data[c.Dest]), want)
	}
	Check(r.PE.Barrier(ctx))
}
