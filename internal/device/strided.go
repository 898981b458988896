package device

import "context"

// CopyStrided copies between elements of size bytes that lie end to end in host, and stride bytes apart
// on the device from address on. in says towards the device. It touches no byte between them.
func (m *Memory) CopyStrided(ctx context.Context, host []byte, address, size, stride uint64, in bool) error {
	if size == stride || uint64(len(host)) == size {
		if in {
			return m.CopyIn(ctx, address, host)
		}
		return m.CopyOut(ctx, host, address)
	}
	c := m.copierFor(address)
	q := c.queue
	var parts []Part
	return c.each(ctx, uint64(len(host)), func(at uint64, bounce []byte) error {
		parts = parts[:0]
		for next, end := at, at+uint64(len(bounce)); next < end; {
			length := min(size-next%size, end-next)
			parts = append(parts, Part{Offset: next/size*stride + next%size, Length: length})
			next += length
		}
		if in {
			copy(bounce, host[at:])
		}
		q.CopyParts(bounce, address, parts, in)
		err := q.Wait(ctx)
		if err == nil && !in {
			copy(host[at:], bounce)
		}
		return err
	})
}
