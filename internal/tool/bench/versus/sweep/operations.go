package sweep

import "slices"

// The operations.
const (
	Barrier       = "barrier"
	AllReduce     = "allreduce"
	AllGather     = "allgather"
	ReduceScatter = "reducescatter"
	AllToAll      = "alltoall"
	Broadcast     = "broadcast"
	RoundTrip     = "round-trip"
	P             = "p"

	Send       = "send"
	Put        = "put"
	Get        = "get"
	StridedPut = "strided-put"
	StridedGet = "strided-get"

	WarpPut       = "warp-put"
	WarpPutSignal = "warp-put-signal"
	WarpGet       = "warp-get"
	WarpRoundTrip = "warp-round-trip"
	AfterIdle     = "after-idle"

	AdjacentP   = "adjacent-p"
	ScatteredP  = "scattered-p"
	Add         = "add"
	OwnAdd      = "own-add"
	FetchAdd    = "fetch-add"
	CompareSwap = "compare-swap"
	G           = "g"
	Quiet       = "quiet"
	Lock        = "lock"
)

// As in programs/sweep/operands.h.
const (
	WordSize  = 8
	warps     = 256     // of a grid of 16x512
	passCalls = 1 << 16 // that a grid makes on words between two quiets
)

// The sizes of a warp's calls: a short message, and a token of expert dispatch.
const (
	message = 1 << 10
	token   = 14 << 10
)

// operation is a test, and where it exists.
type operation struct {
	name       string
	interfaces []string
	pattern    string // as a row gives it
	access     string // the access pattern in words, for the ranking
	sizes      []int  // of one call; nil for those of --sizes
	pair       bool   // it runs on 2 PEs only, and from the host in host memory only
}

var (
	fromHost   = []string{Go, C}
	fromKernel = []string{Kernel}
	fromBoth   = []string{Go, C, Kernel}
)

func onTeam(name, access string) operation {
	return operation{name: name, interfaces: Interfaces, access: access}
}

func onPair(name string, interfaces []string, pattern, access string, sizes ...int) operation {
	return operation{name, interfaces, pattern, access, sizes, true}
}

func onWords(name string, interfaces []string, calls string) operation {
	return onPair(name, interfaces, "scattered", calls+", each to another pseudo-random word of 16 MiB", WordSize)
}

const sameBuffers = "back to back on one contiguous source and target"

// operations are in the order of the enum in programs/sweep/operands.h.
var operations = []operation{
	onTeam(Barrier, "back to back"),
	onTeam(AllReduce, sameBuffers),
	onTeam(AllGather, sameBuffers),
	onTeam(ReduceScatter, sameBuffers),
	onTeam(AllToAll, sameBuffers),
	onTeam(Broadcast, sameBuffers),
	onTeam(RoundTrip, "a contiguous put with signal each way"),
	{name: P, interfaces: []string{Stream, Graph, Kernel}, access: "adjacent threads of a 16x512 grid put adjacent floats to the next PE"},

	onPair(Send, []string{Go}, "contiguous", "a contiguous Send and Receive each way"),
	onPair(Put, fromHost, "contiguous", "blocking puts "+sameBuffers),
	onPair(Get, fromHost, "contiguous", "blocking gets "+sameBuffers),
	onPair(StridedPut, fromHost, "strided", "puts of every second float, at both ends", 1<<10, 64<<10),
	onPair(StridedGet, fromHost, "strided", "gets of every second float, at both ends", 1<<10, 64<<10),

	onPair(WarpPut, fromKernel, "contiguous", "256 warps each put a run of their own, end to end, and then a quiet", message, token),
	onPair(WarpPutSignal, fromKernel, "contiguous", "as warp-put, and each put adds to a signal of its own that the target awaits", token),
	onPair(WarpGet, fromKernel, "contiguous", "256 warps each get a run of their own, end to end, and then a quiet", token),
	onPair(WarpRoundTrip, fromKernel, "contiguous", "one warp's contiguous put with signal each way", WordSize, 512, token),
	onPair(AfterIdle, fromKernel, "contiguous", "one warp-round-trip after 50 ms without a call", WordSize),

	onPair(AdjacentP, fromBoth, "contiguous", "8-byte puts, each to the next word of 16 MiB", WordSize),
	onWords(ScatteredP, fromBoth, "8-byte puts"),
	onWords(Add, fromBoth, "atomic adds"),
	onWords(OwnAdd, fromKernel, "atomic adds to the caller's own heap"),
	onWords(FetchAdd, fromBoth, "fetch-adds"),
	onWords(CompareSwap, fromBoth, "compare-swaps that succeed"),
	onWords(G, fromBoth, "8-byte gets"),
	onWords(Quiet, fromHost, "8-byte puts with a quiet after every one"),
	onWords(Lock, fromHost, "8-byte puts that take and release a peer's free lock"),
}

// Tests lists the names of the operations.
var Tests = func() (names []string) {
	for _, o := range operations {
		names = append(names, o.name)
	}
	return names
}()

func (c Case) operation() operation { return operations[slices.Index(Tests, c.Test)] }

// OnWords reports whether each call of the case names one word.
func (c Case) OnWords() bool { return slices.Index(Tests, c.Test) >= slices.Index(Tests, AdjacentP) }

// onWarps reports whether each warp of a grid makes a call.
func (c Case) onWarps() bool { return among(c.Test, WarpPut, WarpPutSignal, WarpGet) }

// callsInPass is how many calls a program makes for each that it counts.
func (c Case) callsInPass() int {
	switch {
	case c.onWarps():
		return warps
	case c.OnWords() && c.Interface == Kernel:
		return passCalls
	}
	return 1
}
