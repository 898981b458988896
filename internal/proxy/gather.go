package proxy

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// A piece that has yet to start takes on later puts from the same area. Those staged from device memory
// to a device heap then share one buffer, one pull, one read and the workers' calls. Those from host
// memory to a host heap share one write, if the fabric has use for that.

// gather adds what remains of a put to the lane's last piece, if it can, and reports whether it did.
func (e *Engine) gather(p *peer, id laneID, t *put, r *release) bool {
	l := &p.lanes[id]
	it := l.tail
	if l.unsent == nil || !it.piece || it.local.Area != t.from.Area || l.fences != e.fences || r != nil && it.release != nil && it.release != r {
		return false
	}
	most, room := e.limits.writeParts, e.limits.transfer
	switch {
	case id == writeLane && p.near == nil && t.from.Area != nowhere:
	case (id == deviceLane || p.near != nil) && l.unready != nil && e.staged(p, t.to, t.from):
		if (it.remote+it.length-t.to)%8 != 0 { // the buffer is aligned as the heap is, so that no copy splits a word
			return false
		}
		most, room = e.limits.pullParts, min(uint64(e.sizes.Slot), room)
	default:
		return false
	}
	if max(len(it.sources), len(it.targets), 1) >= most || it.remote%8+it.length+t.length > room || it.overlaps(t) {
		return false
	}
	if len(it.targets) == 0 {
		it.sources = append(it.sources, staging.Part{Offset: it.local.Offset, Length: it.length})
		it.targets = append(it.targets, staging.Part{Offset: offsetOf(it.remote), Length: it.length})
	}
	if t.from.Area == AnyDevice { // neighbours there may be two allocations, which no copy can span
		it.sources = append(it.sources, staging.Part{Offset: t.from.Offset, Length: t.length})
	} else {
		it.sources = extend(it.sources, t.from.Offset, t.length)
	}
	it.targets = extend(it.targets, offsetOf(t.to), t.length)
	it.length += t.length
	if it.release == nil {
		it.release = r.hold()
	}
	return true
}

// overlaps reports whether a piece has bytes for any of a put's places.
func (it *item) overlaps(t *put) bool {
	meets := func(part staging.Part) bool {
		return part.Offset < offsetOf(t.to)+t.length && offsetOf(t.to) < part.Offset+part.Length
	}
	if len(it.targets) == 0 {
		return meets(staging.Part{Offset: offsetOf(it.remote), Length: it.length})
	}
	return slices.ContainsFunc(it.targets, meets)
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
