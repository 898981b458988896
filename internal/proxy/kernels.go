package proxy

import (
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
)

const (
	drainBudget = 16384 // slots between visits to the fabric
	// morePolls is how long to look for the rest of a push, to send it in the same message.
	morePolls = 1000
)

// kernels is the state of draining the command ring.
type kernels struct {
	ring      *ring.Ring // nil without a GPU
	head      ring.Slot  // the first slot of a put, a get or an atomic, until its last comes
	comparand uint64
	put       put      // being admitted, if started
	get       get      // likewise
	release   *release // the put's, if it is blocking
	started   bool
	notice    notice
	blocked   time.Duration // since when the next command has found no room; zero if it has
	dropping  bool          // after a timeout, until it is acknowledged
	stopped   bool
	closures  closures
	releases  [ring.ReleaseCells]release
	leases    [ring.AnswerCells]*release // each cell's latest
}

// drain admits commands, and reports whether it got anywhere.
func (e *Engine) drain() (worked bool) {
	k := &e.kernels
	if k.ring == nil || k.stopped {
		return false
	}
	start, left, more := k.ring.Tail(), k.put.length+k.get.length, 0
	blocked, filled := false, false
	for k.ring.Tail()-start < drainBudget && !blocked && !filled {
		batch := ring.Batch
		if k.blocked != 0 && k.ring.Tail() == start {
			batch = 1 // it may well be blocked still
		}
		slots := k.ring.Peek(batch)
		if len(slots) == 0 {
			if more--; more > 0 {
				continue
			}
			break
		}
		if more = 0; slots[len(slots)-1].More() {
			more = morePolls
		}
		var n int
		n, filled = e.admitSlots(slots, k.ring.Tail())
		k.ring.Advance(n)
		blocked = n < len(slots) && !filled
	}
	worked = k.ring.Tail() != start || k.put.length+k.get.length != left
	switch {
	case !blocked:
		k.blocked = 0
	case worked || k.blocked == 0:
		k.blocked = e.clock.Now()
	case e.cfg.Timeout != 0 && e.clock.Now()-k.blocked > e.cfg.Timeout:
		// Kernels must get their slots. Nothing is sent from here on, so no signal outruns its data.
		k.dropping = true
		e.stick(e.timeout("a kernel's operations were dropped, as they found no room", e.laggard()), true)
	}
	return worked
}

// admitSlots admits slots[:n], of which the first has that ticket. Like values for one peer and heap go
// into its open message in one call. It stops if they fill that, which is best sent while it is in the cache.
func (e *Engine) admitSlots(slots []ring.Slot, ticket uint64) (n int, filled bool) {
	k := &e.kernels
	for n < len(slots) {
		s := slots[n]
		if size, rank, to := s.Op(), s.PE(), s.Address(); size-1 < 8 && rank < len(e.peers) && e.peers[rank] != nil {
			if l := &e.peers[rank].lanes[channelFor(to)]; l.fences == e.fences && e.holds(to, size) && !k.dropping {
				if taken := packValues(&l.packer, to, ring.Pairs(slots[n:]), size, e.usable(to)-size); taken > 0 {
					e.peers[rank].counters.put(uint64(taken), size)
					if n += taken; l.packer.Room() < 16 {
						return n, true
					}
					continue
				}
			}
		}
		if !e.command(s, ticket+uint64(n)) {
			break
		}
		n++
	}
	return n, false
}
