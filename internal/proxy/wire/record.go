package wire

import "github.com/warprail/warprail/internal/mem/amo"

// Kind says what a record does. It has 4 bits on the wire, and zero is no kind.
type Kind uint8

// A record is a word that holds, from bit 0 up, a heap offset (40 bits), the body's length (20)
// and the kind (4); and then the body, padded to a multiple of 8 bytes.
const (
	// Data is bytes to store at the offset.
	Data Kind = iota + 1
	// Fence orders the channel's earlier records before its later ones. It has no body.
	Fence
	// Set is a signal: an 8-byte value for the word at the offset. It follows the channel's earlier records,
	// except signals to other words.
	Set
	// Add is a signal that adds.
	Add
	// RendezvousPut asks the target to read bytes from the sender and store them at the offset. Its body
	// is three words: the sender's region, the offset there, and the length; and then, for a region that
	// the target does not know, its key. It ends its message.
	RendezvousPut
	// Sync is one step of a team's sync round. Its body is the round's number and a sync message. The
	// number of the mailbox that takes the message stands in the place of the offset. With SyncData in that
	// number, the round's next data stands in the place of the message.
	Sync
	// Flush asks the target to make the sender's completed RDMA writes visible to its kernels, ahead
	// of the channel's later records. It has no body.
	Flush
	// Get asks for bytes at the offset, in the channel's responses. Its body is their number.
	Get
	// Atomic updates the word at the offset. Its body is the kind, plus WantResponse if the old value is
	// to go in the channel's responses; the operand; and for a compare-swap the comparand. An integer add
	// with no response has only its operand, of 4 or 8 bytes.
	Atomic
	// Response is the next bytes that one channel's gets and atomics have fetched. That channel's number
	// stands in the place of the offset.
	Response
	// RendezvousGet asks the target to write bytes at the offset of its device heap to the sender's
	// memory. Its body is two words: the offset there, and the length; and then a key, as for a
	// RendezvousPut.
	RendezvousGet
	// RendezvousDone says that the oldest RendezvousGets are done. Their number stands in the place of
	// the offset, and it has no body.
	RendezvousDone
	// Parts lengthens the RendezvousPut or RendezvousGet that follows it. Each word of its body is a
	// Part: a further run of the target's heap.
	Parts
	// Scatter is aligned words for a host heap, to be stored in order. Its body is an Entry for each, and
	// it has no offset.
	Scatter
	// Await holds back its message until earlier work of the sender has arrived; see await.go. It has no
	// body, and comes before a message's other records.
	Await
)

// Kinds is a set of kinds.
type Kinds uint16

// Has reports whether the set holds k.
func (s Kinds) Has(k Kind) bool { return s>>k&1 != 0 }

const accessKinds = 1<<Data | 1<<Fence | 1<<Set | 1<<Add | 1<<Get | 1<<Atomic

// channelKinds is what each channel may carry.
var channelKinds = [Channels]Kinds{
	Host:      accessKinds | 1<<Scatter | 1<<Sync,
	Deferred:  1<<Fence | 1<<Set | 1<<Add,
	Device:    accessKinds | 1<<RendezvousPut | 1<<Parts | 1<<Flush,
	Responses: 1<<Response | 1<<RendezvousGet | 1<<Parts | 1<<RendezvousDone,
}

// WantResponse marks an Atomic that fetches.
const WantResponse = 1 << 8

// MaxResponse bounds the bytes that one channel's gets and atomics may await at a time.
const MaxResponse = 512 << 10

const (
	// RecordSize is the length of a record without its body.
	RecordSize = 8
	// RendezvousPutSize is the length of a RendezvousPut's body.
	RendezvousPutSize = 24
	// KeySize is what a key adds to a body.
	KeySize = 80
	// MinSync is the least length of a sync message.
	MinSync = 40
	// MaxSync is the greatest.
	MaxSync = 2040
	// SyncBoxes counts the mailboxes for one PE's sync messages.
	SyncBoxes = 512
	// SyncData is the bit above a mailbox's number.
	SyncData = SyncBoxes
	// SyncRoundSize is the length of the round's number.
	SyncRoundSize = 8
	// MaxParts is the most words in the body of Parts.
	MaxParts = 63

	lengthShift, kindShift = 40, 60
)

// Record is one parsed record. Its body lies in the message.
type Record struct {
	Kind   Kind
	Offset uint64
	Body   []byte
}

// Word returns word i of the body.
func (r *Record) Word(i int) uint64 { return le.Uint64(r.Body[8*i:]) }

// Part is the word for a place of under 1 MiB.
func Part(offset, length uint64) uint64 { return offset | length<<lengthShift }

// Parts yields the offset and the length of each place in a Parts record.
func (r *Record) Parts(yield func(offset, length uint64) bool) {
	for i := 0; i < len(r.Body)/8 && yield(r.Word(i)&(1<<lengthShift-1), r.Word(i)>>lengthShift); i++ {
	}
}

// Op returns an Atomic's operation. Only a compare-swap's comparand has a meaning.
func (r *Record) Op() amo.Op {
	switch len(r.Body) {
	case 4:
		return amo.Op{Kind: amo.Add, Operand: uint64(le.Uint32(r.Body))}
	case 8:
		return amo.Op{Kind: amo.Add | amo.Wide, Operand: r.Word(0)}
	}
	return amo.Op{Kind: r.atomicKind(), Operand: r.Word(1), Comparand: le.Uint64(r.Body[len(r.Body)-8:])}
}

func (r *Record) atomicKind() amo.Kind {
	if len(r.Body) <= 8 {
		return addOf(uint64(len(r.Body)))
	}
	return amo.Kind(r.Word(0) &^ WantResponse)
}

// ResponseSize is how many bytes the record adds to its channel's responses.
func (r *Record) ResponseSize() uint64 {
	switch {
	case r.Kind == Get:
		return r.Word(0)
	case r.Kind == Atomic && len(r.Body) > 8 && r.Word(0)&WantResponse != 0:
		return r.atomicKind().Size()
	}
	return 0
}

func splitHead(head uint64) (kind Kind, offset, length uint64) {
	return Kind(head >> kindShift), head & (1<<lengthShift - 1), head >> lengthShift & (1<<20 - 1)
}
