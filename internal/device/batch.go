package device

import "context"

// Batch has fill queue copies of device and pinned memory, and waits for them all. They may need a
// free SM, so they keep off the shared stream, on one that the first call makes.
func (m *Memory) Batch(ctx context.Context, fill func(q *Queue)) error {
	c := m.copier
	return c.each(ctx, 1, func(uint64, []byte) error {
		if c.batches.stream == nil {
			stream, err := m.gpu.Stream()
			if err != nil {
				return err
			}
			c.batches.stream = stream
		}
		fill(c.batches)
		return c.batches.Wait(ctx)
	})
}
