package cudrv

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/warprail/warprail/internal/errs"
)

func TestGPUCopyParts(t *testing.T) {
	const half, stride = rigSize / 2, 200
	r := newRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 2, 150} { // the last takes several batches
		clear(r.host)
		must(t, errors.Join(r.CopyIn(r.device, r.host), r.Synchronize()))
		var parts []Part
		want, used := make([]byte, half), 0
		for _, place := range random.Perm(count) {
			run := want[place*stride+random.IntN(9):][:1+random.IntN(stride-9)]
			for i := range run {
				run[i] = byte(1 + random.IntN(255))
			}
			parts = append(parts, Part{uint64(half - cap(run)), uint64(len(run))})
			used += copy(r.host[used:], run)
		}
		sent, back := r.host[:used], r.host[half:]
		must(t, errors.Join(r.CopyParts(sent, r.device, parts, true), r.CopyOut(back, r.device), r.Synchronize()))
		if !bytes.Equal(back, want) {
			t.Errorf("%d parts were copied in wrongly", count)
		}
		must(t, errors.Join(r.CopyParts(back[:used], r.device, parts, false), r.Synchronize()))
		if !bytes.Equal(back[:used], sent) {
			t.Errorf("%d parts were copied out wrongly", count)
		}
		if err := r.CopyParts(sent[1:], r.device, parts, false); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("too few bytes for %d parts: %v", count, err)
		}
	}
}
