package ipc

import (
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/shared"
)

const (
	// Slots is how many teams a control block has mailboxes for.
	Slots = 256
	// Stages is how many sync messages a PE may post in one round.
	Stages = 14
	// MaxSync is the longest sync message that a mailbox holds.
	MaxSync = 2040
)

// controlWords is the memory of a control block. Only the mailboxes that are used take up any.
type controlWords struct {
	shared.Control
	left      [Slots]atomic.Uint64
	mailboxes [Slots][Stages][2]mailbox // two sides, since a reader may be one round behind
}

type mailbox struct {
	round   atomic.Uint64 // stored last
	message [MaxSync]byte
}

const controlSize = uint64(unsafe.Sizeof(controlWords{}))

var _ [controlSpace - controlSize]byte

// ControlBlock is how the PEs that map a PE reach its owner: they read its sync messages, wake it, and
// see it close.
type ControlBlock struct {
	words    *controlWords
	rung     chan struct{} // in the owner's process
	doorbell *doorbell     // in any other
}

// State returns the words that C reads to do as Closed and Wake do.
func (c *ControlBlock) State() *shared.Control { return &c.words.Control }

// Rung is ready once a peer has called Wake after Arm. For the owner.
func (c *ControlBlock) Rung() <-chan struct{} { return c.rung }

// Arm asks for the next Wake to ring the doorbell. If it returns true that is new, and the caller must
// look at what it waits for once more before it sleeps. For the owner.
func (c *ControlBlock) Arm() bool {
	if c.words.Parked.Swap(true) {
		return false
	}
	if c.FencesPeers() {
		fenceRegistered()
	}
	return true
}

// MarkClosed tells the peers that the owner has closed.
func (c *ControlBlock) MarkClosed() { c.words.Closed.Store(true) }

// Closed reports whether the owner has closed.
func (c *ControlBlock) Closed() bool { return c.words.Closed.Load() }

// Wake wakes the owner's sleeping callers. Call it after changing what they may wait for, with
// an atomic operation or ahead of one: a plain store may still be unseen when Wake looks.
func (c *ControlBlock) Wake() {
	if c.words.Parked.Load() {
		c.ring()
	}
}

func (c *ControlBlock) ring() {
	switch {
	case !c.words.Parked.Swap(false):
	case c.doorbell != nil:
		c.doorbell.ring()
	default:
		c.notify()
	}
}

func (c *ControlBlock) notify() {
	select {
	case c.rung <- struct{}{}:
	default:
	}
}

// PostSync puts the owner's sync message for a round in one of a stage's two mailboxes. For the owner.
func (c *ControlBlock) PostSync(slot, stage, side int, round uint64, message []byte) {
	box := &c.words.mailboxes[slot][stage][side]
	copy(box.message[:], message)
	box.round.Store(round)
}

// SyncMessage returns bytes that start with the owner's sync message for a round, or nil if it has posted
// none. It looks first in the mailbox on that side.
func (c *ControlBlock) SyncMessage(slot, stage, side int, round uint64) []byte {
	boxes := &c.words.mailboxes[slot][stage]
	if boxes[side].round.Load() == round {
		return boxes[side].message[:]
	}
	if boxes[side^1].round.Load() == round {
		return boxes[side^1].message[:]
	}
	return nil
}

// Withdraw empties the mailboxes of a round that has failed, before they are filled again. For the owner.
func (c *ControlBlock) Withdraw(slot, side int) {
	for stage := range Stages {
		c.words.mailboxes[slot][stage][side].round.Store(0)
	}
}

// Leave says that the owner reads no more sync messages of the slot's teams up to that serial.
func (c *ControlBlock) Leave(slot int, serial uint64) { c.words.left[slot].Store(serial) }

// Left reports whether the owner has called Leave for that serial, or a later one.
func (c *ControlBlock) Left(slot int, serial uint64) bool { return c.words.left[slot].Load() >= serial }
