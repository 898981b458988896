package apply

import "github.com/warprail/warprail/internal/proxy/wire"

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

func (f *footprint) init() {
	f.slots, f.taken = new([1 << log2WordSlots]wordSlot), make([]uint16, 0, maxStageWords)
}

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

func keyOf(offset uint64) uint64 { return offset&^7 + 1 }

// find returns the index of the slot with that key, or else of the free one where it belongs.
func (f *footprint) find(key uint64) uint16 {
	const count = 1 << log2WordSlots
	i := key * 0x9e3779b97f4a7c15 >> (64 - log2WordSlots)
	for f.slots[i%count].key != 0 && f.slots[i%count].key != key {
		i++
	}
	return uint16(i % count)
}

// slot finds or takes the slot of the word that holds an offset.
func (f *footprint) slot(offset uint64) *wordSlot {
	i := f.find(keyOf(offset))
	if f.slots[i].key == 0 {
		f.slots[i].key = keyOf(offset)
		f.taken, f.words = append(f.taken, i), f.words.with(offset&^7, 8)
	}
	return &f.slots[i]
}

// useFreshWords enters the updates from start on, as first and the users after it, while the stage uses nothing near
// their words. It returns their number.
func (f *footprint) useFreshWords(u *wire.Updates, start int, first user) (n int) {
	size, others := u.Kind.Size(), f.loose
	if f.wide.end != 0 {
		others = others.with(f.wide.start, f.wide.end-f.wide.start)
	}
	taken, lowest, highest := f.taken[len(f.taken):maxStageWords], ^uint64(0), uint64(0)
	for ; n < min(u.Len-start, len(taken)); n++ {
		offset := u.Offset(start + n)
		i := f.find(keyOf(offset))
		s := &f.slots[i]
		if s.key != 0 || others.meets(offset, size) {
			break
		}
		s.key, taken[n] = keyOf(offset), i
		s.halves[offset/4%2], s.halves[(offset+size-1)/4%2] = first+user(n), first+user(n)
		lowest, highest = min(lowest, offset), max(highest, offset)
	}
	if n > 0 {
		f.taken, f.words = f.taken[:len(f.taken)+n], f.words.with(lowest&^7, highest&^7+8-lowest&^7)
	}
	return n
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
