package team

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/errs"
)

// Do runs a collective, on the terms of shmem.Team.Do.
func (t *Team) Do(ctx context.Context, c *Collective) error {
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer t.turns.end()
	return t.run(ctx, c)
}

// run is Do for a caller that has the turn.
func (t *Team) run(ctx context.Context, c *Collective) error {
	switch c.Form {
	case Barrier:
		return t.agree(ctx, "barrier", BarrierSignature, nil, nil)
	case Sync:
		return t.agree(ctx, "sync", SyncSignature, nil, nil)
	case Data:
	default:
		return t.refuse(ctx, "collective", Signature{callZero}, errZeroCollective)
	}
	name, mine := c.Kind.String(), c.signature()
	defer func() { t.call, t.hasCall = collective.Call{}, false }()
	if err := c.check(t, &t.call); err != nil {
		return t.refuse(ctx, name, mine, err)
	}
	if err := t.beginRound(name, mine); err != nil {
		return err
	}
	t.hasCall = true
	var err error
	onGPU := t.prefersKernels(&t.call)
	if !onGPU {
		err = t.runOnHost(ctx, &t.call)
	}
	if onGPU || errors.Is(err, teamsync.ErrSummoned) {
		err = t.runKernels(ctx)
	}
	t.endRound()
	switch {
	case err == nil:
	case errors.Is(err, collective.ErrSignatures):
		return t.mismatch()
	case errors.Is(err, collective.ErrCounts):
		return fmt.Errorf("%s: %w: %w", name, errs.ErrMismatch, err)
	}
	return err
}

// Runner returns what moves the team's data, and makes it at first use. No other call may be under way.
func (t *Team) Runner() *collective.Runner {
	if t.runner == nil {
		t.runner = collective.New(collective.Config{
			Engine: t.set.Engine, Syncs: t.set.Syncs, SyncState: t.state, Heaps: t.set.Heaps, Ranks: t.ranks, Me: t.rank,
			Scratch: t.scratch(),
		})
	}
	return t.runner
}

// The calls below are queued, and their caller cannot repeat one that fails. So a call that ends before
// its first sync round breaks the team. Otherwise the other members would pair it with this PE's next.

// skipAt breaks the team once it is the turn of that place, so that the calls before it go on.
func (t *Team) skipAt(place chan struct{}, cause error) {
	skip := func() {
		t.state.Skip(cause)
		t.shareBreak()
		t.turns.end()
	}
	if place == nil {
		skip()
		return
	}
	go func() {
		<-place
		skip()
	}()
}

// DoInList is Do for a descriptor of a list. forStream says that a stream runs the list, and not the CPU.
func (t *Team) DoInList(ctx context.Context, c *Collective, forStream bool) error {
	return t.runAt(ctx, t.turns.join(), c, forStream)
}

// SkipInList takes the place of a DoInList that its list leaves out after an error.
func (t *Team) SkipInList(cause error) { t.skipAt(t.turns.join(), cause) }

// runAt runs a queued call once it is the turn of its place.
func (t *Team) runAt(ctx context.Context, place chan struct{}, c *Collective, forStream bool) error {
	if err := awaitPlace(ctx, place); err != nil {
		t.skipAt(place, err)
		return err
	}
	defer t.turns.end()
	t.forStream = forStream
	err := t.run(ctx, c)
	t.forStream = false
	if err != nil && !t.round.Begun {
		t.state.Skip(err)
		t.shareBreak()
	}
	return err
}

// Request is a collective that has been started.
type Request struct {
	done chan struct{}
	err  error
}

// Start is Do in the background. The call takes its place in the team's order before Start returns.
func (t *Team) Start(ctx context.Context, c Collective) *Request {
	r := &Request{done: make(chan struct{})}
	if t == nil {
		r.err = ErrNil
		close(r.done)
		return r
	}
	place := t.turns.join()
	go func() {
		defer close(r.done)
		r.err = t.runAt(ctx, place, &c, false)
	}()
	return r
}

// Done is closed when the call has ended.
func (r *Request) Done() <-chan struct{} { return r.done }

// Wait returns the call's error once it has ended. If ctx ends first, the call goes on.
func (r *Request) Wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
	}
	select {
	case <-r.done:
		return r.err
	default:
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("wait for a collective: %w: %w", errs.ErrTimeout, context.Cause(ctx))
	}
	return context.Cause(ctx)
}
