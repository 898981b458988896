package ipc

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// Ballot is what a PE says in one round of a collective call.
type Ballot [10]uint64

// panel is the memory behind a door. It is followed by two boxes for each PE: one keeps its ballot
// in the last call that it completed, which the owner may not have read yet.
type panel struct {
	closed, parked atomic.Uint32
	_              [120]byte
}

type box struct {
	call   atomic.Uint64 // stored last
	sum    uint64        // shows a box that is being filled for other members, after a loss
	ballot Ballot
	_      [32]byte
}

func (b *Ballot) sum(call uint64) uint64 {
	for _, word := range b {
		call = (bits.RotateLeft64(call, 23) ^ word) * 0x9e3779b97f4a7c15
	}
	return call
}

func panelSize(pes int) uint64 {
	return uint64(unsafe.Sizeof(panel{}) + 2*uintptr(pes)*unsafe.Sizeof(box{}))
}

func (d *Door) box(from int, side uint64) *box {
	return (*box)(unsafe.Add(unsafe.Pointer(d.panel), panelSize(from)+side*uint64(unsafe.Sizeof(box{}))))
}

// Door is how the PEs that map a PE reach its owner: they vote there, wake it, and see it close.
type Door struct {
	panel *panel
	rung  chan struct{} // in the owner's process
	bell  *bell         // in any other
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

// Vote leaves a PE's ballot for the owner.
func (d *Door) Vote(from int, side, call uint64, b Ballot) {
	box := d.box(from, side)
	box.ballot, box.sum = b, b.sum(call)
	box.call.Store(call)
	d.Wake()
}

// Voted returns a PE's ballot in a call, if it has come. For the owner.
func (d *Door) Voted(from int, call uint64) (b Ballot, ok bool) {
	for side := range uint64(2) {
		if box := d.box(from, side); box.call.Load() == call {
			b = box.ballot
			return b, box.sum == b.sum(call)
		}
	}
	return b, false
}
