package stream

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
)

// List is a sequence of descriptors, to be posted to streams or run from the CPU any number of times. It is
// safe for concurrent use. Its fields are unexported because shmem.List is defined as this type.
type List struct {
	pe       *core.PE
	state    *state
	entries  []entry
	blocking bool // its puts and gets return only when their local ends may be used
	advances bool // it has an Advancing value
	runs     runCount
}

type entry struct {
	Descriptor
	runCounter counter // of its runs since the list was captured, if a kernel can do it
	hostRuns   uint64  // of those runs otherwise; under the mutex of List.runs
}

// NewList makes a list of copies of the descriptors, and does not check them.
func NewList(pe *core.PE, descriptors ...Descriptor) *List {
	entries := make([]entry, len(descriptors))
	for i := range descriptors {
		entries[i].Descriptor = descriptors[i]
	}
	l := new(List)
	l.init(pe, entries, false)
	return l
}

func (l *List) init(pe *core.PE, entries []entry, blocking bool) {
	l.pe, l.state, l.entries, l.blocking = pe, stateOf(pe), entries, blocking
	for i := range entries {
		l.advances = l.advances || entries[i].Step != 0
	}
	l.state.started.noteList(l)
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
	r, err := l.beginRun(false)
	if err != nil {
		return err
	}
	var e effect
	for i := range l.entries {
		e = l.effectAfter(e, i)
	}
	l.state.started.notePost(cpuScope, e)
	return l.runEntries(ctx, cpuScope, r, 0, len(l.entries), nil)
}

// runEntries runs the entries from first up to end, and skips them once there is an error, which it may be
// given. Every value advances either way, so that a list's values stay together.
func (l *List) runEntries(ctx context.Context, s scope, r run, first, end int, failed error) error {
	var carried carrier
	for i := first; i < end; i++ {
		e := &l.entries[i]
		if e.Verb != Send && e.Verb != Receive && e.Verb != Complete && e.Verb != Quiet {
			carried.handOver(l.state)
		}
		value, err := l.advance(e, r)
		called := false
		if failed == nil {
			err = cmp.Or(err, e.check(l.pe))
			var next Verb
			if i+1 < end {
				next = l.entries[i+1].Verb
			}
			if err == nil {
				err = l.runEntry(ctx, e, s, value, next, &carried)
			}
			if err == nil && e.Verb == OnTeam {
				called, err = true, e.Team.DoInList(ctx, e.Collective, s != cpuScope)
			}
			if err != nil {
				failed = l.entryError(i, err)
			}
		}
		if e.Verb == OnTeam && !called {
			e.Team.SkipInList(failed)
		}
	}
	carried.handOver(l.state)
	return failed
}

// runEntry does all of an entry but its collective call. next is the verb that the host runs right after it, if any.
func (l *List) runEntry(ctx context.Context, e *entry, s scope, value uint64, next Verb, carried *carrier) error {
	rma := l.pe.RMA()
	switch e.Verb {
	case Put, PutSignal, Get:
		var signal *core.Signal
		if e.Verb == PutSignal {
			signal = &core.Signal{Word: e.Signal.Word, Index: e.Signal.Index, Value: value, Add: e.Signal.Add}
		}
		if next != Put && next != PutSignal && l.goesEagerly(e) { // the proxy gathers a series of puts
			return l.putEagerly(ctx, e, signal)
		}
		blocking := l.blocking || next == Complete // which can then do without the round trip of a quiet
		if !blocking {
			defer l.state.pending.addTransfer(s)
		}
		if e.Verb == Get {
			return rma.Get(ctx, &e.Local, e.Rank, e.Remote, e.Index, blocking)
		}
		return rma.Put(e.Rank, e.Remote, e.Index, &e.Local, signal, blocking)
	case WriteValue:
		if err := rma.Fence(); err != nil {
			return err
		}
		if e.Signal.Add {
			return rma.Signal(e.Rank, &core.Signal{Word: e.Remote, Index: e.Index, Value: value, Add: true})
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
		return carried.start(l.state, s, direction{e.Rank, e.Verb == Send}, &e.Local)
	}
	return carried.complete(ctx, l.state, s, e.Verb == Quiet)
}

// eagerPut is the longest put that the proxy packs into a message.
const eagerPut = 16 << 10

var bounceBuffers = sync.Pool{New: func() any { return new([eagerPut]byte) }}

// goesEagerly reports whether a transfer is a short put that would be staged from device memory for a network peer.
func (l *List) goesEagerly(e *entry) bool {
	n := e.Local.Len()
	return e.Verb != Get && n > 0 && n <= eagerPut && e.Local.OnDevice() && !isMapped(l.pe, e.Rank) && l.pe.Engine().Staged()
}

// putEagerly copies a put's source out of the GPU, and sends it in one message with its signal. The proxy would
// have the target read it, which takes a round trip more.
func (l *List) putEagerly(ctx context.Context, e *entry, signal *core.Signal) error {
	buffer := bounceBuffers.Get().(*[eagerPut]byte)
	defer bounceBuffers.Put(buffer)
	source := memref.OfHost(buffer[:e.Local.Len()], e.Local.Count(), e.Local.ElementSize())
	if err := l.pe.Heaps().CopyOut(ctx, source.Bytes(), &e.Local, 0); err != nil {
		return errs.Timeout(err)
	}
	return l.pe.RMA().Put(e.Rank, e.Remote, e.Index, &source, signal, true)
}
