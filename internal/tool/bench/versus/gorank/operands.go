package gorank

import (
	"slices"
	"structs"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
)

// This file is operands.h in Go, for host memory. That header explains the data.

const (
	poison = -1
	guard  = 64 // elements after a target that must stay poison

	origin, targetRank = 1, 0 // of a one-way test
	stride             = 2
)

// recipe says what a trial's buffers hold. It is an argument of the header's kernels.
type recipe struct {
	_                       structs.HostLayout
	Test, Seed, Rank, Ranks uint32
	Elements, InPlace       uint32
	Calls                   uint64
}

func newRecipe(c sweep.Case, seed uint32, rank, ranks, calls int) recipe {
	return recipe{Test: uint32(slices.Index(sweep.Tests, c.Test)), Seed: seed, Rank: uint32(rank), Ranks: uint32(ranks),
		Elements: uint32(c.Bytes / sweep.ElementSize), InPlace: 1, Calls: uint64(calls)}
}

// segment is a run of elements that are each the sum of what some ranks give.
type segment struct{ seed, ranks, weight, first uint32 }

func (s segment) at(i int) float32 {
	x := (s.seed*0x9e3779b1 + s.first + uint32(i)) * 0x85ebca6b
	x ^= x >> 15
	return float32(int32(s.ranks*(x&1023) + s.weight*(x>>10&31+1)))
}

func (s segment) fill(data []float32) {
	for i := range data {
		data[i] = s.at(i)
	}
}

func (r recipe) givenBy(rank, first uint32) segment { return segment{r.Seed, 1, rank + 1, first} }

// target returns the segments that the target must come to hold, and the length of each.
func (r recipe) target() (segments []segment, length int) {
	block, all := r.Elements/r.Ranks, r.Ranks*(r.Ranks+1)/2
	receives := false
	switch test := sweep.Tests[r.Test]; test {
	case sweep.AllReduce:
		return []segment{{r.Seed, r.Ranks, all, 0}}, int(r.Elements)
	case sweep.ReduceScatter:
		return []segment{{r.Seed, r.Ranks, all, r.Rank * block}}, int(block)
	case sweep.AllGather, sweep.AllToAll:
		first := uint32(0)
		if test == sweep.AllToAll {
			first = r.Rank * block
		}
		for rank := range r.Ranks {
			segments = append(segments, r.givenBy(rank, first))
		}
		return segments, int(block)
	case sweep.Broadcast:
		return []segment{r.givenBy(0, 0)}, int(r.Elements)
	case sweep.RoundTrip, sweep.Send:
		receives = r.Rank < 2
	case sweep.Put, sweep.StridedPut:
		receives = r.Rank == targetRank
	case sweep.Get, sweep.StridedGet:
		receives = r.Rank == origin
	}
	if !receives {
		return nil, 0
	}
	return []segment{r.givenBy(1-r.Rank, 0)}, int(r.Elements)
}

func (r recipe) load(target, source []float32) {
	mine := r.givenBy(r.Rank, 0)
	mine.fill(source[:r.Elements])
	segments, length := r.target()
	for i := range target[:len(segments)*length+guard] {
		target[i] = poison
	}
	if sweep.Tests[r.Test] == sweep.Broadcast && r.Rank == 0 {
		mine.fill(target[:length])
	}
}

func (r recipe) countWrong(target []float32) (wrong int) {
	segments, length := r.target()
	strided := sweep.Tests[r.Test] == sweep.StridedPut || sweep.Tests[r.Test] == sweep.StridedGet
	for _, given := range segments {
		for i, x := range target[:length] {
			wanted := given.at(i)
			if strided && i%stride != 0 {
				wanted = poison
			}
			if x != wanted {
				wrong++
			}
		}
		target = target[length:]
	}
	for _, x := range target[:guard] {
		if x != poison {
			wrong++
		}
	}
	return wrong
}
