package apply

const (
	// A stage ends once it has this many words or ranges, which keeps their look-up quick.
	maxStageWords, maxStageRanges = 2048, 256
	log2WordSlots                 = 13
)

// user says what a stage does to half of an aligned word of 8 bytes.
type user int32

const (
	unused user = iota
	byRead
	byStore
	byOther          // a range, or the stage is full
	firstEntry       // and up: an atomic, by its index among the burst's words
	firstSignal = -1 // and down: a signal, by its index among the stage's
)

func byEntry(index int) user { return firstEntry + user(index) }

func (u user) entry() (index int, ok bool) { return int(u - firstEntry), u >= firstEntry }

// wordSlot is a slot of the table of words. A free one is all zeros.
type wordSlot struct {
	key    uint64 // one more than the word's offset
	halves [2]user
}

// usedRange is bytes that a stage reads or writes.
type usedRange struct {
	interval
	writes bool
}

// footprint is the memory that one stage of a burst uses. Two operations conflict if they may share a byte that either
// writes. Only short puts that come before all else in the stage are not checked against each other: no signal can lie
// between those, and so their order is free.
type footprint struct {
	slots  *[1 << log2WordSlots]wordSlot // open addressing
	taken  []uint16                      // their indexes
	words  interval                      // covers them
	ranges []usedRange
	wide   interval // covers those
	loose  interval // covers the unchecked puts
}

func (f *footprint) init() { f.slots = new([1 << log2WordSlots]wordSlot) }

func (f *footprint) clear() {
	for _, i := range f.taken {
		f.slots[i] = wordSlot{}
	}
	*f = footprint{slots: f.slots, taken: f.taken[:0], ranges: f.ranges[:0]}
}

// isBlank reports whether the stage has only unchecked puts.
func (f *footprint) isBlank() bool { return len(f.taken)+len(f.ranges) == 0 }

func (f *footprint) isFull() bool {
	return len(f.taken) >= maxStageWords || len(f.ranges) >= maxStageRanges
}

// addLoosePuts enters puts among those bytes, in a blank stage.
func (f *footprint) addLoosePuts(offset, n uint64) { f.loose = f.loose.with(offset, n) }

// slot finds or takes the slot of the word that holds an offset.
func (f *footprint) slot(offset uint64) *wordSlot {
	key := offset&^7 + 1
	i := key * 0x9e3779b97f4a7c15 >> (64 - log2WordSlots)
	for ; f.slots[i].key != 0; i = (i + 1) % uint64(len(f.slots)) {
		if f.slots[i].key == key {
			return &f.slots[i]
		}
	}
	f.slots[i].key = key
	f.taken, f.words = append(f.taken, uint16(i)), f.words.with(key-1, 8)
	return &f.slots[i]
}

// useWord enters bytes within an aligned word, and returns unused. If they conflict, it returns with whom instead.
func (f *footprint) useWord(offset, n uint64, who user) user {
	if f.isFull() || f.loose.meets(offset, n) || f.wide.meets(offset, n) && f.meetsRanges(offset, n, who != byRead) {
		return byOther
	}
	s := f.slot(offset)
	first, last := &s.halves[offset/4%2], &s.halves[(offset+n-1)/4%2]
	earlier := *first
	if earlier == unused || earlier == byRead && *last != unused {
		earlier = *last
	}
	if earlier != unused && (earlier != byRead || who != byRead) {
		return earlier
	}
	*first, *last = who, who
	return unused
}

// signalWord enters a signal, which conflicts with nothing before it. It returns the index of the stage's signal to
// that word, which is next if this is the first.
func (f *footprint) signalWord(offset uint64, next int) int {
	s := f.slot(offset)
	if s.halves[0] > firstSignal {
		s.halves[0] = firstSignal - user(next)
		s.halves[1] = s.halves[0]
	}
	return int(firstSignal - s.halves[0])
}

// useRange enters any bytes, and returns false instead if they conflict.
func (f *footprint) useRange(offset, n uint64, writes bool) bool {
	if f.isFull() || f.loose.meets(offset, n) || f.wide.meets(offset, n) && f.meetsRanges(offset, n, writes) ||
		f.words.meets(offset, n) && f.meetsWords(offset, n, writes) {
		return false
	}
	f.ranges, f.wide = append(f.ranges, usedRange{interval{offset, offset + n}, writes}), f.wide.with(offset, n)
	return true
}

func (f *footprint) meetsRanges(offset, n uint64, writes bool) bool {
	for _, r := range f.ranges {
		if r.meets(offset, n) && (writes || r.writes) {
			return true
		}
	}
	return false
}

func (f *footprint) meetsWords(offset, n uint64, writes bool) bool {
	isWrite := func(u user) bool { return u != unused && u != byRead }
	for _, i := range f.taken {
		s := &f.slots[i]
		if (interval{s.key - 1, s.key + 7}).meets(offset, n) && (writes || isWrite(s.halves[0]) || isWrite(s.halves[1])) {
			return true
		}
	}
	return false
}
