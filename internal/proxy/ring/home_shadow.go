package ring

// The bounds of one read, in slots. The least is a cache line, which costs no more than a word.
const leastRead, mostRead = 4, 1024

// shadow is the host's copy of slots that lie in device memory. Reading them is uncached and waits
// for the bus, so it is done in bulk, at a size that follows the load.
type shadow struct {
	mapping interface {
		Read(dst []byte, offset uint64)
	}
	slots   []Slot // as last taken: of this lap before known, and from there on of the lap before
	known   uint64 // the first ticket that has not been copied
	size    int    // of the next read
	scratch [mostRead]Slot
}

// read returns n slots as they are now. Each word is whole, but a slot's two may differ in age.
func (s *shadow) read(index uint64, n int) []Slot {
	s.mapping.Read(bytesOf(s.scratch[:n]), index*slotSize)
	return s.scratch[:n]
}

// peekShadow is Peek for slots in device memory.
func (r *Ring) peekShadow(limit int) []Slot {
	s := r.shadow
	slots, have := s.slots[r.index(r.tail):], int(s.known-r.tail)
	if have < 0 {
		panic("ring: Advance passed slots that Peek had not returned")
	}
	if have < min(limit, len(slots)) {
		have += s.extend(r.index(s.known), r.lap(s.known))
	}
	return slots[:min(have, limit)]
}

// extend copies written slots from an index on, short of the ring's end, and returns how many.
func (s *shadow) extend(index, lap uint64) (n int) {
	slots := s.slots[index:]
	seen := s.read(index, min(s.size, len(slots)))
	// A slot is stored once a lap, so a value that has changed is this lap's. One that has not may
	// have been read just before the store, and its header just after: those are read again.
	from, to := len(seen), 0
	for ; n < len(seen) && seen[n].Header&(1<<lapBit) == lap; n++ {
		if seen[n].Value == slots[n].Value {
			from, to = min(from, n), n+1
		}
		slots[n] = seen[n]
	}
	if from < to {
		s.mapping.Read(bytesOf(slots[from:to]), (index+uint64(from))*slotSize)
	}
	s.known += uint64(n)

	switch {
	case n == s.size:
		s.size = min(2*n, mostRead)
	case n < len(seen):
		s.size = n/leastRead*leastRead + leastRead
	}
	return n
}

// endOfShadow is End for slots in device memory, which it searches back from end.
func (r *Ring) endOfShadow(end uint64) uint64 {
	for end != r.tail {
		last := r.index(end - 1)
		n := min(end-r.tail, last+1, mostRead)
		seen := r.shadow.read(last+1-n, int(n))
		for ; n > 0; n, end = n-1, end-1 {
			if seen[n-1].Header&(1<<lapBit) == r.lap(end-1) {
				return end
			}
		}
	}
	return end
}
