package wire

import "unsafe"

// Packer appends records to a buffer of under 1 MiB, and merges data that continues the record
// before it. The zero Packer has no room.
type Packer struct {
	buf  []byte
	n    int    // bytes used, without the last record's padding
	run  int    // where the last record starts
	next uint64 // one more than the offset that would continue it; zero if none can
}

// Reset starts packing into buf, whose length is a multiple of 8.
func (p *Packer) Reset(buf []byte) { *p = Packer{buf: buf} }

// Len is the length of the records so far.
func (p *Packer) Len() int { return (p.n + 7) &^ 7 }

// Room is the longest body that still fits. It is negative when no record does.
func (p *Packer) Room() int { return len(p.buf) - p.Len() - RecordSize }

// Value appends the low size bytes of value as data, if there is room.
func (p *Packer) Value(offset, value, size uint64) bool {
	return p.Values([][2]uint64{{offset, value}}, 0, 0, size, offset) == 1
}

// Values is Value for a run of pairs, and returns how many it took. A pair's first word, without the
// ignored bits and less the key, is its offset; the run ends at one beyond last.
func (p *Packer) Values(pairs [][2]uint64, ignore, key, size, last uint64) int {
	// A value takes at most 16 bytes, after at most 8 of padding for what is already there.
	pairs = pairs[:min(len(pairs), max(len(p.buf)-p.n-8, 0)/16)]
	buf := unsafe.Pointer(unsafe.SliceData(p.buf))
	word := func(at int) []byte { return (*[8]byte)(unsafe.Add(buf, at))[:] }
	n, run, next, head := p.n, p.run, p.next, size<<lengthShift|uint64(Data)<<kindShift
	taken := 0
	for ; taken < len(pairs); taken++ {
		offset := pairs[taken][0]&^ignore - key
		if offset > last {
			break
		}
		if offset+1 == next {
			le.PutUint64(word(run), le.Uint64(word(run))+size<<lengthShift)
		} else {
			run = (n + 7) &^ 7
			le.PutUint64(word(run), offset|head)
			n = run + RecordSize
		}
		le.PutUint64(word(n), pairs[taken][1])
		n, next = n+int(size), offset+size+1
	}
	p.n, p.run, p.next = n, run, next
	return taken
}

// Data appends bytes, which must fit in Room.
func (p *Packer) Data(offset uint64, data []byte) {
	if offset+1 != p.next {
		p.Record(Data, offset)
	}
	p.lengthen(copy(p.buf[p.n:], data))
	p.next = offset + uint64(len(data)) + 1
}

// lengthen adds the next n bytes of the buffer to the last record's body.
func (p *Packer) lengthen(n int) {
	head := p.buf[p.run:]
	le.PutUint64(head, le.Uint64(head)+uint64(n)<<lengthShift)
	p.n += n
}

// Record appends a record whose body is whole words, which must fit in Room.
func (p *Packer) Record(kind Kind, offset uint64, body ...uint64) {
	p.run, p.next = p.Len(), 0
	le.PutUint64(p.buf[p.run:], offset|uint64(8*len(body))<<lengthShift|uint64(kind)<<kindShift)
	p.n = p.run + RecordSize
	for _, word := range body {
		le.PutUint64(p.buf[p.n:], word)
		p.n += 8
	}
}

// Response appends part of a channel's responses, which must fit in Room.
func (p *Packer) Response(c Channel, data []byte) {
	p.Record(Response, uint64(c))
	p.lengthen(copy(p.buf[p.n:], data))
}

// Sync appends a sync message, which must fit in Room.
func (p *Packer) Sync(box, round uint64, message []byte) {
	p.Record(Sync, box, round)
	p.lengthen(copy(p.buf[p.n:], message))
}

// SyncData appends as much of a round's data as fits, and returns the rest. It changes the list of parts.
func (p *Packer) SyncData(box, round uint64, parts [][]byte) (rest [][]byte) {
	p.Record(Sync, box|SyncData, round)
	for ; len(parts) > 0; parts = parts[1:] {
		n := copy(p.buf[p.n:], parts[0])
		p.lengthen(n)
		if n < len(parts[0]) {
			parts[0] = parts[0][n:]
			break
		}
	}
	return parts
}
