package shmem

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/core/collective"
)

// Do runs a collective, and returns when this member's destination is filled and its source may change.
// Only a barrier includes a Quiet.
//
// If the members differ in operation, count, type, reduction or root, or only some have bad arguments,
// all get ErrMismatch, no destination changes, and the team stays usable. A call that is interrupted
// midway makes the team's later calls fail. Its destination is then undefined, but unless that is in a
// heap, nothing is written to it after Do returns.
func (t *Team) Do(ctx context.Context, c Collective) error {
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer t.turns.end()
	return t.run(ctx, &c)
}

// run is Do for a caller that has the turn.
func (t *Team) run(ctx context.Context, c *Collective) error {
	switch {
	case c.meets && c.only == callBarrier:
		return t.agree(ctx, "barrier", call{callBarrier}, nil, nil)
	case c.meets:
		return t.agree(ctx, "sync", call{callSync}, nil, nil)
	case !c.moves:
		return t.refuse(ctx, "collective", call{0xfe}, fmt.Errorf("%w: it is the zero Collective", ErrOutOfRange))
	}
	name, mine := kindNames[c.kind], c.claim()
	var checked collective.Call
	if err := t.check(c, &checked); err != nil {
		return t.refuse(ctx, name, mine, err)
	}
	if err := t.enter(name, mine); err != nil {
		return err
	}
	if pe := t.pe; t.mover == nil {
		t.mover = collective.New(collective.Config{
			Engine: pe.engine, Circle: t.circle, Memory: pe.memory, Self: &pe.self.Peer, Mapped: pe.near,
			Islands: pe.teams.islands, Ranks: t.ranks, Me: t.rank, Scratch: t.scratch(),
		})
	}
	err := t.mover.Run(ctx, &t.meeting, &checked)
	switch t.leave(); {
	case err == nil:
	case errors.Is(err, collective.ErrClaims):
		return t.mismatch()
	case errors.Is(err, collective.ErrCounts):
		return fmt.Errorf("%s: %w: %w", name, ErrMismatch, err)
	}
	return err
}

// Request is a collective that has been started.
type Request struct {
	done chan struct{}
	err  error
}

// Start is Do in the background: it returns at once, and the call takes its turn after those made
// before it. ctx governs the whole call. Leave its memory and counts alone until it is done.
//
// Later calls may already be queued behind it. So unless the members have all refused it, a failure
// makes the team's later calls fail too.
func (t *Team) Start(ctx context.Context, c Collective) *Request {
	r := &Request{done: make(chan struct{})}
	if t == nil {
		r.err = errNoTeam
	} else {
		r.err = t.pe.memory.FinishMemops()
	}
	if r.err != nil {
		close(r.done)
		return r
	}
	place := t.turns.join()
	go func() {
		if r.err = awaitPlace(ctx, place); r.err != nil {
			close(r.done)
			<-place // the calls before it go on
			t.circle.Skip(r.err)
			t.turns.end()
			return
		}
		defer close(r.done)
		defer t.turns.end()
		if r.err = t.run(ctx, &c); r.err != nil && !t.meeting.Met {
			t.circle.Skip(r.err)
		}
	}()
	return r
}

// Done is closed when the call has ended. Wait then returns at once.
func (r *Request) Done() <-chan struct{} { return r.done }

// Wait returns the call's error once it has ended. If ctx ends first, the call goes on, and Wait can
// be repeated.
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
		return fmt.Errorf("wait for a collective: %w: %w", ErrTimeout, context.Cause(ctx))
	}
	return context.Cause(ctx)
}
