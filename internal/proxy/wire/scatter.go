package wire

import "unsafe"

// Entry is one word of a Scatter: its index in the heap (5 bytes), and its value.
type Entry [entrySize]byte

const (
	entrySize = 13
	// longestRun is how many words go as Data before the form is chosen again: those of a warp.
	longestRun = 32
)

// Offset is the word's place in the heap.
func (e *Entry) Offset() uint64 { return 8 * e.index() }

// Value is the word.
func (e *Entry) Value() uint64 { return le.Uint64(e[5:]) }

func (e *Entry) index() uint64 { return le.Uint64(e[:]) << 24 >> 24 }

func (e *Entry) set(offset, value uint64) {
	le.PutUint64(e[:], offset/8)
	le.PutUint64(e[5:], value)
}

// Entries returns the body of a Scatter.
func (r *Record) Entries() []Entry { return entries(r.Body) }

func entries(b []byte) []Entry {
	return unsafe.Slice((*Entry)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/entrySize)
}

// farthestEnd is where the farthest word ends.
func farthestEnd(all []Entry) uint64 {
	var even, odd uint64
	for ; len(all) >= 4; all = all[4:] {
		even = max(even, max(all[0].index(), all[2].index()))
		odd = max(odd, max(all[1].index(), all[3].index()))
	}
	for i := range all {
		odd = max(odd, all[i].index())
	}
	return 8*max(even, odd) + 8
}

// HostValues is Values for a host heap, where words that lie apart travel as the entries of a Scatter.
// It may stop early. This is the proxy's inner loop.
func (p *Packer) HostValues(pairs [][2]uint64, ignore, key, size, last uint64) (taken int) {
	switch first := pairs[0][0]&^ignore - key; {
	case size != 8 || first > last || first%8 != 0:
		return p.Values(pairs, ignore, key, size, last)
	case len(pairs) > 1 && pairs[1][0]&^ignore-key == first+8:
		return p.Values(pairs[:min(len(pairs), longestRun)], ignore, key, size, last)
	case !p.scatters(first):
		return p.Values(pairs[:1], ignore, key, size, last)
	}
	room := entries(p.buf[p.n:])
	room = room[:min(len(room), len(pairs))]
	for pairs = pairs[:len(room)]; taken < len(room); taken++ {
		offset := pairs[taken][0]&^ignore - key
		if offset > last || offset%8 != 0 {
			break
		}
		room[taken].set(offset, pairs[taken][1])
	}
	p.lengthen(taken * entrySize)
	return taken
}

// HostData is Data for a host heap, where a word may travel likewise.
func (p *Packer) HostData(offset uint64, data []byte) {
	if len(data) != 8 || offset%8 != 0 || !p.scatters(offset) {
		p.Data(offset, data)
		return
	}
	(*Entry)(p.buf[p.n:]).set(offset, le.Uint64(data))
	p.lengthen(entrySize)
}

// ContinueHostWords appends a word for a host heap if it fits in the last record, as HostData would put it there:
// next in a run of Data, or as an entry of a Scatter. It reports whether it did.
func (p *Packer) ContinueHostWords(offset, value uint64) bool {
	if p.n == 0 || len(p.buf)-p.n < 24 || offset%8 != 0 {
		return false
	}
	head, end := (*[8]byte)(p.buf[p.run:]), p.buf[p.n:]
	size := uint64(8)
	switch kind, _, _ := splitHead(le.Uint64(head[:])); {
	case offset+1 == p.next:
		le.PutUint64(end, value)
		p.next += 8
	case kind == Scatter && offset != (*Entry)(p.buf[p.n-entrySize:]).Offset()+8:
		(*Entry)(end).set(offset, value)
		size = entrySize
	default:
		return false
	}
	le.PutUint64(head[:], le.Uint64(head[:])+size<<lengthShift)
	p.n += int(size)
	return true
}

// scatters reports whether a word at that offset should be an entry, and if so, leaves the records
// ending in a Scatter that has room for it. Runs are shorter as Data, so the word must follow one that
// stands alone, and not continue it.
func (p *Packer) scatters(offset uint64) bool {
	if p.n == 0 || p.Room() < entrySize {
		return false
	}
	kind, previous, length := splitHead(le.Uint64(p.buf[p.run:]))
	if kind == Scatter {
		return offset != (*Entry)(p.buf[p.n-entrySize:]).Offset()+8
	}
	if kind != Data || length != 8 || offset == previous+8 {
		return false
	}
	p.Record(Scatter, 0)
	return true
}
