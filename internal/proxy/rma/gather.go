package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/apply"
)

// A fragment that has yet to start takes on later puts from the same region. Those staged from device
// memory to a device heap then share one buffer, one message, one read and the driver's calls. Those from
// host memory to a host heap share one write, if the fabric has use for that.

// gather adds what remains of the put to the queue's last fragment, if it can, and reports whether it did.
func (t *Put) gather(q *sendQueue, route *route, c *Completion) bool {
	r := q.tail
	switch {
	case q.unstarted == nil || r.route != route || r.local.Region != t.From.Region:
		return false
	case q.fences != q.peer.layer.fences || c != nil && r.completion != nil && r.completion != c:
		return false
	case route.staged && q.unready == nil: // its copy from the GPU has begun
		return false
	case route.staged && (r.remote+r.length-t.To)%8 != 0: // the buffer is aligned as the heap is, so that no copy splits a word
		return false
	case max(len(r.sources), len(r.targets), 1) >= route.maxRuns || r.remote%8+r.length+t.Length > route.fragment:
		return false
	case route.method == byWrite && !t.inSegmentsOf(r):
		return false
	case r.overlaps(OffsetOf(t.To), t.Length):
		return false
	}
	if len(r.targets) == 0 {
		r.sources = append(r.sources, apply.Part{Offset: r.local.Offset, Length: r.length})
		r.targets = append(r.targets, apply.Part{Offset: OffsetOf(r.remote), Length: r.length})
	}
	if t.From.Region == AnyDevice { // neighbours there may be two allocations, which no copy can span
		r.sources = append(r.sources, apply.Part{Offset: t.From.Offset, Length: t.Length})
	} else {
		r.sources = extend(r.sources, t.From.Offset, t.Length)
	}
	r.targets = extend(r.targets, OffsetOf(t.To), t.Length)
	r.length += t.Length
	if r.completion == nil {
		r.completion = c.Hold()
	}
	return true
}

// inSegmentsOf reports whether the put lies in a fragment's segments at both ends, as one write must. A
// staged fragment has no such need: the driver's copies may span the segments of a device heap.
func (t *Put) inSegmentsOf(r *request) bool {
	segments := &r.layer().Segments
	from, inHeap := t.From.heapAddress()
	first, _ := r.local.heapAddress()
	return segments.together(r.remote, t.To, t.Length) && (!inHeap || segments.together(first, from, t.Length))
}

// rebase appends parts to list, with their offsets counted from start.
func rebase(list, parts []apply.Part, start uint64) []apply.Part {
	for _, part := range parts {
		list = append(list, apply.Part{Offset: part.Offset - start, Length: part.Length})
	}
	return list
}

// overlaps reports whether a fragment has bytes for any of a run of the peer's heap.
func (r *request) overlaps(offset, length uint64) bool {
	meets := func(part apply.Part) bool { return part.Offset < offset+length && offset < part.Offset+part.Length }
	if len(r.targets) == 0 {
		return meets(apply.Part{Offset: OffsetOf(r.remote), Length: r.length})
	}
	return slices.ContainsFunc(r.targets, meets)
}

// extend adds a run to parts, as more of the last if it continues that.
func extend(parts []apply.Part, offset, length uint64) []apply.Part {
	if last := &parts[len(parts)-1]; last.Offset+last.Length == offset {
		last.Length += length
		return parts
	}
	return append(parts, apply.Part{Offset: offset, Length: length})
}
