package rma

import (
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Put is what remains to be admitted of a checked put. Its source is From if that is in a region, and
// otherwise Data.
type Put struct {
	To, Length uint64
	Data       []byte
	From       Ref

	source    memoryKind // a pointer to the route would make every caller's Data escape to the heap with it
	packed    bool
	unpacked  bool // it is a fragment however short
	unflushed bool // fragments went by GPUDirect, and their flush has yet to be admitted
}

// Precede tells a put that has yet to be planned of its signal. If this PE can store that itself, it also
// copies a short put to the device heap, which the signal would otherwise follow over the network.
func (t *Put) Precede(p *Peer, s Signal) { t.unpacked = OnDevice(t.To) && p.stores(s) }

// Plan looks up the put's route, and returns ring's After bits for a signal that is to follow it.
func (t *Put) Plan(p *Peer) (afterBits uint64) {
	p.Counters.AddPuts(min(t.Length, 1), t.Length)
	source := &p.layer.Regions.all[t.From.Region]
	t.source = source.kind
	route := t.route(p)
	t.packed = route.packs && !t.unpacked && t.Length <= p.layer.cfg.Sizes.Packed
	if source.Bytes != nil && (t.packed || route.bounce != nil) { // the CPU copies it
		t.Data, t.From = source.Bytes[t.From.Offset:][:t.Length], Ref{}
	}
	switch {
	case t.Length == 0:
		return 0
	case t.packed && !OnDevice(t.To):
		return ring.AfterValues
	}
	return route.after
}

func (t *Put) route(p *Peer) *route { return &p.routes.put[heapOf(t.To)][t.source] }

// Packed reports whether a planned put goes as records in a message.
func (t *Put) Packed() bool { return t.packed }

// Admitted reports whether nothing remains.
func (t *Put) Admitted() bool { return t.Length == 0 && !t.unflushed }

// Admit admits as much of a planned put as fits, and reports whether that was all. c counts the fragments
// that read the source where it lies.
func (t *Put) Admit(p *Peer, c *Completion) bool {
	for t.Length > 0 {
		var n uint64
		if t.packed {
			n = t.pack(p)
		} else {
			n = t.cut(p, c)
		}
		if n == 0 {
			return false
		}
		t.To, t.From.Offset, t.Length = t.To+n, t.From.Offset+n, t.Length-n
		if t.From.Region == NoRegion {
			t.Data = t.Data[n:]
		}
	}
	if t.unflushed {
		q := &p.queues[deviceQueue]
		after := q.fenceFloor()
		after[directQueue] = p.queues[directQueue].issued
		packer := q.packerAfter(0, &after)
		if packer == nil {
			return false
		}
		packer.Record(wire.Flush, 0)
		t.unflushed = false
	}
	return true
}

// fit is how much of length bytes at an address goes into room, ending on a word so that none is split.
func fit(address, length, room uint64) uint64 { return min(length, room&^7-address%8) }

// pack appends the next part of a short put to a message, and returns its length.
func (t *Put) pack(p *Peer) uint64 {
	packer := p.channelTo(t.To).packerFor(16)
	if packer == nil {
		return 0
	}
	n := fit(t.To, t.Length, uint64(packer.Room()))
	if OnDevice(t.To) {
		packer.Data(OffsetOf(t.To), t.Data[:n])
	} else {
		packer.HostData(OffsetOf(t.To), t.Data[:n])
	}
	return n
}

// cut issues the next fragment of a long put, and returns its length.
func (t *Put) cut(p *Peer, c *Completion) uint64 {
	route := t.route(p)
	q := &p.queues[route.queue]
	if r := q.gather(route, t.From, t.To, t.Length); r != nil {
		r.notify(c)
		t.unflushed = route.flush
		return t.Length
	}
	pool, copied := route.bounce, t.From.Region == NoRegion
	if copied && (len(pool.free) == 0 || pool.exceeds(q.bounces, maxPeerBounces)) {
		return 0
	}
	r := q.newFragment(route, t.To, min(fit(t.To, t.Length, route.fragment), p.layer.Segments.span(t.From, t.To)))
	if r == nil {
		return 0
	}
	r.local, t.unflushed = t.From, route.flush
	if copied {
		r.pool = pool
		r.buffer, _ = pool.get()
		q.bounces++
		copy(r.buffered(), t.Data)
	} else {
		r.notify(c)
	}
	return r.length
}

// AdmitValue admits a checked put of the low size bytes of value.
func (p *Peer) AdmitValue(to, value, size uint64) bool {
	packer := p.channelTo(to).packerFor(16)
	if packer == nil || packValues(packer, to, [][2]uint64{{to, value}}, size, OffsetOf(to)) == 0 {
		return false
	}
	p.Counters.AddPuts(1, size)
	return true
}

// ContinueWords is AdmitValue for a word that the last record of the host channel's open message can take.
func (p *Peer) ContinueWords(to, value uint64) bool {
	q := &p.queues[hostQueue]
	if OnDevice(to) || q.fences != p.layer.fences || !q.packer.ContinueHostWords(to, value) {
		return false
	}
	p.Counters.AddPuts(1, 8)
	return true
}

// AdmitHint admits a checked put of a word of the host heap, which need not arrive. Over the network it has a message
// of its own, which no quiet waits for, and which a peer that closes may leave unapplied.
func (p *Peer) AdmitHint(to, value uint64) bool {
	q := p.channelTo(to)
	if q.local {
		return p.AdmitValue(to, value, 8)
	}
	if q.newMessage(&counts{}) == nil {
		return false
	}
	packValues(&q.packer, to, [][2]uint64{{to, value}}, 8, OffsetOf(to))
	q.seal()
	return true
}

// AdmitValues is the quick way for a run of value commands like the first, which has been checked. It
// takes those that follow it in size, peer and heap, lie within the heap's extent, and fit in the
// open message. It returns their number, which may be zero, and whether they have filled the message.
func (p *Peer) AdmitValues(slots []ring.Slot) (n int, filled bool) {
	l, to, size := p.layer, slots[0].Address(), slots[0].Op()
	q, extent := p.channelTo(to), l.cfg.Heaps.extent(to)
	if q.fences != l.fences || extent < size {
		return 0, false
	}
	n = packValues(&q.packer, to, ring.Pairs(slots), size, extent-size)
	p.Counters.AddPuts(uint64(n), size)
	return n, n > 0 && q.packer.Room() < 16
}

// packValues packs a run of commands like the first, which stores at that address, up to the offset last.
func packValues(packer *wire.Packer, to uint64, pairs [][2]uint64, size, last uint64) int {
	key := pairs[0][0]&^ring.Marks - OffsetOf(to)
	if OnDevice(to) {
		return packer.Values(pairs, ring.Marks, key, size, last)
	}
	return packer.HostValues(pairs, ring.Marks, key, size, last)
}
