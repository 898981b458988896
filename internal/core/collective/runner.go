// Package collective moves and reduces the data of one team's collective calls, with the CPU and in host memory.
//
// A short call is eager: its data is the payload of the team's sync rounds. Members that do not map each other
// send longer data in the messages of a round too, over a hypercube or straight to each other. Otherwise members
// only read from each other: from the caller's symmetric memory where all name the same, or else from two windows
// of their scratch memory, which take turns. A sync round stands between a write and its readers. Two more end a
// call that has read the caller's memory, or over the network. So nobody writes to another's memory, and nobody
// needs a member that has returned.
//
// A P2P domain is a set of members that all map each other. In a team of several domains, data crosses
// the network once for each domain, and is then shared within it.
package collective

import (
	"context"
	"errors"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/reduce"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/proxy"
)

// Kind is an operation.
type Kind uint8

// The operations.
const (
	Broadcast Kind = iota
	Reduce
	AllReduce
	ReduceScatter
	AllGather
	AllGatherV
	AllToAll
	AllToAllV
	Gather
	Scatter
	ReduceScatterV
)

var kindNames = [...]string{
	Broadcast: "broadcast", Reduce: "reduce", AllReduce: "all-reduce", ReduceScatter: "reduce-scatter",
	AllGather: "all-gather", AllGatherV: "all-gather with counts", AllToAll: "all-to-all", AllToAllV: "all-to-all with counts",
	Gather: "gather", Scatter: "scatter", ReduceScatterV: "reduce-scatter with counts",
}

func (k Kind) String() string { return kindNames[k] }

// Valid reports whether k is one of the operations.
func (k Kind) Valid() bool { return int(k) < len(kindNames) }

// Reduces reports whether the operation combines elements.
func (k Kind) Reduces() bool {
	return k == Reduce || k == AllReduce || k == ReduceScatter || k == ReduceScatterV
}

// scatters reports whether a source has a block for each member.
func (k Kind) scatters() bool {
	return k == ReduceScatter || k == ReduceScatterV || k == AllToAll || k == AllToAllV || k == Scatter
}

func (k Kind) rooted() bool { return k == Broadcast || k == Reduce || k == Gather || k == Scatter }

// Call is an operation whose arguments have been checked. Dst and Src are apart, or else the smaller
// is the member's own part of the larger. Only the root has a Dst in a Reduce or a Gather,
// and a Src in a Broadcast or a Scatter.
type Call struct {
	Kind       Kind
	Dst, Src   memref.Ref
	Type       reduce.Type // of a complex number, that of its parts
	Op         reduce.Op
	Root       int
	Recv, Send []int // the counts of the V forms; ReduceScatterV has its in Send
	Size       int   // of a whole element, which is what those count
}

// The ways in which members disagree. No destination has changed then, and the team can go on.
var (
	ErrSignatures = errors.New("the call signatures differ")
	ErrCounts     = errors.New("the counts that PEs send are not those that their peers receive")
)

// Config is a member's view of its team.
type Config struct {
	Engine    *proxy.Engine
	Syncs     *teamsync.Table
	SyncState *teamsync.Team
	Heaps     *memref.Heaps
	Ranks     []int      // the members' ranks in the job
	Me        int        // an index of Ranks
	Scratch   memref.Ref // in the host heap, at the same place on all members
}

// ScratchPerMember is the least scratch memory for each member of a team: a word in each quarter.
const ScratchPerMember = 4 * 8

// Runner runs one member's side of a team's calls, one at a time. Their operands must be in host memory, and
// the caller keeps the heaps mapped meanwhile.
type Runner struct {
	Config
	domains      [][]int // the members of each P2P domain, in order
	localDomain  []int   // this member's
	hierarchical bool    // there are several domains, and some have several members
	unmapped     bool    // there are several members, and none maps another
	maxPayload   int     // of a sync round
	connected    bool    // the members have opened their connections to each other

	ctx     context.Context //nolint:containedctx // the present call's
	round   *teamsync.Round
	call    Call
	closes  bool  // peers read this member's operands, or read over the network
	entered bool  // this member has entered a sync round of the call
	err     error // the first of the call; later steps do nothing

	accumulator reduce.Type            // of the call's partial results
	combine     func(dst, a, b []byte) // reduces two of those

	payload    []byte // of an eager call, or of a plan
	cuts       []int  // where each member's chunk starts in the memory that peers read, and the last one ends
	dstOffsets []int  // where those chunks belong in the destination
	blocks     []int  // where each member's block starts in the whole operand, and the last one ends
	windows    int    // how many the team's calls have used
	exchange   teamsync.Exchange
	cube       hypercube
	private    privateSources
	touched    byte // keeps loads that only warm the cache
	pending    pending
	folding    folding
}

// New returns a member's side of a team.
func New(cfg Config) *Runner {
	ends := len(cfg.Ranks) + 1
	r := &Runner{Config: cfg, cuts: make([]int, ends), dstOffsets: make([]int, ends), blocks: make([]int, ends)}
	r.maxPayload = cfg.Syncs.MaxPayload()
	index := map[int]int{}
	for member, rank := range cfg.Ranks {
		domain := cfg.Heaps.Domains[rank]
		i, ok := index[domain]
		if !ok {
			i, r.domains = len(r.domains), append(r.domains, nil)
			index[domain] = i
		}
		r.domains[i] = append(r.domains[i], member)
	}
	r.localDomain = r.domains[index[cfg.Heaps.Domains[cfg.Ranks[cfg.Me]]]]
	r.hierarchical = len(r.domains) > 1 && len(r.domains) < len(cfg.Ranks)
	r.unmapped = len(r.domains) > 1 && !r.hierarchical && !cfg.Heaps.PartlyMapped
	if r.unmapped {
		r.exchange.Out, r.exchange.In = make([][]byte, r.size()), make([][]byte, r.size())
		r.cube = hypercube{Runner: r, held: make([][]byte, r.size())}
	}
	r.combine = func(dst, a, b []byte) { reduce.Into(dst, a, b, r.accumulator, r.call.Op) }
	return r
}

// Run makes a call. round has the call's name and signature, and is used for each of its sync rounds.
func (r *Runner) Run(ctx context.Context, round *teamsync.Round, c *Call) error {
	round.Begun = false
	// A call may fill a window ahead of its first round, and late members may yet read that of a call that was given up.
	if err := r.SyncState.Ready(ctx, round); err != nil {
		return err
	}
	r.ctx, r.round, r.call, r.entered, r.err = ctx, round, *c, false, nil
	if !c.Kind.Reduces() {
		r.call.Type, r.call.Op = reduce.Uint8, reduce.Or
	}
	r.accumulator = reduce.Accumulator(r.call.Type, r.call.Op, r.size())
	windows := r.windows
	r.choose()
	round.Begun = round.Begun || r.entered
	if r.err != nil {
		r.abandon()
		r.windows = windows                                              // members that disagree may have used different numbers
		if round.Begun && r.err != ErrSignatures && r.err != ErrCounts { //nolint:errorlint // never wrapped here
			r.SyncState.Break(r.err)
		}
	}
	r.ctx, r.call = nil, Call{}
	return r.err
}

// maxSent is the longest operand that members which do not map each other send in messages without a plan.
// Beyond it, the copies out of the mailboxes cost more than that round.
const maxSent = 256 << 10

// choose makes the call in the first way that suits it. The choice rests on the team and the signature alone.
func (r *Runner) choose() {
	kind, length := r.call.Kind, r.wholeLength()
	if kind == AllToAllV {
		r.runLong()
		return
	}
	hypercube := r.unmapped && length <= maxSent && r.size()&(r.size()-1) == 0
	if kind == Broadcast {
		length *= r.size() - 1
	}
	sends := r.exchanges(length)
	staged := r.isStaged()
	switch {
	case r.isEager(staged, hypercube || sends && r.size() <= maxUnrepeated):
		r.runEager()
	case staged:
		r.runStaged()
	case hypercube && r.runOverHypercube():
	case sends:
		r.runExchange(r.longestBlock())
	default:
		r.runLong()
	}
}

func (r *Runner) runLong() {
	if r.unmapped { // ahead of the plan, after which the others may send
		r.SyncState.BorrowBuffers()
		defer r.SyncState.ReturnBuffers()
	}
	switch r.call.Kind {
	case Broadcast:
		r.broadcast()
	case Reduce, AllReduce:
		r.reduceWhole()
	case ReduceScatter, ReduceScatterV:
		r.reduceScatter()
	case AllGather, AllGatherV:
		r.allGather()
	case Gather:
		r.gather()
	case Scatter:
		r.scatter()
	case AllToAll, AllToAllV:
		r.allToAll()
	}
	// A member that gives up in the first of these rounds may reuse memory that others are still reading.
	// They would find its sync message in that round, and so only the second tells them of the failure.
	if r.closes {
		r.sync()
		r.sync()
	}
}

// sync completes this member's reads, and returns once all members have.
func (r *Runner) sync() { r.syncWith(nil, nil) }

// syncWith is sync, and replaces payload with what merge makes of all members'.
func (r *Runner) syncWith(payload []byte, merge func(dst, a, b []byte)) {
	r.complete()
	if r.err != nil {
		return
	}
	round := r.round
	if r.entered && r.ctx.Err() != nil { // members that keep pace never wait, and would not notice the context's end
		r.err = r.Syncs.Cancelled(r.ctx, round.Name)
		return
	}
	round.Payload, round.Merge = payload, merge
	r.err = r.SyncState.Sync(r.ctx, round)
	r.entered = r.entered || round.Begun
	if r.err == nil && round.Low.Call != round.High.Call {
		r.err = ErrSignatures
	}
}

func (r *Runner) size() int { return len(r.Ranks) }

// quarter is the size of each part of the scratch memory: two windows, which peers read, and two bounce
// buffers, which this member's reads fill.
func (r *Runner) quarter() int { return r.Scratch.Len() / 4 }

// nextWindow returns the window that is safe to overwrite, in this call or the next. A sync round has been completed
// since the other was taken, and peers finished reading this one before they entered that round.
func (r *Runner) nextWindow() memref.Ref { return r.Scratch.Part(r.turnWindows(), r.quarter()) }

// turnWindows is nextWindow, and returns the window's offset in the scratch memory.
func (r *Runner) turnWindows() int {
	r.windows++
	return r.windows % 2 * r.quarter()
}

func (r *Runner) bounce(i int) memref.Ref { return r.Scratch.Part((2+i%2)*r.quarter(), r.quarter()) }
