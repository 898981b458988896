package ipc

import (
	"os"
	"sync/atomic"
)

// Rounds is the most that a collective call of 4,096 PEs has.
const Rounds = 12

// Ballot is what a PE says in one round of a collective call.
type Ballot [8]uint64

// panel is the memory behind a door. The box that a vote goes in has one writer, and no PE can be
// more than one call ahead of another.
type panel struct {
	closed, parked atomic.Uint32
	_              [120]byte
	boxes          [2][Rounds]struct {
		call   atomic.Uint64 // stored last
		ballot Ballot
		_      [56]byte
	}
}

// Door is how the PEs that map a PE reach its owner: they vote there, wake it, and see it close.
type Door struct {
	panel *panel
	rung  chan struct{} // in the owner's process
	bell  *os.File      // in any other
}

// Rung is ready once a peer has called Wake after Arm. For the owner.
func (d *Door) Rung() <-chan struct{} { return d.rung }

// Arm asks for the next Wake to ring. If it returns true that is new, and the caller must look at
// what it waits for once more before it sleeps. For the owner.
func (d *Door) Arm() bool { return d.panel.parked.Swap(1) == 0 }

// Shut tells the peers that the owner has closed.
func (d *Door) Shut() { d.panel.closed.Store(1) }

// Closed reports whether the owner has closed.
func (d *Door) Closed() bool { return d.panel.closed.Load() != 0 }

// Wake rouses the owner's sleeping callers. Call it after changing what they may wait for.
func (d *Door) Wake() {
	if d.panel.parked.Load() != 0 {
		d.ring()
	}
}

func (d *Door) ring() {
	switch {
	case d.panel.parked.Swap(0) == 0:
	case d.bell != nil:
		_, _ = d.bell.Write([]byte{1}) // it fails only once this PE has closed; the sleeper has a timer too
	default:
		d.notify()
	}
}

func (d *Door) notify() {
	select {
	case d.rung <- struct{}{}:
	default:
	}
}

// Vote leaves a ballot for the owner.
func (d *Door) Vote(call uint64, round int, b Ballot) {
	box := &d.panel.boxes[call%2][round]
	box.ballot = b
	box.call.Store(call)
	d.Wake()
}

// Voted returns the ballot for that round of a call, if it has come. For the owner.
func (d *Door) Voted(call uint64, round int) (b Ballot, ok bool) {
	box := &d.panel.boxes[call%2][round]
	if box.call.Load() != call {
		return b, false
	}
	return box.ballot, true
}
