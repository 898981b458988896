package shmem

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/warprail/warprail/internal/proxy"
)

// List is a checked sequence of descriptors, to be posted to streams or run from the CPU any number
// of times. It is safe for concurrent use, and needs no closing.
type List struct {
	pe      *PE
	entries []entry
}

type entry struct {
	Descriptor
	runs atomic.Uint64
}

// Prepare checks the descriptors and makes a list of them. An error names the first that is invalid.
func (pe *PE) Prepare(descriptors ...Descriptor) (*List, error) {
	l := pe.listOf(descriptors)
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("prepare a list: %w", err)
	}
	return l, nil
}

func (pe *PE) listOf(descriptors []Descriptor) *List {
	l := &List{pe: pe, entries: make([]entry, len(descriptors))}
	for i := range descriptors {
		l.entries[i].Descriptor = descriptors[i]
	}
	return l
}

// check is repeated at each use, for what has been freed or closed since.
func (l *List) check() error {
	if l.pe.closed.Load() {
		return fmt.Errorf("PE %d: %w", l.pe.rank, ErrClosed)
	}
	for i := range l.entries {
		if err := l.entries[i].check(l.pe); err != nil {
			return l.blame(i, err)
		}
	}
	return nil
}

func (l *List) blame(i int, err error) error {
	return fmt.Errorf("descriptor %d of %d (%s): %w", i+1, len(l.entries), verbNames[l.entries[i].kind], err)
}

// Run does from the CPU what Post has a stream do, and needs no GPU. It stops at the first error, and
// returns that. If a descriptor has become invalid, or an error sticks to the PE, it runs none.
// A collective that it skips after an error makes that team's later calls fail.
func (l *List) Run(ctx context.Context) error {
	err := l.check()
	if err == nil {
		err = l.pe.engine.Trouble()
	}
	if err == nil {
		err = l.run(ctx, cpuScope, 0, len(l.entries), nil)
	}
	if err != nil {
		return fmt.Errorf("run a list: %w", err)
	}
	return nil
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
				err = e.run(ctx, l.pe, s, value, i+1 < end && l.entries[i+1].kind == verbComplete)
			}
			if err == nil && e.kind == verbCollective {
				called, err = true, e.meet(ctx)
			}
			if err != nil {
				failed = l.blame(i, err)
			}
		}
		if e.kind == verbCollective && !called {
			e.skip(e.team.turns.join(), failed)
		}
	}
	return failed
}

// advance returns the value for this run.
func (e *entry) advance() uint64 {
	if e.step == 0 {
		return e.value
	}
	return e.value + (e.runs.Add(1)-1)*e.step
}

// meet is Team.Do, but if the members do not meet, no later call can be taken for this one.
func (e *entry) meet(ctx context.Context) error {
	t, place := e.team, e.team.turns.join()
	if err := awaitPlace(ctx, place); err != nil {
		e.skip(place, err)
		return err
	}
	defer t.turns.end()
	err := t.run(ctx, e.call)
	if err != nil && !t.meeting.Met {
		t.circle.Skip(err)
	}
	return err
}

// skip breaks the team at a place in its queue, so that the calls before it go on.
func (e *entry) skip(place chan struct{}, cause error) {
	atTurn := func() {
		e.team.circle.Skip(cause)
		e.team.turns.end()
	}
	if place == nil {
		atTurn()
		return
	}
	go func() {
		<-place
		atTurn()
	}()
}

// run does all of an entry but its collective call.
func (e *entry) run(ctx context.Context, pe *PE, s scope, value uint64, blocking bool) error {
	switch e.kind {
	case verbPut, verbPutSignal, verbGet:
		c := e.local.transfer(e.rank, blocking)
		if !blocking {
			defer pe.streams.ledger.started(s)
		}
		switch e.kind {
		case verbGet:
			return e.array.get(ctx, &c, e.index, e.local.n)
		case verbPut:
			return e.array.put(&c, e.index, e.local.n, nil)
		}
		signal := e.signal
		signal.Value = value
		return e.array.put(&c, e.index, e.local.n, &signal)
	case verbWrite:
		if err := pe.Fence(); err != nil {
			return err
		}
		raceRelease()
		word := binary.LittleEndian.AppendUint64(nil, value)[:e.array.size]
		return e.array.put(&proxy.Transfer{Rank: e.rank, Data: word, Blocking: true}, e.index, 1, nil)
	case verbWait:
		return e.wait(ctx, s, value)
	case verbSend, verbReceive:
		return pe.startMessage(s, e.kind == verbSend, e.rank, e.local)
	}
	return pe.complete(ctx, s, e.kind == verbQuiet)
}

func (e *entry) wait(ctx context.Context, s scope, value uint64) error {
	b := e.array
	describe := func(last uint64) string {
		return fmt.Sprintf("%v: wait for element %d %v %d, last seen as %d", s, e.index, e.cmp, e.show(value), e.show(last))
	}
	if b.memory == Device {
		defer raceAcquire()
		return b.pe.engine.WaitDevice(ctx, b.at(e.index), b.size, func(word uint64) bool { return e.accepts(word, value) }, describe)
	}
	var last uint64
	return b.wait(ctx, 1, func() (bool, error) {
		last = load[uint64](b, e.index)
		return e.accepts(last, value), nil
	}, func() string { return describe(last) })
}
