package ipc

import (
	"sync/atomic"
	"unsafe"
)

const (
	// Slots is how many sequences of collective calls a door has room for.
	Slots = 32
	// Stages is how often a PE may vote in one call.
	Stages = 14
)

// panel is the memory behind a door. Only the boxes that are used take up any.
type panel struct {
	closed, parked atomic.Uint32
	fencesPeers    atomic.Uint32 // see FencePeers
	_              [116]byte
	left           [Slots]atomic.Uint64
	boxes          [Slots][Stages][2]box // two, since a reader may be one call behind
}

type box struct {
	call   atomic.Uint64 // stored last
	ballot [MaxBallot]byte
}

const panelSize = uint64(unsafe.Sizeof(panel{}))

var _ [panelSpace - panelSize]byte

// Door is how the PEs that map a PE reach its owner: they read its votes, wake it, and see it close.
type Door struct {
	panel *panel
	rung  chan struct{} // in the owner's process
	bell  *bell         // in any other
}

// Rung is ready once a peer has called Wake after Arm. For the owner.
func (d *Door) Rung() <-chan struct{} { return d.rung }

// Arm asks for the next Wake to ring. If it returns true that is new, and the caller must look at
// what it waits for once more before it sleeps. For the owner.
func (d *Door) Arm() bool {
	if d.panel.parked.Swap(1) != 0 {
		return false
	}
	if d.FencesPeers() {
		fenceRegistered()
	}
	return true
}

// Shut tells the peers that the owner has closed.
func (d *Door) Shut() { d.panel.closed.Store(1) }

// Closed reports whether the owner has closed.
func (d *Door) Closed() bool { return d.panel.closed.Load() != 0 }

// Wake rouses the owner's sleeping callers. Call it after changing what they may wait for, with
// an atomic operation or ahead of one: a plain store may still be unseen when Wake looks.
func (d *Door) Wake() {
	if d.panel.parked.Load() != 0 {
		d.ring()
	}
}

func (d *Door) ring() {
	switch {
	case d.panel.parked.Swap(0) == 0:
	case d.bell != nil:
		d.bell.ring()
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

// Vote shows a ballot in one of a stage's two boxes. For the owner.
func (d *Door) Vote(slot, stage, side int, call uint64, ballot []byte) {
	box := &d.panel.boxes[slot][stage][side]
	copy(box.ballot[:], ballot)
	box.call.Store(call)
}

// Voted returns the box that starts with the owner's ballot in a call, or nil. It is likely on that side.
func (d *Door) Voted(slot, stage, side int, call uint64) []byte {
	boxes := &d.panel.boxes[slot][stage]
	if boxes[side].call.Load() == call {
		return boxes[side].ballot[:]
	}
	if boxes[side^1].call.Load() == call {
		return boxes[side^1].ballot[:]
	}
	return nil
}

// Withdraw empties the boxes of a call that has failed, before they are filled again. For the owner.
func (d *Door) Withdraw(slot, side int) {
	for stage := range Stages {
		d.panel.boxes[slot][stage][side].call.Store(0)
	}
}

// Leave says that the owner reads no more votes of the slot's sequences up to that serial.
func (d *Door) Leave(slot int, serial uint64) { d.panel.left[slot].Store(serial) }

// Left reports whether the owner has called Leave for that serial, or a later one.
func (d *Door) Left(slot int, serial uint64) bool { return d.panel.left[slot].Load() >= serial }

// MaxBallot is the longest sync message that a control block holds.
const MaxBallot = 2040
