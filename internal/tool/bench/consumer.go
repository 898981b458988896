package bench

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// The headers of the commands that the queue benchmark sends, as abi.h lays them out.
const (
	storeHeader = 8<<56 | 1<<40 // 8 bytes to PE 1; the address is added
	quietHeader = ring.OpQuiet << 56
	lapMark     = 1 << 63
)

const maxCommands = 1 << 28 // in a repeat

// queue is the consumer's end of a ring.
type queue interface {
	Peek(limit int) []ring.Slot
	Advance(n int)
	Tail() uint64
	Complete(end uint64)
}

// spinner paces a polling loop, which it leaves alone for far longer than a round trip.
type spinner struct{ misses uint }

func (s *spinner) miss(ctx context.Context) error {
	s.misses++
	if s.misses%(1<<15) != 0 {
		return nil
	}
	idle.Yield()
	return context.Cause(ctx)
}

// withConsumer times produce, once consume runs on a thread of its own. Either's error ends the other.
func withConsumer(ctx context.Context, consume func(context.Context) error, produce func(context.Context) (time.Duration, error)) (elapsed time.Duration, err error) {
	both, ctx := errgroup.WithContext(ctx)
	running := make(chan struct{})
	both.Go(func() error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		close(running)
		runtime.Gosched() // whoever was woken must not wait behind the polling
		return consume(ctx)
	})
	both.Go(func() (err error) {
		<-running
		elapsed, err = produce(ctx)
		return err
	})
	err = both.Wait()
	return elapsed, err
}

// factor turns a store's header into its payload. It is twice an odd number, so that the lap mark
// drops out and no other bit does. kernels.cu has a copy.
func factor(seed uint64) uint64 { return word(seed, 0)<<2 | 2 }

// tally checks stores, of which the ith goes to address 8*i, in any order.
// A payload fits only one header, so one comparison covers the operation, the PE and the address.
// A checksum then shows that each came once, at no cost in memory traffic.
type tally struct{ factor, wrong, sum uint64 }

func (t *tally) add(slots []ring.Slot) {
	factor, wrong, sum := t.factor, t.wrong, t.sum
	for ; len(slots) >= 8; slots = slots[8:] { // the check must cost less than the ring that it measures
		s := (*[8]ring.Slot)(slots)
		one := func(i int) {
			want := s[i].Header * factor
			sum ^= want
			wrong |= want ^ s[i].Value
		}
		one(0)
		one(1)
		one(2)
		one(3)
		one(4)
		one(5)
		one(6)
		one(7)
	}
	for _, s := range slots {
		wrong |= s.Header*factor ^ s.Value
		sum ^= s.Value
	}
	t.wrong, t.sum = wrong, sum
}

func (t *tally) check(count int) error {
	if t.wrong != 0 {
		return fmt.Errorf("%w: a command's operation, PE, address or payload is wrong", errCorrupt)
	}
	var sum uint64
	for i := range uint64(count) {
		sum ^= (storeHeader + 8*i) * t.factor
	}
	if sum != t.sum {
		return fmt.Errorf("%w: a command came twice, or not at all", errCorrupt)
	}
	return nil
}

// drain takes count stores and answers the quiet that follows them.
func drain(ctx context.Context, q queue, seed uint64, count int) error {
	t := tally{factor: factor(seed)}
	for left, spin := count, (spinner{}); left > 0; {
		slots := q.Peek(min(left, ring.Batch))
		if len(slots) == 0 {
			if err := spin.miss(ctx); err != nil {
				return err
			}
			continue
		}
		t.add(slots)
		q.Advance(len(slots))
		left, spin = left-len(slots), spinner{}
	}
	if err := completeQuiets(ctx, q, seed, 1); err != nil {
		return err
	}
	return t.check(count)
}

// completeQuiets completes count quiets, of which the ith carries word(seed, i).
func completeQuiets(ctx context.Context, q queue, seed uint64, count int) error {
	for i := range uint64(count) {
		slots := q.Peek(1)
		for spin := (spinner{}); len(slots) == 0; slots = q.Peek(1) {
			if err := spin.miss(ctx); err != nil {
				return err
			}
		}
		if s := slots[0]; s.Header&^lapMark != quietHeader || s.Value != word(seed, i) {
			return fmt.Errorf("%w: quiet %d came as %#x, %#x", errCorrupt, i, s.Header, s.Value)
		}
		q.Complete(q.Tail() + 1)
		q.Advance(1)
	}
	return nil
}
