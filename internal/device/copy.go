package device

import (
	"context"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
)

const bounceSize = 2 << 20

// copier moves ordinary Go memory to and from the device, through a pinned buffer.
type copier struct {
	lock    chan struct{} // a mutex whose wait a context can end
	queue   *Queue
	batches *Queue // for Batch; it has no stream until PrepareBatch
	bounce  []byte
	opening sync.Mutex // guards the making of batches' stream
	closed  bool       // written with both lock and opening held
	busy    *Queue     // where a cancelled copy may still be running
}

func newCopier(m *Memory, timeout time.Duration) (*copier, error) {
	bounce, err := m.Map(bounceSize)
	if err != nil {
		return nil, err
	}
	queue, err := m.newQueue(idle.For(1), m.gpu.SharedStream)
	if err != nil {
		return nil, err
	}
	batches, err := m.newQueue(idle.For(1), func() (Stream, error) { return nil, nil })
	if err != nil {
		return nil, err
	}
	queue.timeout, batches.timeout = timeout, timeout
	return &copier{lock: make(chan struct{}, 1), queue: queue, batches: batches, bounce: bounce.Bytes}, nil
}

// close waits for the copy in progress, and refuses later ones.
func (c *copier) close() {
	c.lock <- struct{}{}
	c.opening.Lock()
	c.closed = true
	c.opening.Unlock()
	<-c.lock
}

// each calls step for successive parts of n bytes, while no other caller can use the bounce buffer
// or q.
func (c *copier) each(ctx context.Context, n uint64, q *Queue, step func(at uint64, bounce []byte) error) error {
	select {
	case c.lock <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-c.lock }()
	if c.closed {
		return errs.ErrClosed
	}
	if c.busy != nil {
		if err := c.busy.Wait(ctx); err != nil {
			return err
		}
		c.busy = nil
	}
	for at := uint64(0); at < n; at += bounceSize {
		if err := step(at, c.bounce[:min(n-at, bounceSize)]); err != nil {
			c.busy = q
			return err
		}
	}
	return nil
}

// CopyIn copies src to the device, and waits for it.
func (m *Memory) CopyIn(ctx context.Context, dst uint64, src []byte) error {
	return m.copier.each(ctx, uint64(len(src)), m.copier.queue, func(at uint64, bounce []byte) error {
		copy(bounce, src[at:])
		m.copier.queue.CopyIn(dst+at, bounce)
		return m.copier.queue.Wait(ctx)
	})
}

// CopyOut fills dst from the device.
func (m *Memory) CopyOut(ctx context.Context, dst []byte, src uint64) error {
	return m.copier.each(ctx, uint64(len(dst)), m.copier.queue, func(at uint64, bounce []byte) error {
		m.copier.queue.CopyOut(bounce, src+at)
		err := m.copier.queue.Wait(ctx)
		if err == nil {
			copy(dst[at:], bounce)
		}
		return err
	})
}

// Zero clears n bytes of device memory. It copies, since the driver's memset needs a free SM.
// After SetHeap the bytes are a new allocation, which the program is about to get.
func (m *Memory) Zero(ctx context.Context, dst, n uint64) error {
	if err := m.useHeap(); err != nil {
		return err
	}
	return m.copier.each(ctx, n, m.copier.queue, func(at uint64, bounce []byte) error {
		if at == 0 {
			clear(bounce)
		}
		m.copier.queue.CopyIn(dst+at, bounce)
		return m.copier.queue.Wait(ctx)
	})
}
