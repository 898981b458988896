package proxy

import (
	"github.com/warprail/warprail/internal/staging"
	"github.com/warprail/warprail/internal/wire"
)

// A piece that is staged from device memory to a device heap takes on later puts while it waits for
// a buffer. They then share that, one pull, one read and the workers' waits.

// gather adds what remains of a put to the lane's last piece, if it can, and reports whether it did.
// The put is one that is staged, and that the target copies in.
func (e *Engine) gather(l *lane, t *put, r *release) bool {
	it := l.tail
	if l.unready == nil || !it.piece || it.local.Area != t.from.Area || l.fences != e.fences || r != nil && it.release != nil && it.release != r {
		return false
	}
	// In the buffer each part is aligned as in the heap, so that no copy splits a word.
	if (it.remote+it.length-t.to)%8 != 0 || it.remote%8+it.length+t.length > min(slotSize, e.limits.transfer) || len(it.targets) > e.limits.parts {
		return false
	}
	if len(it.targets) == 0 {
		it.sources = append(it.sources, staging.Part{Offset: it.local.Offset, Length: it.length})
		it.targets = append(it.targets, staging.Part{Offset: offsetOf(it.remote), Length: it.length})
	}
	it.sources = extend(it.sources, t.from.Offset, t.length)
	it.targets = extend(it.targets, offsetOf(t.to), t.length)
	it.length += t.length
	if it.release == nil {
		it.release = r.hold()
	}
	return true
}

// extend adds a run to parts, as more of the last if it continues that.
func extend(parts []staging.Part, offset, length uint64) []staging.Part {
	if last := &parts[len(parts)-1]; last.Offset+last.Length == offset {
		last.Length += length
		return parts
	}
	return append(parts, staging.Part{Offset: offset, Length: length})
}

// copyOut is the job that fills a staged piece's buffer.
func (e *Engine) copyOut(it *item) staging.Job {
	if len(it.sources) == 0 {
		return staging.Job{Data: e.buffered(it), Address: e.address(it.local)}
	}
	return staging.Job{Data: e.buffered(it), Address: e.address(Place{Area: it.local.Area}), Parts: it.sources}
}

// packParts appends the record for a piece's further targets, if it has any, and returns the length of the first.
func (e *Engine) packParts(packer *wire.Packer, it *item) uint64 {
	if len(it.targets) < 2 {
		return it.length
	}
	body := e.body[:0]
	for _, part := range it.targets[1:] {
		body = append(body, wire.Part(part.Offset, part.Length))
	}
	packer.Record(wire.Parts, 0, body...)
	return it.targets[0].Length
}

// unpackParts lists the targets of a pull, whose Parts record may be the zero one, and returns their whole length.
func (d *delivery) unpackParts(more wire.Record) (length uint64) {
	length = d.pull.Word(2)
	d.parts = append(d.parts, staging.Part{Offset: d.pull.Offset, Length: length})
	for offset, n := range more.Parts {
		d.parts = append(d.parts, staging.Part{Offset: offset, Length: n})
		length += n
	}
	return length
}
