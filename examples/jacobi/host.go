package main

import (
	"context"
	"math"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// Each signal word holds the last sweep whose halo has come from that side.
const (
	fromAbove = iota
	fromBelow
)

// solveOnHost is jacobi.cu in Go.
func solveOnHost(ctx context.Context, pe *shmem.PE, p problem) (result, error) {
	s := p.slab(pe.Rank(), pe.Size())
	var grids [2]*shmem.Array[float64]
	var err error
	for i := range grids {
		if grids[i], err = shmem.Alloc[float64](ctx, pe, int(s.cells), shmem.Host); err != nil {
			return result{}, err
		}
	}
	signals, err := shmem.Alloc[uint64](ctx, pe, 2, shmem.Host)
	if err != nil {
		return result{}, err
	}
	heat := p.heatGrid(pe.Rank(), pe.Size())

	start := time.Now()
	for k := int64(1); ; k++ {
		next, last := grids[k%2], grids[(k-1)%2]
		change := s.sweep(next.Local(), last.Local(), heat)
		if err := s.exchange(ctx, pe, next, signals, uint64(k)); err != nil {
			return result{}, err
		}
		if k%s.every != 0 && k != s.limit {
			continue
		}
		residual, err := largest(ctx, pe, 4*change)
		if err != nil {
			return result{}, err
		}
		if residual <= s.tolerance || k == s.limit {
			return result{took: time.Since(start), sweeps: k, residual: residual, cells: s.own(next.Local())}, nil
		}
	}
}

// sweep computes the slab's cells, and returns the largest change.
func (s slab) sweep(next, last, heat []float64) (change float64) {
	w := s.width
	for row := w; row <= s.rows*w; row += w {
		for i := row + 1; i < row+w-1; i++ {
			next[i] = (last[i-w] + last[i+w] + last[i-1] + last[i+1] + heat[i]) / 4
			if d := math.Abs(next[i] - last[i]); d > change {
				change = d
			}
		}
	}
	return change
}

// exchange puts the edge rows of sweep k in the neighbours' halos, and waits for theirs.
//
// A neighbour last read that halo in sweep k-1, and its signal k-1, which has come, says that it has
// ended that sweep. The puts are blocking, so sweep k+2 may overwrite their source with no Quiet.
func (s slab) exchange(ctx context.Context, pe *shmem.PE, grid *shmem.Array[float64], signals *shmem.Array[uint64], k uint64) error {
	send := func(rank, halo, row int64, word int) error {
		if rank < 0 {
			return nil
		}
		edge := grid.Local()[row*s.width:][:s.width]
		return grid.PutSignal(int(rank), int(halo*s.width), edge, shmem.Signal{Word: signals, Index: word, Value: k})
	}
	if err := send(s.above, s.aboveRows+1, 1, fromBelow); err != nil {
		return err
	}
	if err := send(s.below, 0, s.rows, fromAbove); err != nil {
		return err
	}
	for word, rank := range [...]int64{fromAbove: s.above, fromBelow: s.below} {
		if rank < 0 {
			continue
		}
		if _, err := pe.SignalWait(ctx, signals, word, shmem.GreaterEqual, k); err != nil {
			return err
		}
	}
	return nil
}

// largest returns the largest of the PEs' values, to all of them.
func largest(ctx context.Context, pe *shmem.PE, mine float64) (float64, error) {
	value := []float64{mine}
	err := pe.World().Do(ctx, shmem.AllReduce(shmem.Slice(value), shmem.Slice(value), shmem.Max))
	return value[0], err
}
