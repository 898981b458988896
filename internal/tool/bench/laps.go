package bench

import (
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/warprail/warprail/pkg/gpu"
)

// maxLaps bounds the single operations that a figure's repeats time, in all.
const maxLaps = 1 << 22

// laps holds the times of single operations in a trial's last few runs. Nil keeps none.
type laps struct {
	stamps []uint64            // a clock's nanoseconds, at the same point of each operation
	device *gpu.Buffer[uint64] // where a kernel writes them
	runs   [][]float64         // in microseconds
	keep   int
}

// withLaps gives body room for up to that many operations a repeat on rank 0, and nil elsewhere.
func (m *member) withLaps(most int, body func(*laps) error) (err error) {
	if m.group.Rank() != 0 {
		return body(nil)
	}
	l := &laps{stamps: make([]uint64, min(most, maxLaps/m.repeats)), keep: m.repeats}
	if m.kernels != nil {
		l.device, err = gpu.Alloc[uint64](m.kernels.dev, len(l.stamps))
		if err != nil {
			return err
		}
		defer release(&err, l.device.Free)
	}
	return body(l)
}

var epoch = time.Now()

// stamp reads the host's clock for operation i.
func (l *laps) stamp(i int) {
	if l != nil && uint(i) < uint(len(l.stamps)) {
		l.stamps[i] = uint64(time.Since(epoch))
	}
}

// args are a kernel's parameters for its stamps: their address and number.
func (l *laps) args() []any {
	if l == nil {
		return []any{uint64(0), uint64(0)}
	}
	return []any{uint64(l.device.Addr()), uint64(len(l.stamps))}
}

// collect ends a run of count operations.
func (l *laps) collect(count int, byKernel bool) error {
	if l == nil {
		return nil
	}
	stamps := l.stamps[:min(count, len(l.stamps))]
	if byKernel {
		if err := l.device.CopyOut(stamps, 0); err != nil {
			return err
		}
	}
	run := make([]float64, len(stamps)-1)
	for i := range run {
		run[i] = float64(stamps[i+1]-stamps[i]) / 1e3
	}
	l.runs = append(l.runs[max(len(l.runs)+1-l.keep, 0):], run)
	return nil
}

// describe gives a row the percentiles of the runs that are kept.
func (l *laps) describe(r *Row) {
	if l == nil {
		return
	}
	if all := slices.Concat(l.runs...); len(all) > 0 {
		slices.Sort(all)
		r.P50, r.P99 = stat.Quantile(0.5, stat.Empirical, all, nil), stat.Quantile(0.99, stat.Empirical, all, nil)
		r.P99Of = "operations"
	}
}
