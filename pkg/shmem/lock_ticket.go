package shmem

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// tickets are a PE's places in the queues of locks. A ticket that is never served stops all later
// ones, so each has a goroutine that sees it through even if its caller gives up. The PE's next caller
// takes such a ticket over, and a PE that closes hands its tickets to the locks' home.
type tickets struct {
	mu      sync.Mutex
	all     []*ticket // oldest first
	running sync.WaitGroup
}

// ticket is one attempt to take a lock. The mutex of its PE's tickets guards stage, number and caller.
type ticket struct {
	word   *Array[uint64] // from lockAt
	waits  bool           // it is a Lock's, and not a TryLock's
	free   lockWord       // what a TryLock has seen of the free lock
	stage  ticketStage
	number uint32
	caller chan<- lockResult // nil while nobody wants the lock
}

// lockAt returns a lock's word as an array of its own, which a ticket can use while the PE is in a Free.
func lockAt(pe *PE, memory Memory, offset uint64) *Array[uint64] {
	return &Array[uint64]{block{pe: pe, memory: memory, offset: offset, count: 1, size: 8}}
}

// ticketStage only ever rises.
type ticketStage int

const (
	drawing ticketStage = iota // the number is not yet known
	queued
	passing // it has been served with no caller, and the lock is being released
)

var errOverwritten = fmt.Errorf("%w: the lock was overwritten", ErrOutOfRange)

type lockResult struct {
	held bool
	err  error
}

// await is a caller's wait for a lock in the array, or for the outcome of one try.
func (q *tickets) await(ctx context.Context, array *block, t *ticket) (held bool, err error) {
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if !t.waits {
		t.free, err = t.look(ctx)
		if err != nil || t.free.queued() != 0 {
			return false, err
		}
	}
	result := make(chan lockResult, 1)
	t.caller = result
	t = q.enter(array, t)
	if t == nil {
		return false, ErrClosed
	}
	select {
	case r := <-result:
		return r.held, r.err
	case <-ctx.Done():
	}
	q.mu.Lock()
	if t.caller == result {
		t.answer(lockResult{err: context.Cause(ctx)})
	}
	q.mu.Unlock()
	r := <-result
	return r.held, r.err
}

// enter returns the ticket that will answer t's caller: an abandoned one for the same lock, or else t,
// which it starts. It returns nil if the PE is closed, or the array is being freed.
func (q *tickets) enter(array *block, t *ticket) *ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	if array.pe.closed.Load() || array.freed.Load() {
		return nil
	}
	for _, old := range q.all {
		abandoned := old.caller == nil && old.waits && old.stage != passing
		switch {
		case old.address() != t.address():
		case t.stage == drawing && t.waits && abandoned:
			old.caller = t.caller
			return old
		case t.stage == queued && old.stage != drawing && old.number == t.number: // a question may come twice
			return old
		}
	}
	q.all = append(q.all, t)
	q.running.Go(func() { q.run(t) })
	return t
}

func (t *ticket) address() uint64 { return t.word.b.address(0) }

// answer ends the wait of the ticket's caller, if it has one. It needs the mutex.
func (t *ticket) answer(r lockResult) {
	if t.caller != nil {
		t.caller <- r
		t.caller = nil
	}
}

// run is a ticket's goroutine. It outlasts errors that may pass, such as a timeout.
func (q *tickets) run(t *ticket) {
	const retryPause = 10 * time.Millisecond
	b := &t.word.b
	err := q.seeThrough(t)
	for err != nil && t.stage != drawing && !t.hopeless(err) {
		q.interrupt(t, err)
		time.Sleep(retryPause)
		err = q.seeThrough(t)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	t.answer(lockResult{err: err})
	if err == nil || t.stage == drawing || !b.pe.closed.Load() || b.freed.Load() {
		q.remove(t) // any other is left for handOverTickets
	}
}

// hopeless reports whether this PE can never serve the ticket, after that error.
func (t *ticket) hopeless(err error) bool {
	b := &t.word.b
	return errors.Is(err, errOverwritten) || b.freed.Load() || b.pe.closed.Load() || b.pe.engine.Gone(lockHome) != nil
}

// seeThrough draws the ticket if need be, and serves it.
func (q *tickets) seeThrough(t *ticket) (err error) {
	var seen lockWord
	if t.stage == drawing {
		seen, err = q.draw(t)
	} else {
		seen, err = t.look(context.Background())
	}
	if err != nil || t.stage == drawing {
		return err
	}
	if err := q.awaitTurn(t, seen); err != nil {
		return err
	}
	return q.serve(t)
}

func (q *tickets) remove(t *ticket) {
	q.all = slices.DeleteFunc(q.all, func(other *ticket) bool { return other == t })
}

func (t *ticket) look(ctx context.Context) (lockWord, error) {
	seen, err := AtomicFetch(ctx, t.word, lockHome, 0)
	return lockWord(seen), err
}

// draw queues the ticket, unless it is a try and the lock is no longer free. It returns the lock's word.
func (q *tickets) draw(t *ticket) (lockWord, error) {
	var found uint64
	var err error
	if t.waits {
		found, err = AtomicFetchAdd(context.Background(), t.word, lockHome, 0, oneTicket)
	} else {
		found, err = AtomicCompareSwap(context.Background(), t.word, lockHome, 0, uint64(t.free), uint64(t.free+oneTicket))
		if found != uint64(t.free) {
			return 0, err
		}
	}
	if err != nil {
		return 0, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	t.stage, t.number = queued, lockWord(found).next()
	return lockWord(found + oneTicket), nil
}

// awaitTurn polls until the ticket is served. What ends only the caller's wait leaves the ticket queued.
func (q *tickets) awaitTurn(t *ticket, seen lockWord) (err error) {
	engine := t.word.b.pe.engine
	backoff := idle.Backoff{Policy: engine.Policy()}
	for seen.ahead(t.number) != 0 {
		if seen.ahead(t.number) >= seen.queued() {
			return fmt.Errorf("%w while ticket %d waited", errOverwritten, t.number)
		}
		if q.wanted(t) {
			q.interrupt(t, engine.Glance())
		}
		var holderGone error
		if !backoff.Pause() {
			time.Sleep(time.Duration(min(seen.ahead(t.number), 16)) * idle.Period / 4)
			holderGone = engine.Gone(seen.holder())
		}
		before := seen
		seen, err = t.look(context.Background())
		switch {
		case err != nil:
			return err
		case seen.served() != before.served():
			backoff.Reset()
		case holderGone != nil: // and a look after that shows that it did not release the lock first
			q.interrupt(t, fmt.Errorf("its holder is gone: %w", holderGone))
		}
	}
	return nil
}

func (q *tickets) wanted(t *ticket) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return t.caller != nil
}

// interrupt ends the caller's wait with err, unless that is nil.
func (q *tickets) interrupt(t *ticket, err error) {
	if err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		t.answer(lockResult{err: err})
	}
}

// serve gives the lock to the caller of a ticket whose turn has come, or else passes it on.
func (q *tickets) serve(t *ticket) error {
	holder := uint64(t.word.b.pe.rank) << holderShift
	if holder != 0 && q.wanted(t) {
		if err := AtomicXor(t.word, lockHome, 0, holder); err != nil {
			return err
		}
	}
	if q.grant(t) {
		return nil
	}
	return passLock(context.Background(), t.word, 0)
}

func (q *tickets) grant(t *ticket) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.caller == nil {
		t.stage = passing
		return false
	}
	t.answer(lockResult{held: true})
	q.remove(t) // at once, or the PE's next caller could take it over
	return true
}

// within returns the tickets for the locks in an array.
func (q *tickets) within(array *block) []*ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(q.all), func(t *ticket) bool { return t.address()-array.address(0) >= array.bytes() })
}

// cancel ends the tickets for the locks in an array that every PE is freeing. Each ends at its next atomic.
func (q *tickets) cancel(ctx context.Context, array *block) error {
	for left := q.within(array); len(left) > 0; left = q.within(array) {
		for _, t := range left {
			t.word.b.freed.Store(true)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("free: %w", errs.Timeout(context.Cause(ctx)))
		}
		time.Sleep(idle.Period)
	}
	return nil
}

// awaitDraws lets the tickets of a closing PE learn their numbers, for a limited time.
func (q *tickets) awaitDraws() {
	undrawn := func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return slices.ContainsFunc(q.all, func(t *ticket) bool { return t.stage == drawing })
	}
	for start := idle.Now(); undrawn() && idle.Now()-start < answerTime; {
		time.Sleep(idle.Period)
	}
}

// handOverTickets asks the locks' home to see through the tickets of this PE, whose engine has shut.
func (pe *PE) handOverTickets() {
	pe.tickets.running.Wait() // each ends at its next atomic
	if pe.rank == lockHome {
		return
	}
	var asking sync.WaitGroup
	for _, t := range pe.tickets.all {
		asking.Go(func() {
			pe.ask(context.Background(), answerTime, question{Kind: askInherit, Address: t.address(), Ticket: t.number})
		})
	}
	asking.Wait()
}

// inheritTicket takes over a closing PE's ticket for the lock at that heap address.
func (pe *PE) inheritTicket(address uint64, number uint32) {
	memory, offset := Memory(address/ring.DeviceBit&1), address%ring.DeviceBit
	if pe.rank == lockHome && offset < pe.layout[memory].Usable {
		word := lockAt(pe, memory, offset)
		pe.tickets.enter(&word.b, &ticket{word: word, waits: true, stage: queued, number: number})
	}
}
