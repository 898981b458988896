package sweep

import (
	"fmt"
	"slices"
)

// target is the greatest ratio to a baseline that warprail aims for, in some cases.
type target struct {
	what              string
	peer              string
	ratio             float64
	tests, interfaces []string
	buffers           string // empty for both kinds
	least, most       int    // bytes
	where             Setup  // a zero field stands for any
	mutual            bool   // the baseline must keep within the ratio of the case, too
	rate              string // in place of a peer, the rate whose time for a call is the baseline
	microseconds      float64
}

const (
	short = 16 << 10
	long  = 1 << 20

	fixedRate = "rate" // as a peer
)

var (
	others          = []string{Barrier, AllGather, ReduceScatter, AllToAll, Broadcast, RoundTrip}
	collectives     = []string{Barrier, AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast}
	hostCollectives = []string{Barrier, AllReduce, AllGather, ReduceScatter, AllToAll}
	exchanges       = []string{AllReduce, AllGather, ReduceScatter, AllToAll, RoundTrip}
	inGraph         = []string{Graph}
	queued          = []string{Stream, Graph}
)

// targets are in order of precedence. Most peers imply their transport and their memory.
var targets = []target{
	aim("mapped all-reduce up to 16K, in a graph", PyTorch, 0.55, inGraph, AllReduce).in(Heap).sized(0, short),
	aim("mapped all-reduce from 1M", PyTorch, 1, inGraph, AllReduce).in(Heap).sized(long, maxBytes),
	aim("mapped all-reduce from 1M", Plain, 1.1, queued, AllReduce).in(Heap).sized(long, maxBytes),
	aim("mapped all-reduce from 1M, private buffers", PyTorch, 2, inGraph, AllReduce).in(Private).sized(long, maxBytes),
	aim("mapped all-reduce from 1M, private buffers", Plain, 2.2, queued, AllReduce).in(Private).sized(long, maxBytes),
	aim("other mapped calls up to 16K, in a graph", NVSHMEM, 0.6, inGraph, others...).in(Heap).sized(0, short),
	aim("other mapped calls on a stream or in a graph", NVSHMEM, 1, queued, others...).in(Heap),
	aim("one block's mapped collectives up to 16K", NVSHMEM, 0.7, fromKernel, collectives...).in(Heap).sized(0, short),
	aim("a grid's adjacent p", NVSHMEM, 1.1, queued, P),
	aim("TCP all-reduce of 16K", NCCL, 0.5, queued, AllReduce).sized(short, short),
	aim("TCP all-reduce from 1M", NCCL, 0.8, queued, AllReduce).sized(long, maxBytes),
	aim("other TCP exchanges and round trips", NCCL, 1, queued, exchanges...),
	aim("TCP broadcast from 1M", NCCL, 1, queued, Broadcast).sized(long, maxBytes),

	aim("a grid's TCP adds", fixedRate, 1, fromKernel, Add, OwnAdd).on(tcp, 0).millions(30),
	aim("a grid's TCP fetches", fixedRate, 1, fromKernel, FetchAdd, CompareSwap, G).on(tcp, 0).millions(10),
	aim("warps' TCP puts of 1K", fixedRate, 1, fromKernel, WarpPut).on(tcp, 0).sized(message, message).gigabytes(1.5),
	aim("warps' TCP puts with signals, beside plain puts", Own, 1.25, fromKernel, WarpPutSignal).on(tcp, 0),
	aim("warps' TCP gets, beside puts", Own, 1.5, fromKernel, WarpGet).on(tcp, 0),
	aim("a grid's adjacent TCP puts, beside scattered ones", Own, 1, fromKernel, AdjacentP).on(tcp, 0),
	aim("a warp's TCP round trip of 512, beside 8", Own, 1.3, fromKernel, WarpRoundTrip).on(tcp, 0).sized(0, 512),
	aim("a warp's TCP round trip of 14K, beside 8", Own, 2, fromKernel, WarpRoundTrip).on(tcp, 0),
	aim("a TCP round trip after idleness, beside a warm one", Own, 2, fromKernel, AfterIdle).on(tcp, 0),

	aim("mapped Send and Receive up to 256K", OpenMPI, 1.5, fromHost, Send).on(ipc, 0).sized(0, 256<<10),
	aim("TCP Send and Receive up to 256K", OpenMPI, 1, fromHost, Send).on(tcp, 0).sized(0, 256<<10),
	aim("mapped host collectives of 8 PEs, 1M to 16M", OpenMPI, 1/1.5, fromHost, hostCollectives...).on(ipc, 8).sized(long, 16<<20),
	aim("other host collectives of 8 PEs, up to 16M", OpenMPI, 1, fromHost, hostCollectives...).on("", 8).sized(0, 16<<20),
	aim("Go's 8-byte TCP puts", C, 1/0.8, fromHost, AdjacentP, ScatteredP).on(tcp, 0),
	aim("Go's and C's other calls, either way", C, 2, fromHost, Tests...).eitherWay(),
	aim("a strided get and put, either way", Own, 2, fromHost, StridedGet).eitherWay(),
}

func aim(what, peer string, ratio float64, interfaces []string, tests ...string) target {
	return target{what: what, peer: peer, ratio: ratio, tests: tests, interfaces: interfaces, most: maxBytes}
}

func (t target) in(buffers string) target {
	t.buffers = buffers
	return t
}

func (t target) sized(least, most int) target {
	t.least, t.most = least, most
	return t
}

func (t target) on(transport string, pes int) target {
	t.where = Setup{Transport: transport, PEs: pes}
	return t
}

func (t target) eitherWay() target {
	t.mutual = true
	return t
}

// millions sets a rate, in millions of calls a second.
func (t target) millions(rate float64) target {
	t.rate, t.microseconds = fmt.Sprint(rate, " M/s"), 1/rate
	return t
}

// gigabytes sets a rate in GB/s, for a target of one size.
func (t target) gigabytes(rate float64) target {
	t.rate, t.microseconds = fmt.Sprint(rate, " GB/s"), float64(t.most)/rate/1e3
	return t
}

// judged returns what must not exceed the target's ratio.
func (t *target) judged(ratio float64) float64 {
	if t.mutual {
		return max(ratio, 1/ratio)
	}
	return ratio
}

// targetOf returns the target of a case beside a peer, or nil if it has none.
func targetOf(s Setup, c Case, peer string) *target {
	i := slices.IndexFunc(targets, func(t target) bool {
		return t.peer == peer && among(c.Test, t.tests...) && among(c.Interface, t.interfaces...) &&
			among(t.buffers, "", c.Buffers) && c.Bytes >= t.least && c.Bytes <= t.most &&
			among(t.where.Transport, "", s.Transport) && (t.where.PEs == 0 || t.where.PEs == s.PEs)
	})
	if i < 0 {
		return nil
	}
	return &targets[i]
}
