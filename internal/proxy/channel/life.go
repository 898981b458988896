package channel

import (
	"time"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// State is where a peer is in its life cycle.
type State uint8

// The states. From Closing on the peer is gone: nothing more is sent to it but a FIN or a reset.
const (
	Idle      State = iota // the fabric has not been used between the two
	Connected              // it has
	Closing                // the peer has said that it closes, and its endpoint may still be open
	Closed                 // its endpoint is closed too
	Lost                   // the peer has failed or is silent; it may yet read and write this PE's memory
	Dead                   // it has failed, and its process has ended
)

// Event is what moves a peer to another state.
type Event uint8

// The events.
const (
	Contact Event = iota // a message has been posted to the peer, or has come from it
	Close                // the peer has sent a FIN, or is seen to have closed
	Fail                 // the fabric, the keepalive or the job has given the peer up
	Exit                 // the peer's endpoint is known to be gone; it counts as closing unless Fail came first
)

// transitions gives the next state for each state and event.
var transitions = [...][4]State{
	Idle:      {Contact: Connected, Close: Closing, Fail: Lost, Exit: Closed},
	Connected: {Contact: Connected, Close: Closing, Fail: Lost, Exit: Closed},
	Closing:   {Contact: Closing, Close: Closing, Fail: Closing, Exit: Closed},
	Closed:    {Contact: Closed, Close: Closed, Fail: Closed, Exit: Closed},
	Lost:      {Contact: Lost, Close: Lost, Fail: Lost, Exit: Dead},
	Dead:      {Contact: Dead, Close: Dead, Fail: Dead, Exit: Dead},
}

// finState is how far this PE has come in taking its own leave of the peer.
type finState uint8

const (
	finNone finState = iota
	finQueued
	finPosted
)

// Life is a peer's life cycle. The zero value is Idle.
type Life struct {
	state       State
	cause       error
	fin         finState
	finDeadline time.Duration
}

// On applies an event, and reports whether the peer is gone because of it. cause then says why.
func (l *Life) On(event Event, cause error) (ended bool) {
	next := transitions[l.state][event]
	ended = l.state < Closing && next >= Closing
	l.state = next
	if ended {
		l.cause = cause
	}
	if event == Exit {
		l.CancelFIN()
	}
	return ended
}

// State is the present state.
func (l *Life) State() State { return l.state }

// Err says why the peer is gone, and is nil while it is not.
func (l *Life) Err() error { return l.cause }

// Failed reports whether the peer is gone other than by closing.
func (l *Life) Failed() bool { return l.state >= Lost }

// QueueFIN asks for a FIN to be sent before the deadline, unless one has been. To a peer that has
// failed it is a reset, which is sent even after a FIN.
func (l *Life) QueueFIN(deadline time.Duration) {
	if l.fin == finNone || l.Failed() {
		l.fin, l.finDeadline = finQueued, deadline
	}
}

// DueFIN returns the flag of the FIN or reset that is queued, if one is.
func (l *Life) DueFIN() (flag wire.Flags, due bool) {
	if l.Failed() {
		return wire.Reset, l.fin == finQueued
	}
	return wire.FIN, l.fin == finQueued
}

// TriedFIN notes an attempt to post what DueFIN has returned.
func (l *Life) TriedFIN(posted bool, now time.Duration) {
	if posted {
		l.fin = finPosted
	} else if now > l.finDeadline {
		l.CancelFIN()
	}
}

// CancelFIN gives up a FIN that has not been posted.
func (l *Life) CancelFIN() {
	if l.fin == finQueued {
		l.fin = finNone
	}
}

// Parted reports whether this PE may close its endpoint as far as the peer goes. sending says that
// messages to the peer have yet to complete, which matters only if one is a FIN that it still listens for.
func (l *Life) Parted(sending bool) bool {
	switch {
	case l.fin == finQueued || l.state == Connected:
		return false
	case l.state == Closing:
		return !sending || l.fin == finNone
	}
	return true
}
