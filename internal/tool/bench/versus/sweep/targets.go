package sweep

import "slices"

// target is the greatest ratio to a peer that warprail aims for, in some cases on device memory.
type target struct {
	what              string
	peer              string
	ratio             float64
	tests, interfaces []string
	buffers           string // empty for both kinds
	least, most       int    // bytes
}

const (
	short = 16 << 10
	long  = 1 << 20
)

var (
	allReduce   = []string{AllReduce}
	others      = []string{Barrier, AllGather, ReduceScatter, AllToAll, Broadcast, RoundTrip}
	collectives = []string{Barrier, AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast}
	exchanges   = []string{AllReduce, AllGather, ReduceScatter, AllToAll, RoundTrip}
	inGraph     = []string{Graph}
	queued      = []string{Stream, Graph}
)

// targets are in order of precedence. A peer implies its transport.
var targets = []target{
	{"mapped all-reduce up to 16K, in a graph", PyTorch, 0.55, allReduce, inGraph, Heap, 0, short},
	{"mapped all-reduce from 1M", PyTorch, 1, allReduce, inGraph, Heap, long, maxBytes},
	{"mapped all-reduce from 1M", Plain, 1.1, allReduce, queued, Heap, long, maxBytes},
	{"mapped all-reduce from 1M, private buffers", PyTorch, 2, allReduce, inGraph, Private, long, maxBytes},
	{"mapped all-reduce from 1M, private buffers", Plain, 2.2, allReduce, queued, Private, long, maxBytes},
	{"other mapped calls up to 16K, in a graph", NVSHMEM, 0.6, others, inGraph, Heap, 0, short},
	{"other mapped calls on a stream or in a graph", NVSHMEM, 1, others, queued, Heap, 0, maxBytes},
	{"one block's mapped collectives up to 16K", NVSHMEM, 0.7, collectives, []string{Kernel}, Heap, 0, short},
	{"a grid's adjacent p", NVSHMEM, 1.1, []string{P}, queued, Heap, 0, maxBytes},
	{"TCP all-reduce of 16K", NCCL, 0.5, allReduce, queued, "", short, short},
	{"TCP all-reduce from 1M", NCCL, 0.8, allReduce, queued, "", long, maxBytes},
	{"other TCP exchanges and round trips", NCCL, 1, exchanges, queued, "", 0, maxBytes},
	{"TCP broadcast from 1M", NCCL, 1, []string{Broadcast}, queued, "", long, maxBytes},
}

// targetOf returns the target of a case beside a peer, or nil if it has none.
func targetOf(c Case, peer string) *target {
	i := slices.IndexFunc(targets, func(t target) bool {
		return t.peer == peer && among(c.Test, t.tests...) && among(c.Interface, t.interfaces...) &&
			among(t.buffers, "", c.Buffers) && c.Bytes >= t.least && c.Bytes <= t.most
	})
	if i < 0 {
		return nil
	}
	return &targets[i]
}
