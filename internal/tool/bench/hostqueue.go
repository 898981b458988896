package bench

import (
	"context"
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// warp is how many commands the host's producer pushes at once.
const warp = 32

// modelRing has the ring's slots and lap bit, in Go memory, for one goroutine that plays a warp.
// It shows what the protocol costs between two cores. No PE uses it: Go callers need no ring.
type modelRing struct {
	slots     []ring.Slot
	log2      int
	_         [128]byte
	tail      atomic.Uint64
	_         [128]byte
	completed atomic.Uint64
	_         [128]byte
	head      uint64
	limit     uint64
}

func newModelRing(slots int) *modelRing {
	r := &modelRing{slots: make([]ring.Slot, slots), log2: bits.TrailingZeros(uint(slots))}
	for i := range r.slots {
		r.slots[i].Header = lapMark
	}
	return r
}

func (r *modelRing) lap(ticket uint64) uint64 { return ticket >> r.log2 << 63 }

func (r *modelRing) Tail() uint64        { return r.tail.Load() }
func (r *modelRing) Advance(n int)       { r.tail.Add(uint64(n)) }
func (r *modelRing) Complete(end uint64) { r.completed.Store(end) }

func (r *modelRing) Peek(limit int) []ring.Slot {
	tail := r.Tail()
	slots, lap := r.slots[tail&uint64(len(r.slots)-1):], r.lap(tail)
	slots = slots[:min(limit, len(slots))]
	for i := range slots {
		if atomic.LoadUint64(&slots[i].Header)&lapMark != lap {
			return slots[:i]
		}
	}
	return slots
}

// push writes the first header last, so that one atomic store publishes all the commands.
func (r *modelRing) push(ctx context.Context, commands ...ring.Slot) error {
	size, end := uint64(len(r.slots)), r.head+uint64(len(commands))
	for spin := (spinner{}); end > r.limit; r.limit = r.Tail() + size {
		if err := spin.miss(ctx); err != nil {
			return err
		}
	}
	for i, c := range commands[1:] {
		ticket := r.head + 1 + uint64(i)
		r.slots[ticket&(size-1)] = ring.Slot{Header: c.Header | r.lap(ticket), Value: c.Value}
	}
	first := &r.slots[r.head&(size-1)]
	first.Value = commands[0].Value
	atomic.StoreUint64(&first.Header, commands[0].Header|r.lap(r.head))
	r.head = end
	return nil
}

// roundTrips pushes count quiets, and waits for each.
func (r *modelRing) roundTrips(ctx context.Context, seed uint64, count int) error {
	for i := range uint64(count) {
		if err := r.push(ctx, ring.Slot{Header: quietHeader, Value: word(seed, i)}); err != nil {
			return err
		}
		for spin := (spinner{}); r.completed.Load() != r.head; {
			if err := spin.miss(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// pushStores pushes count stores and then a quiet.
func (r *modelRing) pushStores(ctx context.Context, seed uint64, count int) error {
	var batch [warp]ring.Slot
	for done := 0; done < count; done += warp {
		if err := r.push(ctx, stores(batch[:min(warp, count-done)], seed, done)...); err != nil {
			return err
		}
	}
	return r.roundTrips(ctx, seed, 1)
}

// stores fills batch with the commands that a tally expects, from the first on.
func stores(batch []ring.Slot, seed uint64, first int) []ring.Slot {
	for i := range batch {
		at := 8 * uint64(first+i)
		batch[i] = ring.Slot{Header: storeHeader + at, Value: (storeHeader + at) * factor(seed)}
	}
	return batch
}

func hostQueue(ctx context.Context, p *plan, row Row) error {
	r := newModelRing(p.ring.slots)
	var s seeds
	through := func(produce func(context.Context, uint64, int) error, consume consumer) trial {
		return func(count int) (time.Duration, error) {
			s.renew()
			return withConsumer(ctx, func(ctx context.Context) error {
				return consume(ctx, r, s.seed(0), count)
			}, func(ctx context.Context) (time.Duration, error) {
				start := time.Now()
				err := produce(ctx, s.seed(0)+p.skew, count)
				return time.Since(start), err
			})
		}
	}
	row.Initiator, row.Path, row.Test = "host", "model", "model-drain"
	err := p.compare(row, millions, drainCounts, through(r.pushStores, drain), "Go channel, 32 commands a send",
		func(count int) (time.Duration, error) { s.renew(); return channelDrain(p.ring.slots, s.seed(0), count) })
	if err != nil {
		return err
	}
	row.Test = "model-round-trip"
	return p.compare(row, microseconds, tripCounts, through(r.roundTrips, completeQuiets), "Go channel each way",
		func(count int) (time.Duration, error) { s.renew(); return channelTrips(s.seed(0), count) })
}

func channelDrain(slots int, seed uint64, count int) (time.Duration, error) {
	batches, t := make(chan [warp]ring.Slot, slots/warp), tally{factor: factor(seed)}
	start := time.Now()
	go func() {
		var batch [warp]ring.Slot
		for done := 0; done < count; done += warp {
			stores(batch[:], seed, done)
			batches <- batch
		}
	}()
	for done := 0; done < count; done += warp {
		batch := <-batches
		t.add(batch[:min(warp, count-done)])
	}
	elapsed := time.Since(start)
	return elapsed, t.check(count)
}

func channelTrips(seed uint64, count int) (time.Duration, error) {
	ping, pong := make(chan uint64), make(chan uint64)
	defer close(ping)
	go func() {
		for value := range ping {
			pong <- value
		}
	}()
	start := time.Now()
	for i := range uint64(count) {
		ping <- word(seed, i)
		if got := <-pong; got != word(seed, i) {
			return 0, fmt.Errorf("%w: echo %d came as %#x", errCorrupt, i, got)
		}
	}
	return time.Since(start), nil
}
