package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
)

// ticket is one attempt to take a lock. Locks.mu guards stage, number and caller.
type ticket struct {
	// word is the lock. It has a lifetime of its own, since a ticket goes on while its PE waits in the Free
	// of the lock's array. Ending that lifetime cancels the ticket.
	word     memref.Ref
	lifetime memref.Allocation

	waits  bool         // it is a Lock's, and not a TryLock's
	free   lockWord     // what a TryLock has seen of the free lock
	moved  atomic.Int64 // the idle.Now at which the queue was last seen to move, or 0
	stage  ticketStage
	number uint32
	caller chan<- lockResult // nil while nobody wants the lock
}

// ticketStage only ever rises.
type ticketStage int

const (
	drawing ticketStage = iota // the number is not yet known
	queued
	passing // it has been served with no caller, and the lock is being released
)

var errOverwritten = fmt.Errorf("%w: the lock was overwritten", errs.ErrOutOfRange)

type lockResult struct {
	held bool
	err  error
}

// newTicket returns a ticket for the lock at a heap address.
func (l *Locks) newTicket(address uint64, waits bool) (*ticket, error) {
	if _, err := l.pe.heaps.At(address, 1, 8); err != nil {
		return nil, err
	}
	t := &ticket{waits: waits}
	t.word = l.pe.heaps.Allocated(&t.lifetime, address, 1, 8)
	return t, nil
}

func (t *ticket) address() uint64 { return t.word.HeapAddress(0) }

// reply ends the wait of the ticket's caller, if it has one. It needs Locks.mu.
func (t *ticket) reply(r lockResult) {
	if t.caller != nil {
		t.caller <- r
		t.caller = nil
	}
}

// enqueue returns the ticket that will reply to t's caller: an abandoned one for the same lock, or else t,
// which it starts. It returns nil if the PE is closed, or the words that hold the lock are being freed.
func (l *Locks) enqueue(words *memref.Ref, t *ticket) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pe.heaps.Closed() || words.Freed() {
		return nil
	}
	for _, old := range l.tickets {
		abandoned := old.caller == nil && old.waits && old.stage != passing
		switch {
		case old.address() != t.address():
		case t.stage == drawing && t.waits && abandoned:
			old.caller = t.caller
			return old
		case t.stage == queued && old.stage != drawing && old.number == t.number: // a hand-over may arrive twice
			return old
		}
	}
	l.tickets = append(l.tickets, t)
	l.running.Go(func() { l.run(t) })
	return t
}

// run is a ticket's goroutine. It outlasts errors that may pass, such as a timeout.
func (l *Locks) run(t *ticket) {
	const retryPause = 10 * time.Millisecond
	err := l.seeThrough(t)
	for err != nil && t.stage != drawing && !l.hopeless(t, err) {
		l.interrupt(t, err)
		time.Sleep(retryPause)
		err = l.seeThrough(t)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t.reply(lockResult{err: err})
	if err == nil || t.stage == drawing || !l.pe.heaps.Closed() || t.word.Freed() {
		l.remove(t) // any other is left for handOver
	}
}

// hopeless reports whether this PE can never serve the ticket, after that error.
func (l *Locks) hopeless(t *ticket, err error) bool {
	return errors.Is(err, errOverwritten) || t.word.Freed() || l.pe.heaps.Closed() || l.pe.engine.Peers.Gone(lockHome) != nil
}

// seeThrough draws the ticket if need be, waits for its turn, and serves it.
func (l *Locks) seeThrough(t *ticket) (err error) {
	var seen lockWord
	if t.stage == drawing {
		seen, err = l.draw(t)
	} else {
		seen, err = l.read(t)
	}
	if err != nil || t.stage == drawing {
		return err
	}
	if err := l.awaitTurn(t, seen); err != nil {
		return err
	}
	return l.serve(t)
}

func (l *Locks) remove(t *ticket) {
	l.tickets = slices.DeleteFunc(l.tickets, func(other *ticket) bool { return other == t })
}

func (l *Locks) read(t *ticket) (lockWord, error) {
	return l.apply(context.Background(), &t.word, 0, amo.Op{Kind: amo.Fetch})
}

// draw queues the ticket, unless it is a try and the lock is no longer free. It returns the lock's word.
func (l *Locks) draw(t *ticket) (lockWord, error) {
	op := amo.Op{Kind: amo.Add, Operand: oneTicket}
	if !t.waits {
		op = amo.Op{Kind: amo.CompareSwap, Operand: uint64(t.free + oneTicket), Comparand: uint64(t.free)}
	}
	found, err := l.apply(context.Background(), &t.word, 0, op)
	if err != nil || !t.waits && found != t.free {
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t.stage, t.number = queued, found.next()
	return found + oneTicket, nil
}

// longestPoll is how long a ticket polls a queue that stands still, before it sleeps between its looks and asks
// whether the holder is gone.
const longestPoll = 5 * time.Millisecond

// awaitTurn polls until the ticket is served. What ends only the caller's wait leaves the ticket queued.
func (l *Locks) awaitTurn(t *ticket, seen lockWord) (err error) {
	engine := l.pe.engine
	backoff := idle.Backoff{Policy: engine.Policy()}
	backoff.Hold = nil // which the polls themselves would extend
	backoff.Awake = min(backoff.Awake, longestPoll)
	for seen.ahead(t.number) != 0 {
		if seen.ahead(t.number) >= seen.queued() {
			return fmt.Errorf("%w while ticket %d waited", errOverwritten, t.number)
		}
		if l.wanted(t) {
			l.interrupt(t, engine.Waits.Poll())
		}
		var holderGone error
		if !backoff.Pause() {
			time.Sleep(time.Duration(min(seen.ahead(t.number), 16)) * idle.Period / 4)
			holderGone = engine.Peers.Gone(seen.holder())
		}
		before := seen
		seen, err = l.read(t)
		switch {
		case err != nil:
			return err
		case seen.served() != before.served():
			backoff.Reset()
			t.moved.Store(int64(idle.Now()))
		case holderGone != nil: // and a later read shows that it did not release the lock first
			l.interrupt(t, fmt.Errorf("its holder is gone: %w", holderGone))
		}
	}
	return nil
}

func (l *Locks) wanted(t *ticket) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return t.caller != nil
}

// interrupt ends the caller's wait with err, unless that is nil.
func (l *Locks) interrupt(t *ticket, err error) {
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		t.reply(lockResult{err: err})
	}
}

// serve gives the lock to the caller of a ticket whose turn has come, or else passes it on.
func (l *Locks) serve(t *ticket) error {
	holder := l.holderBits()
	if holder != 0 && l.wanted(t) {
		if err := l.flip(&t.word, 0, holder); err != nil {
			return err
		}
	}
	if l.grant(t) {
		return nil
	}
	return l.serveNext(context.Background(), &t.word, 0)
}

// grant tells the ticket's caller that it holds the lock. It returns false if there is no caller.
func (l *Locks) grant(t *ticket) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.caller == nil {
		t.stage = passing
		return false
	}
	t.reply(lockResult{held: true})
	l.remove(t) // at once, or the PE's next caller could take it over
	return true
}

// ticketsIn returns the tickets for the locks in an array.
func (l *Locks) ticketsIn(array *memref.Ref) []*ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.tickets), func(t *ticket) bool { return t.address()-array.HeapAddress(0) >= uint64(array.Len()) })
}

// cancelTickets ends the tickets for the locks in an array that every PE is freeing. Each ends at its next atomic.
func (l *Locks) cancelTickets(ctx context.Context, array *memref.Ref) error {
	for left := l.ticketsIn(array); len(left) > 0; left = l.ticketsIn(array) {
		for _, t := range left {
			t.lifetime.Freed.Store(true)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("free: %w", errs.Timeout(context.Cause(ctx)))
		}
		time.Sleep(idle.Period)
	}
	return nil
}

// awaitDraws lets the tickets of a closing PE learn their numbers, for a limited time.
func (l *Locks) awaitDraws() {
	undrawn := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.ContainsFunc(l.tickets, func(t *ticket) bool { return t.stage == drawing })
	}
	for start := idle.Now(); undrawn() && idle.Now()-start < responseTime; {
		time.Sleep(idle.Period)
	}
}

// handOver asks lockHome to see through the tickets of this PE, whose proxy has been shut.
func (l *Locks) handOver() {
	l.running.Wait() // each ends at its next atomic
	if l.pe.Rank() == lockHome {
		return
	}
	var sending sync.WaitGroup
	for _, t := range l.tickets {
		sending.Go(func() { l.pe.events.send(event{Kind: eventTicket, Address: t.address(), Ticket: t.number}) })
	}
	sending.Wait()
}

// inherit takes over a closing PE's ticket for the lock at that heap address, if this PE is lockHome.
func (l *Locks) inherit(address uint64, number uint32) {
	if l.pe.Rank() != lockHome {
		return
	}
	if t, err := l.newTicket(address, true); err == nil {
		t.stage, t.number = queued, number
		l.enqueue(&t.word, t)
	}
}
