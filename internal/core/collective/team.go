// Package collective moves and reduces the data of one team's collective calls.
//
// A short call's data rides in the votes of the team's meetings. In a long one, members only read from
// each other: from the caller's symmetric memory where all name the same, and otherwise from windows
// of their scratch memory, which take turns. A meeting stands between a write and its readers, and
// two end the call. So nobody writes to another's memory, and nobody needs a member that has returned.
package collective

import (
	"context"
	"errors"

	"github.com/warprail/warprail/internal/core/reduce"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/ipc"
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
)

// Reduces reports whether the operation combines elements.
func (k Kind) Reduces() bool { return k == Reduce || k == AllReduce || k == ReduceScatter }

// Call is an operation whose arguments have been checked. Dst and Src are apart, or else the smaller
// is the member's own part of the larger. A broadcast has its data in both.
type Call struct {
	Kind       Kind
	Dst, Src   Buffer
	Type       reduce.Type
	Op         reduce.Op
	Root       int
	Recv, Send []int // the counts of the V forms
	Size       int   // of the elements that those count
}

// The ways in which members disagree. No destination has changed then, and the team can go on.
var (
	ErrClaims = errors.New("the claims differ")
	ErrCounts = errors.New("the counts that PEs send are not those that their peers receive")
)

// Config is a member's view of its team.
type Config struct {
	Engine  *proxy.Engine
	Circle  *proxy.Circle
	Memory  *device.Memory
	Self    *ipc.Peer
	Mapped  []*ipc.Peer // by world rank; may be nil
	Islands []int       // by world rank; equal for PEs that map each other
	Ranks   []int       // the members' world ranks
	Me      int         // an index of Ranks
	Scratch Buffer      // in the host heap, at the same place on all members
}

// Team runs one call at a time. The heaps must be safe from Close meanwhile.
type Team struct {
	Config
	islands [][]int // the members that map each other, in order
	mates   []int   // this member's island
	tiered  bool    // there are several islands, and some have several members

	introduced bool // the members have connected to each other

	ctx     context.Context //nolint:containedctx // the present call's
	meeting *proxy.Meeting
	call    Call
	met     bool
	err     error // the first of the call; later steps do nothing
	combine func(dst, a, b []byte)

	vector  []byte // what rides
	cuts    []int  // where each member's piece starts, and the last one ends
	homes   []int  // where those pieces belong in the destination
	windows int    // how many have been used
	mover
	folder
}

// New returns a member's side of a team.
func New(cfg Config) *Team {
	t := &Team{Config: cfg, cuts: make([]int, len(cfg.Ranks)+1), homes: make([]int, len(cfg.Ranks)+1)}
	index := map[int]int{}
	for member, rank := range cfg.Ranks {
		i, ok := index[cfg.Islands[rank]]
		if !ok {
			i, t.islands = len(t.islands), append(t.islands, nil)
			index[cfg.Islands[rank]] = i
		}
		t.islands[i] = append(t.islands[i], member)
	}
	t.mates = t.islands[index[cfg.Islands[cfg.Ranks[cfg.Me]]]]
	t.tiered = len(t.islands) > 1 && len(t.islands) < len(cfg.Ranks)
	t.combine = func(dst, a, b []byte) { reduce.Into(dst, a, b, t.call.Type, t.call.Op) }
	return t
}

// Run makes a call. m has its name and claim, and gets the outcome of its first meeting.
func (t *Team) Run(ctx context.Context, m *proxy.Meeting, c *Call) error {
	t.ctx, t.meeting, t.call, t.met, t.err, t.windows = ctx, m, *c, false, nil, 0
	if m.Met = false; !c.Kind.Reduces() {
		t.call.Type, t.call.Op = reduce.Uint8, reduce.Or
	}
	if !t.ride() {
		t.long()
	}
	if m.Met = m.Met || t.met; t.err != nil {
		t.abandon()
		if m.Met && t.err != ErrClaims && t.err != ErrCounts { //nolint:errorlint // never wrapped here
			t.Circle.Break(t.err)
		}
	}
	t.ctx, t.call = nil, Call{}
	return t.err
}

func (t *Team) long() {
	switch t.call.Kind {
	case Broadcast:
		t.broadcast()
	case Reduce, AllReduce:
		t.reduce()
	case ReduceScatter:
		t.reduceScatter()
	case AllGather, AllGatherV:
		t.allGather()
	default:
		t.allToAll()
	}
	// A member that gives up in the first meeting may reuse memory that others are still reading. They
	// would find its vote there, but not in the second.
	t.meet()
	t.meet()
}

// meet completes this member's moves, and returns once all have.
func (t *Team) meet() { t.meetWith(nil, nil) }

func (t *Team) meetWith(payload []byte, merge func(dst, a, b []byte)) {
	if t.settle(); t.err != nil {
		return
	}
	m := t.meeting
	if t.met && t.ctx.Err() != nil { // a long call whose members keep pace never waits
		t.err = t.Engine.Cancelled(t.ctx, m.Name)
		return
	}
	m.Payload, m.Merge = payload, merge
	t.err = t.Circle.Meet(t.ctx, m)
	if t.met = t.met || m.Met; t.err == nil && m.Low.What != m.High.What {
		t.err = ErrClaims
	}
}

func (t *Team) size() int { return len(t.Ranks) }

// The scratch is two windows and two landings.
func (t *Team) quarter() int { return t.Scratch.Len / 4 }

// window returns the one that nobody has read since the last meeting but one.
func (t *Team) window() Buffer {
	t.windows++
	return t.Scratch.part(t.windows%2*t.quarter(), t.quarter())
}

func (t *Team) landing(i int) Buffer { return t.Scratch.part((2+i%2)*t.quarter(), t.quarter()) }

// share is the size of the pieces when that many members divide n bytes. The last ones get less.
func share(n, members int) int { return max(((n+members-1)/members+63)&^63, 64) }

// divide gives each member a piece of n bytes.
func (t *Team) divide(n int) {
	each := share(n, t.size())
	for i := range t.cuts {
		t.cuts[i] = min(i*each, n)
	}
	copy(t.homes, t.cuts)
}

// offsets fills at with where each member's block starts in n bytes, and the last one ends. Without
// counts the blocks are equal.
func (t *Team) offsets(at []int, counts []int, n int) {
	at[0] = 0
	for i := range t.size() {
		if counts == nil {
			at[i+1] = at[i] + n/t.size()
		} else {
			at[i+1] = at[i] + counts[i]*t.call.Size
		}
	}
}
