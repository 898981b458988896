package device

import (
	"context"

	"github.com/warprail/warprail/internal/errs"
)

// PrepareBatch makes the stream behind Batch, which would otherwise make it. The driver holds that
// back while another thread's copy to pageable memory waits for its stream, so call it before a
// stream waits for a Batch.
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

// Batch has fill queue copies of device and pinned memory, and waits for them all. They may need a
// free SM, so they keep off the shared stream.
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
