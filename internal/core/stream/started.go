package stream

import (
	"sync"
	"sync/atomic"
)

// This file foresees, as a list is posted, whether the host will have transfers pending when the stream gets
// there. pending.go has those that it has now.

// effect is what the entries of a list that the host runs do to the transfers that their scope covers.
type effect uint8

const (
	noEffect      effect = iota
	leavesPending        // a transfer or a message has started since the last wait for them
	completesAll
)

// effectAfter is the effect of a list up to and with entry i, if the host runs that.
func (l *List) effectAfter(before effect, i int) effect {
	switch l.entries[i].Verb {
	case Complete, Quiet, OnTeam:
		return completesAll
	case WaitValue, WriteValue:
		return before
	}
	if l.blocking {
		return before
	}
	return leavesPending
}

// started is what a PE's lists have the host start.
type started struct {
	messages atomic.Bool // some list has a send or a receive
	anywhere atomic.Bool // some list leaves a transfer or a message pending
	inGraphs atomic.Bool // a captured one does
	streams  sync.Map    // the scope of each stream whose posts so far do
}

// noteList takes a new list, which graphs that are captured before its first use must cover too.
func (s *started) noteList(l *List) {
	var e effect
	for i := range l.entries {
		d := &l.entries[i].Descriptor
		if d.Verb == Send || d.Verb == Receive {
			s.messages.Store(true)
		}
		if !l.state.fitsKernel(d) {
			e = l.effectAfter(e, i)
		}
	}
	s.notePost(cpuScope, e)
}

// notePost takes the effect of a post, or of a call of Run.
func (s *started) notePost(in scope, e effect) {
	onStream := in != graphScope && in != cpuScope
	if e == leavesPending {
		s.anywhere.Store(true)
	}
	switch {
	case e == leavesPending && in == graphScope:
		s.inGraphs.Store(true)
	case e == leavesPending && onStream:
		s.streams.Store(in, true)
	case e == completesAll && onStream:
		s.streams.Delete(in)
	}
}

// needsComplete reports whether a Complete that is posted now to a stream must be handed to the host, because a
// transfer or a message that it covers may be pending there when the stream comes to it. For a graph in an
// all-mapped job, it can only know of the PE's lists so far.
func (st *state) needsComplete(to *destination) bool {
	if to.capturing {
		return !st.pe.AllMapped() || st.started.anywhere.Load()
	}
	if !st.started.anywhere.Load() {
		return false
	}
	s := to.scope()
	_, posted := st.started.streams.Load(s)
	return posted || st.started.inGraphs.Load() || st.pending.has(s) // the last, if an error has skipped a Complete
}
