package shmem

import (
	"context"

	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/pkg/gpu"
)

// Team is an ordered set of PEs that make collective calls together. Every member must make the same
// calls in the same order. A team is safe for concurrent use: its calls take turns in the order made,
// and those of different teams run side by side.
type Team team.Team

func (t *Team) core() *team.Team { return (*team.Team)(t) }

// World returns the team of all PEs, in the order of their ranks. The PE's Barrier, Alloc, Free and
// Survivors count among its calls.
func (pe *PE) World() *Team { return (*Team)(pe.core().Teams().World()) }

// Node returns the team of the PEs on this PE's host, in the order of their ranks.
func (pe *PE) Node() *Team { return (*Team)(pe.core().Teams().Node()) }

// Survivors makes a team of the PEs that Acknowledge has left, in the order of their ranks. It is
// collective among them, on the terms of Alloc: on ErrPeerLost, acknowledge and call again.
func (pe *PE) Survivors(ctx context.Context) (*Team, error) {
	survivors, err := pe.core().Teams().Survivors(ctx)
	return (*Team)(survivors), err
}

// Rank is this PE's number in the team, from 0.
func (t *Team) Rank() int { return t.core().Rank() }

// Size is the number of members.
func (t *Team) Size() int { return t.core().Size() }

// Translate returns the rank in the team to of the member that has that rank in t. It returns -1 if
// there is no such member, or to is nil or lacks it.
func (t *Team) Translate(rank int, to *Team) int { return t.core().Translate(rank, to.core()) }

// Barrier returns once every member has called it. It includes a Quiet, so everything that any member
// issued before it is then visible.
func (t *Team) Barrier(ctx context.Context) error { return t.core().Barrier(ctx) }

// Sync is Barrier without the Quiet. It orders the members' own loads and stores, and what they have
// completed.
func (t *Team) Sync(ctx context.Context) error { return t.core().Sync(ctx) }

// SplitStrided makes a team of the size members whose ranks in t are start, start+stride and so on.
// The stride may be negative. It is collective over t, and returns nil on a PE that is left out.
func (t *Team) SplitStrided(ctx context.Context, start, stride, size int) (*Team, error) {
	made, err := t.core().SplitStrided(ctx, start, stride, size)
	return (*Team)(made), err
}

// Split2D lays t's members out in rows of that width, of which the last may be short, and returns the
// teams of this PE's row and column. It is collective over t.
func (t *Team) Split2D(ctx context.Context, width int) (row, column *Team, err error) {
	r, c, err := t.core().Split2D(ctx, width)
	return (*Team)(r), (*Team)(c), err
}

// Close ends the team, which no kernel may still be using. It is collective and includes a Barrier.
// After ErrMismatch, or a failure of the quiet, the team is still open. After any
// other it is closed, but still counts towards the limit of 32. Repeating Close does nothing, and nor
// does closing a nil team. The world and the node cannot be closed.
func (t *Team) Close(ctx context.Context) error { return t.core().Close(ctx) }

// KernelArg implements gpu.Arg. A kernel takes the team as warprail::Team, and its collectives are
// independent of those that Go makes on it.
func (t *Team) KernelArg(d *gpu.Device) ([]byte, error) {
	arg, err := t.core().KernelArg()
	if err != nil {
		return nil, err
	}
	if err := checkDevice(t.core().Set().Heaps, d); err != nil {
		return nil, err
	}
	return arg, nil
}

// Do runs a collective, and returns when this member's destination is filled and its source may change.
// Only a barrier includes a Quiet.
//
// If the members differ in operation, count, type, reduction or root, or only some have bad arguments,
// all get ErrMismatch, no destination changes, and the team stays usable. A call that is interrupted
// midway makes the team's later calls fail. Its destination is then undefined, but unless that is in a
// heap, nothing is written to it after Do returns.
func (t *Team) Do(ctx context.Context, c Collective) error { return t.core().Do(ctx, &c.untyped) }

// Request is a collective that has been started.
type Request team.Request

// Start is Do in the background: it returns at once, and the call takes its turn after those made
// before it. ctx governs the whole call. Leave its memory and counts alone until it is done.
//
// Later calls may already be queued behind it. So unless the members have all refused it, a failure
// makes the team's later calls fail too.
func (t *Team) Start(ctx context.Context, c Collective) *Request {
	return (*Request)(t.core().Start(ctx, c.untyped))
}

// Done is closed when the call has ended. Wait then returns at once.
func (r *Request) Done() <-chan struct{} { return (*team.Request)(r).Done() }

// Wait returns the call's error once it has ended. If ctx ends first, the call goes on, and Wait can
// be repeated.
func (r *Request) Wait(ctx context.Context) error { return (*team.Request)(r).Wait(ctx) }
