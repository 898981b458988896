package device

import "context"

// Batch has fill queue copies of device and pinned memory, and waits for them all.
func (m *Memory) Batch(ctx context.Context, fill func(q *Queue)) error {
	return m.copier.each(ctx, 1, func(uint64, []byte) error {
		fill(m.copier.queue)
		return m.copier.queue.Wait(ctx)
	})
}
