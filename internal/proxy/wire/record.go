package wire

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
)

// Kind says what a record does.
type Kind uint8

// A record is a word that holds, from bit 0 up, a heap offset (40 bits), the body's length (20)
// and the kind (4); and then the body, padded to a multiple of 8 bytes.
const (
	// Data is bytes to store at the offset.
	Data Kind = iota + 1
	// Fence orders the stream's earlier records before its later ones. It has no body.
	Fence
	// Set is a signal: an 8-byte value for the word at the offset. It is also a fence.
	Set
	// Add is a signal that adds.
	Add
	// Pull asks the target to read bytes from the sender and store them at the offset. Its body is
	// three words: the sender's region, the offset there, and the length; and then, for a region that
	// the target does not know, its key. It ends its message.
	Pull
	// Vote is one step of a collective call. Its body is the call's number and a ballot, and the box
	// that it goes in stands in the place of the offset.
	Vote
	// Flush asks the target to make the sender's completed RDMA writes visible to its kernels, ahead
	// of the stream's later records. It has no body.
	Flush
	// Get asks for bytes at the offset, in the channel's answers. Its body is their number.
	Get
	// Atomic updates the word at the offset. Its body is three words: the kind, plus WantAnswer if
	// the old value is to go in the channel's answers; the operand; and the comparand.
	Atomic
	// Answer is the next bytes of the answers to one channel, which stands in the place of the offset.
	Answer
	// Lend asks the target to write bytes at the offset of its device heap to the sender's buffers.
	// Its body is two words: the offset there, and the length; and then a key, as for a Pull.
	Lend
	// Lent says that as many more Lends as its offset gives are done, in order. It has no body.
	Lent
	// Parts lengthens the Pull that follows it. Each word of its body is a Part: a further place for the
	// sender's next bytes.
	Parts
	// Scatter is aligned words for a host heap, to be stored in order. Its body is an Entry for each, and it
	// has no offset.
	Scatter
)

// WantAnswer marks an Atomic that fetches.
const WantAnswer = 1 << 8

// MaxAnswers bounds the bytes that one channel's gets and atomics may be owed at a time.
const MaxAnswers = 512 << 10

const (
	// RecordSize is the length of a record without its body.
	RecordSize = 8
	// PullSize is the length of a Pull's body.
	PullSize = 24
	// KeySize is what a key adds to a body.
	KeySize = 80
	// MinBallot is the least length of a Vote's ballot.
	MinBallot = 40
	// MaxBallot is the greatest.
	MaxBallot = 2040
	// VoteBoxes counts the boxes for one PE's votes.
	VoteBoxes = 64
	// MaxParts is the most words in the body of Parts.
	MaxParts = 63

	lengthShift, kindShift = 40, 60
)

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

// Atomic appends an atomic, which must fit in Room.
func (p *Packer) Atomic(offset uint64, op amo.Op, fetch bool) {
	kind := uint64(op.Kind)
	if fetch {
		kind |= WantAnswer
	}
	p.Record(Atomic, offset, kind, op.Operand, op.Comparand)
}

// Answer appends part of a channel's answers, which must fit in Room.
func (p *Packer) Answer(c Channel, data []byte) {
	p.Record(Answer, uint64(c))
	p.lengthen(copy(p.buf[p.n:], data))
}

// Vote appends a vote, which must fit in Room.
func (p *Packer) Vote(box, call uint64, ballot []byte) {
	p.Record(Vote, box, call)
	p.lengthen(copy(p.buf[p.n:], ballot))
}

// Record is one parsed record. Its body lies in the message.
type Record struct {
	Kind   Kind
	Offset uint64
	Body   []byte
}

// Word returns word i of the body.
func (r Record) Word(i int) uint64 { return le.Uint64(r.Body[8*i:]) }

// Part is the word for a place of under 1 MiB.
func Part(offset, length uint64) uint64 { return offset | length<<lengthShift }

// Parts yields the offset and the length of each place in a Parts record.
func (r Record) Parts(yield func(offset, length uint64) bool) {
	for i := 0; i < len(r.Body)/8 && yield(r.Word(i)&(1<<lengthShift-1), r.Word(i)>>lengthShift); i++ {
	}
}

// Op returns an Atomic's operation.
func (r Record) Op() amo.Op {
	return amo.Op{Kind: amo.Kind(r.Word(0) &^ WantAnswer), Operand: r.Word(1), Comparand: r.Word(2)}
}

// Owed is how many bytes the record adds to its channel's answers.
func (r Record) Owed() uint64 {
	switch {
	case r.Kind == Get:
		return r.Word(0)
	case r.Kind == Atomic && r.Word(0)&WantAnswer != 0:
		return r.Op().Kind.Size()
	}
	return 0
}

func splitHead(head uint64) (kind Kind, offset, length uint64) {
	return Kind(head >> kindShift), head & (1<<lengthShift - 1), head >> lengthShift & (1<<20 - 1)
}

// Split is Next for records that have been checked.
func Split(records []byte) (r Record, rest []byte) {
	kind, offset, length := splitHead(le.Uint64(records))
	return Record{kind, offset, records[RecordSize : RecordSize+length]}, records[RecordSize+(length+7)&^7:]
}

// Next parses the first of records, and checks that what it names lies in a heap of that size.
func Next(records []byte, heap uint64) (r Record, rest []byte, err error) {
	if len(records) < RecordSize {
		return r, nil, fmt.Errorf("malformed record: %d bytes long", len(records))
	}
	_, _, length := splitHead(le.Uint64(records))
	if end := RecordSize + (length+7)&^7; end > uint64(len(records)) {
		return r, nil, fmt.Errorf("malformed record: %d bytes long with %d left", end, len(records))
	}
	r, rest = Split(records)
	span, valid := length, true
	switch r.Kind {
	case Data:
	case Scatter:
		valid = length != 0 && length%entrySize == 0 && r.Offset == 0
		span = extent(r.Entries())
	case Fence, Flush:
		valid = length == 0
	case Set, Add:
		valid = length == 8 && r.Offset%8 == 0
	case Pull:
		if valid = (length == PullSize || length == PullSize+KeySize) && len(rest) == 0; valid {
			span = r.Word(2)
		}
	case Parts:
		valid = length%8 == 0 && length/8-1 < MaxParts && len(rest) >= RecordSize && Kind(le.Uint64(rest)>>kindShift) == Pull
		r.Offset, span = 0, 0
		for offset, n := range r.Parts { // the one that ends last stands for all
			if valid = valid && n != 0; offset+n > r.Offset+span {
				r.Offset, span = offset, n
			}
		}
	case Vote:
		if length >= 8+MinBallot && length <= 8+MaxBallot && r.Offset < VoteBoxes { // it names no memory
			return r, rest, nil
		}
		valid = false
	case Get:
		if valid = length == 8 && r.Word(0)-1 < MaxAnswers; valid {
			span = r.Word(0)
		}
	case Atomic:
		if valid = length == 24 && r.Op().Kind.Valid(); valid {
			span = r.Op().Kind.Size()
			valid = r.Offset%span == 0
		}
	case Lend:
		if valid = (length == 16 || length == 16+KeySize) && r.Word(1) != 0; valid {
			span = r.Word(1)
		}
	case Answer, Lent: // they name no memory
		if r.Kind == Lent && length == 0 || r.Kind == Answer && (r.Offset == uint64(Host) || r.Offset == uint64(Device)) {
			return r, rest, nil
		}
		valid = false
	default:
		valid = false
	}
	if !valid {
		return r, nil, fmt.Errorf("malformed record: kind %d, offset %d, length %d", r.Kind, r.Offset, length)
	}
	if span > heap || r.Offset > heap-span {
		return r, nil, fmt.Errorf("%w: offset %d, length %d, in a heap of %d bytes", errs.ErrOutOfRange, r.Offset, span, heap)
	}
	return r, rest, nil
}

// Words returns the leading records that are each one aligned word of data within the heap, as
// pairs of the offset ^ WordKey and the value. They are the commonest records for a device heap,
// and need no Next.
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
