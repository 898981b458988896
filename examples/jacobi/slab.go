package main

import "time"

// problem is 4u(i,j) - u(i-1,j) - u(i+1,j) - u(i,j-1) - u(i,j+1) = heat(i,j), with u zero beyond
// the edges and at the start.
type problem struct {
	rows, cols   int
	limit, every int // the most sweeps, and how many lie between two reductions
	tolerance    float64
}

// heat rises to 1 in the last cell, and has no symmetry that could hide a misplaced row.
func (p problem) heat(i, j int) float64 { return float64(i+2*j+3) / float64(p.rows+2*p.cols) }

// first returns a PE's first row. Low ranks take what is left over, so PEs without rows come last.
func (p problem) first(rank, size int) int { return rank*(p.rows/size) + min(rank, p.rows%size) }

// slab is a PE's part of a problem, and the kernel's Slab. Its grid has a halo in row 0, its own
// rows, and another halo; each row has a zero at both ends.
type slab struct {
	rows, width  int64
	cells        int64 // in a grid, the same on every PE
	above, below int64 // the neighbours' ranks, or -1
	aboveRows    int64
	limit, every int64
	tolerance    float64
}

func (p problem) slab(rank, size int) slab {
	rows := func(rank int) int64 { return int64(p.first(rank+1, size) - p.first(rank, size)) }
	width := int64(p.cols + 2)
	s := slab{
		rows: rows(rank), width: width, cells: (rows(0) + 2) * width, above: -1, below: -1,
		limit: int64(p.limit), every: int64(p.every), tolerance: p.tolerance,
	}
	if rank > 0 && s.rows > 0 {
		s.above, s.aboveRows = int64(rank-1), rows(rank-1)
	}
	if rank+1 < size && rows(rank+1) > 0 {
		s.below = int64(rank + 1)
	}
	return s
}

// heatGrid returns a PE's part of the heat, laid out as a grid.
func (p problem) heatGrid(rank, size int) []float64 {
	s := p.slab(rank, size)
	heat, first := make([]float64, s.cells), p.first(rank, size)
	for i := range int(s.rows) {
		for j := range p.cols {
			heat[(i+1)*int(s.width)+j+1] = p.heat(first+i, j)
		}
	}
	return heat
}

// own returns a grid's cells without the halos and the zeros.
func (s slab) own(grid []float64) []float64 {
	cells := make([]float64, 0, s.rows*s.width)
	for i := int64(1); i <= s.rows; i++ {
		cells = append(cells, grid[i*s.width+1:(i+1)*s.width-1]...)
	}
	return cells
}

// result is what a PE knows at the end.
type result struct {
	sweeps   int64
	residual float64   // the largest error in any equation, before the last sweep
	cells    []float64 // this PE's rows of u
	took     time.Duration
}
