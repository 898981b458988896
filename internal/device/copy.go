package device

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

const bounceSize = 2 << 20

// copier is a queue for any caller, with a pinned buffer through which ordinary Go memory reaches the device.
type copier struct {
	lock      chan struct{} // a mutex whose wait a context can end
	queue     *Queue
	bounce    []byte
	since     atomic.Int64 // when the present step began; zero between steps
	abandoned atomic.Bool  // the last caller has left work under way
}

func newCopier(m *Memory) (*copier, error) {
	bounce, err := m.Map(bounceSize)
	if err != nil {
		return nil, err
	}
	queue, err := m.NewQueue(idle.For(2)) // the caller, and the goroutine that launches its kernels
	if err != nil {
		return nil, err
	}
	queue.waiter.timeout = m.timeout
	return &copier{lock: make(chan struct{}, 1), queue: queue, bounce: bounce.Bytes}, nil
}

func (m *Memory) copierFor(address uint64) *copier {
	if m.gpu.IsReserved(address) {
		return m.heapCopier
	}
	return m.otherCopier
}

// close waits for the copy in progress, once the memory's life has ended. c may be nil.
func (c *copier) close() {
	if c != nil {
		c.lock <- struct{}{}
		<-c.lock
	}
}

func (c *copier) useCopyEngines() error {
	return c.each(context.Background(), 1, func(uint64, []byte) error { return c.queue.makeEngine() })
}

// each calls step for successive parts of n bytes, while no other caller can use the bounce buffer or the queue.
func (c *copier) each(ctx context.Context, n uint64, step func(at uint64, bounce []byte) error) error {
	select {
	case c.lock <- struct{}{}: // whoever holds it is bound by the timeout
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() {
		c.since.Store(0)
		c.abandoned.Store(c.queue.underWay())
		<-c.lock
	}()
	switch m := c.queue.memory; {
	case m.life.Err() != nil:
		return errs.ErrClosed
	case m.gpu.WasReset():
		return cudrv.ErrReset
	}
	c.since.Store(int64(idle.Now()))
	err := c.queue.Wait(ctx) // for a copy whose caller has given up
	for at := uint64(0); at < n && err == nil; at += bounceSize {
		c.since.Store(int64(idle.Now()))
		err = step(at, c.bounce[:min(n-at, bounceSize)])
	}
	return err
}

// Settled reports whether every copy below whose caller has given up has ended. It does not block.
func (m *Memory) Settled() bool { return m.heapCopier.settled() && m.otherCopier.settled() }

func (c *copier) settled() bool {
	if c == nil || !c.abandoned.Load() {
		return true
	}
	select {
	case c.lock <- struct{}{}:
		c.abandoned.Store(c.queue.underWay())
		<-c.lock
	default: // the holder waits for that copy first
	}
	return !c.abandoned.Load()
}

// CopyWaiting is how long a caller of the copies below has been waiting for one, or zero if none is.
func (m *Memory) CopyWaiting() (longest time.Duration) {
	for _, c := range [...]*copier{m.heapCopier, m.otherCopier} {
		if c == nil {
			continue
		}
		if since := c.since.Load(); since != 0 {
			longest = max(longest, idle.Now()-time.Duration(since))
		}
	}
	return longest
}

// CopyIn copies src to the device, and waits for it.
func (m *Memory) CopyIn(ctx context.Context, dst uint64, src []byte) error {
	c := m.copierFor(dst)
	return c.each(ctx, uint64(len(src)), func(at uint64, bounce []byte) error {
		copy(bounce, src[at:])
		c.queue.CopyIn(dst+at, bounce)
		return c.queue.Wait(ctx)
	})
}

// CopyOut fills dst from the device.
func (m *Memory) CopyOut(ctx context.Context, dst []byte, src uint64) error {
	c := m.copierFor(src)
	return c.each(ctx, uint64(len(dst)), func(at uint64, bounce []byte) error {
		c.queue.CopyOut(bounce, src+at)
		err := c.queue.Wait(ctx)
		if err == nil {
			copy(dst[at:], bounce)
		}
		return err
	})
}

// Zero clears n bytes of this GPU's reserved ranges.
func (m *Memory) Zero(ctx context.Context, dst, n uint64) error {
	return m.heapCopier.batch(ctx, func(q *Queue) { q.Zero(dst, n) })
}

// Put copies n bytes of device memory to a reserved range, and waits for that. sameGPU says that the range is on
// this GPU.
func (m *Memory) Put(ctx context.Context, dst, src, n uint64, sameGPU bool) error {
	return m.copierFor(src).batch(ctx, func(q *Queue) {
		q.OneGPU = sameGPU
		q.Copy(dst, src, n)
		q.OneGPU = false
	})
}

// Get copies n bytes of a reserved range to this GPU's memory, and waits for that.
func (m *Memory) Get(ctx context.Context, dst, src, n uint64) error {
	return m.copierFor(dst).batch(ctx, func(q *Queue) { q.Get(dst, src, n) })
}

// Batch calls fill to put copies of any device and pinned memory on a queue, and waits for them all.
func (m *Memory) Batch(ctx context.Context, fill func(q *Queue)) error {
	return m.otherCopier.batch(ctx, fill)
}

func (c *copier) batch(ctx context.Context, fill func(q *Queue)) error {
	return c.each(ctx, 1, func(uint64, []byte) error {
		fill(c.queue)
		return c.queue.Wait(ctx)
	})
}
