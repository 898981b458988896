package wire

import (
	"fmt"
	"math/bits"
	"unsafe"
)

// Records is the body of a message, and the one iterator over it. Only Check may be given records that
// have not passed Check.
type Records []byte

// Next moves the first record into r. Returning it would cost a copy for each.
func (rs *Records) Next(r *Record) {
	b := *rs
	kind, offset, length := splitHead(le.Uint64(b))
	*rs = b[RecordSize+(length+7)&^7:]
	r.Kind, r.Offset, r.Body = kind, offset, b[RecordSize:RecordSize+length]
}

// startsWith reports whether there is a first record, and it is of that kind.
func (rs Records) startsWith(kind Kind) bool {
	return len(rs) >= RecordSize && Kind(le.Uint64(rs)>>kindShift) == kind
}

// All yields each record.
func (rs Records) All(yield func(Record) bool) {
	var r Record
	for len(rs) > 0 {
		rs.Next(&r)
		if !yield(r) {
			return
		}
	}
}

// Summary is what Check has learnt of a message.
type Summary struct {
	Kinds        Kinds
	ResponseSize uint64 // what its gets and atomics fetch
}

// Check verifies that every record is well formed, belongs on that channel, and names only memory
// within those bounds.
func (rs Records) Check(c Channel, heap Bounds) (s Summary, err error) {
	for len(rs) > 0 {
		if n := rs.soundData(heap); n > 0 {
			rs = rs[n:]
			s.Kinds |= 1 << Data
			continue
		}
		if n := rs.soundAccesses(heap.Extent, &s); n > 0 {
			rs = rs[n:]
			continue
		}
		var r Record
		if err := rs.checkNext(&r, heap); err != nil {
			return s, err
		}
		s.Kinds |= 1 << r.Kind
		s.ResponseSize += r.ResponseSize()
	}
	if foreign := s.Kinds &^ channelKinds[c]; foreign != 0 {
		return s, fmt.Errorf("malformed message: a record of kind %d on channel %d", bits.TrailingZeros16(uint16(foreign)), c)
	}
	return s, nil
}

// soundData is the quick check for the commonest records. It returns the length of some leading Data records
// that are whole and lie in the heap, or zero if the first record is not one.
func (rs Records) soundData(heap Bounds) int {
	if len(rs) < RecordSize {
		return 0
	}
	kind, offset, length := splitHead(le.Uint64(rs))
	size := RecordSize + int(length+7)&^7
	if kind != Data || size > len(rs) || !heap.Holds(offset, length) {
		return 0
	}
	if length == 8 {
		return size + WordSize*len(Words(rs[size:], heap.Extent))
	}
	return size
}

// checkNext is Next for a record that may be malformed, or lie outside the heap.
func (rs *Records) checkNext(r *Record, heap Bounds) error {
	if len(*rs) < RecordSize {
		return fmt.Errorf("malformed record: %d bytes long", len(*rs))
	}
	_, _, length := splitHead(le.Uint64(*rs))
	if end := RecordSize + (length+7)&^7; end > uint64(len(*rs)) {
		return fmt.Errorf("malformed record: %d bytes long with %d left", end, len(*rs))
	}
	rs.Next(r)
	if !r.wellFormed(*rs) {
		return fmt.Errorf("malformed record: kind %d, offset %d, length %d", r.Kind, r.Offset, length)
	}
	return heap.checkRecord(r)
}

// wellFormed reports whether the record has the shape of its kind. rest is what follows it.
func (r *Record) wellFormed(rest Records) bool {
	switch length := len(r.Body); r.Kind {
	case Data:
		return true
	case Scatter:
		return length != 0 && length%entrySize == 0 && r.Offset == 0
	case Fence, Flush, RendezvousDone:
		return length == 0
	case Set, Add:
		return length == 8 && r.Offset%8 == 0
	case Get:
		return length == 8 && r.Word(0)-1 < MaxResponse
	case Atomic:
		if length <= 8 {
			return isSoundAdd(r.Offset, uint64(length))
		}
		return isSoundAtomic(r.Offset, uint64(length), r.atomicKind())
	case RendezvousPut:
		return (length == RendezvousPutSize || length == RendezvousPutSize+KeySize) && len(rest) == 0
	case RendezvousGet:
		return (length == 16 || length == 16+KeySize) && r.Word(1) != 0
	case Parts:
		for _, n := range r.Parts {
			if n == 0 {
				return false
			}
		}
		precedes := rest.startsWith(RendezvousPut) || rest.startsWith(RendezvousGet)
		return length%8 == 0 && length != 0 && length/8 <= MaxParts && precedes
	case Sync:
		length -= SyncRoundSize
		return length >= 0 && r.Offset&^SyncData < SyncBoxes && (r.Offset&SyncData != 0 || length >= MinSync && length <= MaxSync)
	case Response:
		return r.Offset == uint64(Host) || r.Offset == uint64(Device)
	}
	return false
}

// Spans yields the offset and the length of each run of the heap that the record reads or writes. A
// Scatter has one, which covers all its words.
func (r *Record) Spans(yield func(offset, length uint64) bool) {
	switch r.Kind {
	case Data, Set, Add:
		yield(r.Offset, uint64(len(r.Body)))
	case Scatter:
		yield(0, farthestEnd(r.Entries()))
	case Get:
		yield(r.Offset, r.Word(0))
	case Atomic:
		yield(r.Offset, r.atomicKind().Size())
	case RendezvousPut:
		yield(r.Offset, r.Word(2))
	case RendezvousGet:
		yield(r.Offset, r.Word(1))
	case Parts:
		r.Parts(yield)
	default: // it names no memory
	}
}

// Words returns the leading records that are each one aligned word of data before the offset heap, as
// pairs of the offset ^ WordKey and the value. They are the commonest records for a device heap,
// and need no further check.
func Words(records []byte, heap uint64) [][2]uint64 {
	pairs := Pairs(records)
	i := 0
	for ; i+4 <= len(pairs); i += 4 {
		line := (*[4][2]uint64)(pairs[i:])
		a, b, c, d := line[0][0]^WordKey, line[1][0]^WordKey, line[2][0]^WordKey, line[3][0]^WordKey
		if (a|b|c|d)%8 != 0 || max(a, b, c, d) >= heap&^7 {
			break
		}
	}
	for ; i < len(pairs); i++ {
		if offset := pairs[i][0] ^ WordKey; offset%8 != 0 || offset >= heap&^7 {
			return pairs[:i]
		}
	}
	return pairs
}

// Pairs returns records as pairs of words, unchecked.
func Pairs(records []byte) [][2]uint64 {
	if len(records) < 16 {
		return nil
	}
	return unsafe.Slice((*[2]uint64)(unsafe.Pointer(&records[0])), len(records)/16)
}

// WordKey is the first word of one of Words, without its offset.
const WordKey = 8<<lengthShift | uint64(Data)<<kindShift

// WordSize is the length of one of Words.
const WordSize = RecordSize + 8
