package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// A fragment that has yet to start takes on later transfers between the same two regions. Staged ones
// between device memory and a device heap then share one buffer, one message, one crossing and the
// driver's calls. Puts that continue each other at both ends become one write, and others from host
// memory to a host heap share one if the fabric has use for that.

// gather adds a transfer to the queue's last fragment and returns that, or returns nil if it cannot.
func (q *sendQueue) gather(route *route, local Ref, remote, length uint64) *request {
	r := q.gathering
	if r == nil || !r.mayGather(route, local, remote, length) {
		return nil
	}
	// A get keeps each destination apart, since its caller may give up. Neighbours in AnyDevice may be two
	// allocations, which no copy can span.
	localMerges := !r.isGet() && local.Region != AnyDevice
	if len(r.remoteParts) == 0 && localMerges && local.Offset == r.local.Offset+r.length && remote == r.remote+r.length {
		r.length += length
		return r
	}
	if max(len(r.localParts), len(r.remoteParts), 1) >= route.maxRuns || r.overlaps(local.Offset, OffsetOf(remote), length) {
		return nil
	}
	if r.spilled != 0 {
		if !q.maySpill(runSize) {
			return nil
		}
		r.spill(runSize)
	}
	if len(r.remoteParts) == 0 {
		r.localParts = append(r.localParts, apply.Part{Offset: r.local.Offset, Length: r.length})
		r.remoteParts = append(r.remoteParts, apply.Part{Offset: OffsetOf(r.remote), Length: r.length})
	}
	if localMerges {
		r.localParts = extend(r.localParts, local.Offset, length)
	} else {
		r.localParts = append(r.localParts, apply.Part{Offset: local.Offset, Length: length})
	}
	r.remoteParts = extend(r.remoteParts, OffsetOf(remote), length)
	r.length += length
	return r
}

// mayGather reports whether the fragment's route, order and buffer allow it to take on a transfer.
func (r *request) mayGather(route *route, local Ref, remote, length uint64) bool {
	q, segments := r.queue, &r.layer().Segments
	switch {
	case route.maxRuns == 0 || r.route != route || r.local.Region != local.Region || q.fences != r.layer().fences:
		return false
	case r != q.tail && (r.next != q.tail || !q.holdsOnlySignals()):
		return false
	case r.remote%8+r.length+length > route.fragment:
		return false
	case route.bounce != nil && (r.remote+r.length-remote)%8 != 0: // the buffer is aligned as the heap is, so that no copy splits a word
		return false
	}
	// The NIC takes no range that spans two segments. The driver's copies may.
	from, inHeap := local.heapAddress()
	first, _ := r.local.heapAddress()
	return (route.method != byWrite || segments.together(r.remote, remote, length)) &&
		(route.bounce != nil || !inHeap || segments.together(first, from, length))
}

// holdsOnlySignals reports whether the tail is an open message that a later put may overtake: a signal
// must not arrive before its own data, but other data may.
func (q *sendQueue) holdsOnlySignals() bool {
	return q.open && q.packer.Len() == q.signals*(wire.RecordSize+8)
}

// rebase appends parts to list, with their offsets counted from start.
func rebase(list, parts []apply.Part, start uint64) []apply.Part {
	for _, part := range parts {
		list = append(list, apply.Part{Offset: part.Offset - start, Length: part.Length})
	}
	return list
}

// overlaps reports whether a fragment writes any of the bytes that a transfer would.
func (r *request) overlaps(local, remote, length uint64) bool {
	offset, first, parts := remote, OffsetOf(r.remote), r.remoteParts
	if r.isGet() {
		offset, first, parts = local, r.local.Offset, r.localParts
	}
	meets := func(part apply.Part) bool { return part.Offset < offset+length && offset < part.Offset+part.Length }
	if len(parts) == 0 {
		return meets(apply.Part{Offset: first, Length: r.length})
	}
	return slices.ContainsFunc(parts, meets)
}

// stopGathering closes the fragment to later transfers.
func (r *request) stopGathering() {
	if r.queue.gathering == r {
		r.queue.gathering = nil
	}
}

// extend adds a run to parts, as more of the last if it continues that.
func extend(parts []apply.Part, offset, length uint64) []apply.Part {
	if last := &parts[len(parts)-1]; last.Offset+last.Length == offset {
		last.Length += length
		return parts
	}
	return append(parts, apply.Part{Offset: offset, Length: length})
}
