package stream

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
)

// List is a sequence of descriptors, to be posted to streams or run from the CPU any number of times. It is
// safe for concurrent use. Its fields are unexported because shmem.List is defined as this type.
type List struct {
	pe      *core.PE
	state   *state
	entries []entry
}

type entry struct {
	Descriptor
	runs atomic.Uint64
}

// NewList makes a list of copies of the descriptors, and does not check them.
func NewList(pe *core.PE, descriptors ...Descriptor) *List {
	l := &List{pe: pe, state: stateOf(pe), entries: make([]entry, len(descriptors))}
	for i := range descriptors {
		l.entries[i].Descriptor = descriptors[i]
	}
	return l
}

// PE returns the PE that the list is for.
func (l *List) PE() *core.PE { return l.pe }

// Check names the first descriptor that is invalid. Each use of the list repeats it, for what has been freed
// or closed since.
func (l *List) Check() error {
	if l.pe.Heaps().Closed() {
		return fmt.Errorf("PE %d: %w", l.pe.Rank(), errs.ErrClosed)
	}
	for i := range l.entries {
		if err := l.entries[i].check(l.pe); err != nil {
			return l.entryError(i, err)
		}
	}
	return nil
}

func (l *List) entryError(i int, err error) error {
	return fmt.Errorf("descriptor %d of %d (%s): %w", i+1, len(l.entries), verbNames[l.entries[i].Verb], err)
}

// Run does from the CPU what Post has a stream do. It stops at the first error.
func (l *List) Run(ctx context.Context) error {
	if err := l.Check(); err != nil {
		return err
	}
	if err := l.pe.Engine().Errors.Err(); err != nil {
		return err
	}
	return l.run(ctx, cpuScope, 0, len(l.entries), nil)
}

// run runs the entries from first up to end, and skips them once there is an error, which it may be
// given. Every value advances either way, so that a list's values stay together.
func (l *List) run(ctx context.Context, s scope, first, end int, failed error) error {
	for i := first; i < end; i++ {
		e := &l.entries[i]
		value, called := e.advance(), false
		if failed == nil {
			err := e.check(l.pe)
			if err == nil {
				// A put that is waited for at once can do without the round trip of a quiet.
				err = l.runEntry(ctx, e, s, value, i+1 < end && l.entries[i+1].Verb == Complete)
			}
			if err == nil && e.Verb == OnTeam {
				called, err = true, e.Team.DoInList(ctx, e.Collective)
			}
			if err != nil {
				failed = l.entryError(i, err)
			}
		}
		if e.Verb == OnTeam && !called {
			e.Team.SkipInList(failed)
		}
	}
	return failed
}

// advance returns the value for this run.
func (e *entry) advance() uint64 {
	if e.Step == 0 {
		return e.Value
	}
	return e.Value + (e.runs.Add(1)-1)*e.Step
}

// runEntry does all of an entry but its collective call.
func (l *List) runEntry(ctx context.Context, e *entry, s scope, value uint64, blocking bool) error {
	rma := l.pe.RMA()
	switch e.Verb {
	case Put, PutSignal, Get:
		if !blocking {
			defer l.state.pending.addTransfer(s)
		}
		switch e.Verb {
		case Get:
			return rma.Get(ctx, &e.Local, e.Rank, e.Remote, e.Index, blocking)
		case Put:
			return rma.Put(e.Rank, e.Remote, e.Index, &e.Local, nil, blocking)
		}
		signal := e.Signal
		signal.Value = value
		return rma.Put(e.Rank, e.Remote, e.Index, &e.Local, &signal, blocking)
	case WriteValue:
		if err := rma.Fence(); err != nil {
			return err
		}
		race.Release()
		var bytes [8]byte
		binary.LittleEndian.PutUint64(bytes[:], value)
		word := memref.OfHost(bytes[:e.Remote.ElementSize()], 1, e.Remote.ElementSize())
		return rma.Put(e.Rank, e.Remote, e.Index, &word, nil, true)
	case WaitValue:
		_, err := l.pe.Wait(ctx, &core.Condition{
			Name: s.waitName(), Words: e.Remote, Index: e.Index, N: 1, Signed: e.Signed, Cmp: e.Cmp, Value: value, OnStream: true,
		})
		return err
	case Send, Receive:
		return l.state.startMessage(s, direction{e.Rank, e.Verb == Send}, &e.Local)
	}
	return l.state.complete(ctx, s, e.Verb == Quiet)
}
