package stream

import (
	"fmt"
	"sync"
)

// This file counts a list's runs, for its Advancing values. Until the list is first captured, the host knows of
// every run, and numbers each as it is posted. It does not see a graph's launches. So from then on each entry
// counts its own further runs: in device memory if a kernel can do the entry, and otherwise on the host.

// runCount is the state of a list that has Advancing values.
type runCount struct {
	mu       sync.Mutex
	numbered uint64 // the runs before the first capture
	captured bool
}

// run says which run of a list a post or a call of Run is.
type run struct {
	number   uint64
	numbered bool // or else each entry adds its own count to number
}

// beginRun counts a post or a call of Run, which withdrawRun can undo.
func (l *List) beginRun(capturing bool) (run, error) {
	if !l.advances {
		return run{numbered: true}, nil
	}
	c := &l.runs
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.captured && !capturing {
		c.numbered++
		return run{number: c.numbered - 1, numbered: true}, nil
	}
	for i := 0; i < len(l.entries) && !c.captured; i++ {
		if e := &l.entries[i]; e.Step != 0 && e.runCounter == 0 && l.state.fitsKernel(&e.Descriptor) {
			at, err := takeFor(l.state.counters, l)
			if err != nil {
				return run{}, err
			}
			e.runCounter = at
		}
	}
	c.captured = true
	return run{number: c.numbered}, nil
}

// withdrawRun forgets a post that has been refused.
func (l *List) withdrawRun(r run) {
	c := &l.runs
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.advances && r.numbered && !c.captured {
		c.numbered--
	}
}

// advance returns an entry's value for a run that the host does.
func (l *List) advance(e *entry, r run) (uint64, error) {
	if e.Step == 0 || r.numbered {
		return e.Value + r.number*e.Step, nil
	}
	l.runs.mu.Lock()
	defer l.runs.mu.Unlock()
	earlier := e.hostRuns
	e.hostRuns++
	if e.runCounter != 0 {
		var err error
		earlier, err = l.state.counters.countHostRun(e.runCounter)
		if err != nil {
			return 0, fmt.Errorf("count the run: %w", err)
		}
	}
	return e.Value + (r.number+earlier)*e.Step, nil
}
