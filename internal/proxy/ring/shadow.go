package ring

// The bounds of one read, in slots. The least is a cache line, which costs no more than a word.
const leastRead, mostRead = 4, 1024

// shadow is the host's copy of slots that lie in device memory. Reading them is uncached and waits
// for the bus, so it is done in bulk, at a size that follows the load.
type shadow struct {
	mapping interface {
		Read(dst []byte, offset uint64)
	}
	slots   slotArray // the copy: this lap's before the ticket known, and the last lap's from there on
	known   uint64    // the first ticket that has not been copied
	size    int       // of the next read
	scratch [mostRead]Slot
}

// read returns n slots as they are now. No word tears, but a slot's two may differ in age.
func (s *shadow) read(index uint64, n int) slotArray {
	seen := slotArray(s.scratch[:n])
	s.mapping.Read(seen.bytes(), index*slotSize)
	return seen
}

// peek is Ring.Peek for slots in device memory.
func (s *shadow) peek(tail uint64, limit int) []Slot {
	slots, have := s.slots[s.slots.index(tail):], int(s.known-tail)
	if have < 0 {
		panic("ring: Advance passed slots that Peek had not returned")
	}
	if have < min(limit, len(slots)) {
		have += s.extend(s.slots.index(s.known), s.slots.lap(s.known))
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
		s.mapping.Read(slots[from:to].bytes(), (index+uint64(from))*slotSize)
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

// end is Ring.End for slots in device memory, which it searches back from end.
func (s *shadow) end(tail, end uint64) uint64 {
	for end != tail {
		last := s.slots.index(end - 1)
		n := min(end-tail, last+1, mostRead)
		seen := s.read(last+1-n, int(n))
		for ; n > 0; n, end = n-1, end-1 {
			if seen[n-1].Header&(1<<lapBit) == s.slots.lap(end-1) {
				return end
			}
		}
	}
	return end
}
