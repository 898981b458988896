package bench

import (
	"cmp"
	"fmt"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// floor moves a round's bytes and does nothing else: between mapped PEs by one device copy on each,
// and otherwise by the faster of two all-to-alls.
func (r *layerRig) floor() (best namedSample, err error) {
	words, rank := r.bytes/8, r.pe.Rank()
	block, data := words/r.pes, make([]uint64, words)
	src, dst := filled(r, data, &err), filled(r, data, &err)
	if err != nil {
		return best, err
	}
	value := func(source, i int) uint64 { return r.seed(source) + uint64(i)*0x9e3779b97f4a7c15 }
	prepare := func() error {
		for i := range data {
			data[i] = value(rank, i)
		}
		return src.CopyIn(0, data) // the target holds an earlier repeat's
	}
	check := func() error {
		if err := dst.CopyOut(data, 0); err != nil {
			return err
		}
		for i, got := range data {
			if r.mapped() && got != value(rank, i) || !r.mapped() && got != value(i/block, rank*block+i%block) {
				return fmt.Errorf("%w: word %d of the baseline", errCorrupt, i)
			}
		}
		return nil
	}
	if r.mapped() {
		from, fromErr := addressOf(r.kernels.dev, src)
		to, toErr := addressOf(r.kernels.dev, dst)
		raw, err := rawStream(r.kernels.stream)
		if err := cmp.Or(fromErr, toErr, err); err != nil {
			return best, err
		}
		best.name = "cudaMemcpy of the same bytes"
		best.sample, err = r.replays(func() error { return raw.Copy(to, from, uint64(r.bytes)) }, prepare, check)
		return best, err
	}
	for _, way := range []struct {
		name string
		once func() error
	}{
		{"AllToAll", func() error { return r.pe.World().Do(r.ctx, shmem.AllToAll(dst.Span(0, words), src.Span(0, words))) }},
		{"puts and a barrier", func() (err error) {
			for i := 1; err == nil && i <= r.pes; i++ {
				peer := (rank + i) % r.pes
				err = dst.PutFromNBI(peer, rank*block, src, peer*block, block)
			}
			return cmp.Or(err, r.pe.Barrier(r.ctx))
		}},
	} {
		one, err := r.measureBaseline("all-to-all of the same bytes, by "+way.name, func(count int) (time.Duration, error) {
			return r.onAll(phases{prepare, func() (_ time.Duration, err error) {
				start := time.Now()
				for i := 0; err == nil && i < count; i++ {
					err = way.once()
				}
				return time.Since(start), err
			}, check})
		}, counts{8, maxCalls})
		if err != nil {
			return best, err
		}
		if best.name == "" || one.median(microseconds) < best.median(microseconds) {
			best = one
		}
	}
	return best, nil
}
