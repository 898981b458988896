// Package cmdq takes commands from the two queues that callers fill without entering the proxy: the
// kernels' ring, whose protocol proxy.cuh describes, and the C library's host queue. One decoder checks
// the commands of both, and admits them to package rma. The caller holds the proxy's mutex.
package cmdq

import (
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
	"github.com/warprail/warprail/internal/proxy/fifo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

const (
	drainBudget = 16384 // slots between visits to the fabric
	// morePolls is how long to look for the rest of a push, to send it in the same message.
	morePolls = 1000
)

// Ring is the host's end of the kernels' ring. See ring.Ring.
type Ring interface {
	Tail() uint64
	Peek(limit int) []ring.Slot
	Advance(n int)
	Release(ticket uint64)
	Complete(end uint64)
	Staged(s ring.Slot, ticket uint64) []byte
	ResponseCell(cell int) []byte
	ResponseWords() *[ring.ResponseCells][8]byte
	Respond(cell int, lease uint32, status ring.Status)
}

// Events is what a queue tells its owner.
type Events interface {
	// Undeliverable says that a command has been dropped, because it names a peer that is gone.
	Undeliverable(p *rma.Peer)
	// Overflowed says that the ring's commands have found no room for the whole timeout.
	Overflowed()
}

// Config is what a queue works with.
type Config struct {
	RMA     *rma.Layer
	Errors  *asyncerr.State
	Events  Events
	Clock   idle.Clock
	Timeout time.Duration // zero for none
}

// Queue is a PE's command queues.
type Queue struct {
	Host HostQueue

	cfg     Config
	ring    Ring          // nil without a GPU, and once it is detached
	blocked time.Duration // since when the ring's next command has found no room; zero if it has
	decoder decoder

	quiets     fifo.Queue[kernelQuiet] // those that are not complete
	quietCount uint64
	completed  uint64 // the ticket after the last complete quiet
	untold     bool   // kernels have yet to hear of that
}

// kernelQuiet stands for the kernels' quiets that have ended one epoch.
type kernelQuiet struct{ epoch, end uint64 }

// New returns queues with no ring and no host queue.
func New(cfg Config) *Queue {
	q := &Queue{cfg: cfg}
	q.decoder.queue, q.decoder.rma, q.decoder.heaps = q, cfg.RMA, cfg.RMA.Heaps()
	return q
}

// Attach gives the queue the kernels' ring.
func (q *Queue) Attach(r Ring) {
	q.ring = r
	q.decoder.replies = &replies{ring: r, words: r.ResponseWords()}
}

// Detach leaves later commands in the ring.
func (q *Queue) Detach() { q.ring = nil }

// BlockedSince is when the ring's next command first found no room, or zero if it is not blocked.
func (q *Queue) BlockedSince() time.Duration { return q.blocked }

// Dropping reports whether commands are being dropped, as they are from an overflow until Resume.
func (q *Queue) Dropping() bool { return q.decoder.dropping }

// Resume follows the acknowledgement of errors.
func (q *Queue) Resume() { q.decoder.dropping, q.decoder.refused, q.blocked = false, false, 0 }

// Drain admits the ring's commands, and reports whether it got anywhere.
func (q *Queue) Drain() (worked bool) {
	if q.ring == nil {
		return false
	}
	left := q.decoder.unadmitted()
	taken, blocked := q.drainSlots()
	worked = taken > 0 || q.decoder.unadmitted() != left
	if blocked && q.decoder.peer != nil {
		q.decoder.peer.NoRoom(q.cfg.Clock.Now())
	}
	switch {
	case !blocked:
		q.blocked = 0
	case worked || q.blocked == 0:
		q.blocked = q.cfg.Clock.Now()
	case q.cfg.Timeout != 0 && q.cfg.Clock.Now()-q.blocked > q.cfg.Timeout:
		// Kernels must get their slots. Nothing is sent from here on, so no signal outruns its data.
		q.decoder.dropping = true
		q.cfg.Events.Overflowed()
	}
	return worked
}

// drainSlots returns how many slots it has admitted, and whether the next has found no room.
func (q *Queue) drainSlots() (taken int, blocked bool) {
	for polls, filled := 0, false; taken < drainBudget && !blocked && !filled; {
		batch := ring.Batch
		if q.blocked != 0 && taken == 0 {
			batch = 1 // it may well be blocked still
		}
		slots := q.ring.Peek(batch)
		if len(slots) == 0 {
			polls--
			if polls > 0 {
				continue
			}
			break
		}
		polls = 0
		if slots[len(slots)-1].More() {
			polls = morePolls
		}
		var n int
		n, filled = q.decoder.admit(slots, q.ring.Tail())
		q.ring.Advance(n)
		taken += n
		blocked = n < len(slots) && !filled
	}
	return taken, blocked
}

// beginQuiet starts the quiet with that ticket.
func (q *Queue) beginQuiet(ticket uint64) {
	q.quietCount++
	quiet := kernelQuiet{q.cfg.RMA.Quiets.Begin(), ticket + 1}
	if n := q.quiets.Len(); n > 0 && q.quiets.At(n-1).epoch == quiet.epoch {
		*q.quiets.At(n - 1) = quiet
	} else {
		q.quiets.Push(quiet)
	}
}

// Quiets counts the kernels' quiets so far.
func (q *Queue) Quiets() uint64 { return q.quietCount }

// HasCompleteQuiets reports whether kernels have yet to hear of quiets that are complete.
func (q *Queue) HasCompleteQuiets() bool {
	for q.quiets.Len() > 0 && q.cfg.RMA.Quiets.Done(q.quiets.At(0).epoch) {
		q.completed, q.untold = q.quiets.Pop().end, true
	}
	return q.untold
}

// AnswerQuiets tells kernels of them, unless there is an error: a quiet must end with that instead.
func (q *Queue) AnswerQuiets() {
	if q.cfg.Errors.Sticky() == nil && q.cfg.Errors.Stopped() == nil {
		q.decoder.replies.ring.Complete(q.completed)
		q.untold = false
	}
}
