package device

import (
	"context"

	"github.com/warprail/warprail/internal/errs"
)

// PrepareBatch creates the stream that Batch uses, if there is none yet. Call it before any stream
// waits for a Batch: the driver blocks the creation of a stream while another thread's copy to pageable
// memory is waiting, and that copy could be behind the waiting stream.
func (m *Memory) PrepareBatch() error {
	c := m.copier
	c.opening.Lock()
	defer c.opening.Unlock()
	switch {
	case c.closed:
		return errs.ErrClosed
	case c.batches.stream != nil:
		return nil
	}
	stream, err := m.gpu.Stream()
	if err == nil {
		c.batches.stream = stream
	}
	return err
}

// Batch calls fill to put copies of device and pinned memory on a queue, and waits for them all. They
// may need a free SM, so the queue has a stream of its own.
func (m *Memory) Batch(ctx context.Context, fill func(q *Queue)) error {
	if err := m.PrepareBatch(); err != nil {
		return err
	}
	c := m.copier
	return c.each(ctx, 1, c.batches, func(uint64, []byte) error {
		fill(c.batches)
		return c.batches.Wait(ctx)
	})
}
