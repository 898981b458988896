package wire

// A message need not wait at its origin for the work that it must follow. It leaves right behind that
// work, and starts with Await records, which tell the target what to wait for.

// Sequence is something that a target counts for each origin: the messages that it has applied on the
// channel of that number, or Writes.
type Sequence uint8

const (
	// Writes is the origin's writes with immediate data, as far as they have landed without a gap. It
	// takes the number of the response channel, for which nothing waits.
	Writes = Sequence(Responses)
	// Sequences counts them.
	Sequences = 4
	// AwaitRoom is the most bytes of Await records in a message. None awaits its own channel.
	AwaitRoom = (Sequences - 1) * RecordSize

	// In an Await the place of the offset holds a count, modulo 1<<countBits, and above that the sequence.
	countBits = lengthShift - 2
)

// Counts has a count for each sequence.
type Counts [Sequences]uint64

// PutAwait writes at the start of b the record that waits for a sequence to reach a count.
func PutAwait(b []byte, s Sequence, count uint64) {
	le.PutUint64(b, count&(1<<countBits-1)|uint64(s)<<countBits|uint64(Await)<<kindShift)
}

// PastAwaits returns the records after the leading Awaits, and whether the counts satisfy those. The
// records need not have been checked.
func (rs Records) PastAwaits(counts *Counts) (rest Records, satisfied bool) {
	for ; len(rs) >= RecordSize; rs = rs[RecordSize:] {
		kind, offset, length := splitHead(le.Uint64(rs))
		if kind != Await || length != 0 {
			break
		}
		if lead := counts[offset>>countBits] - offset; lead>>(countBits-1)&1 != 0 {
			return nil, false
		}
	}
	return rs, true
}
