package stream

import (
	"math/bits"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/trigger"
)

// This file lays out the memory through which messages pass.

// mailbox is the cache line that one other PE writes on this PE. These are the offsets of its words.
const (
	offerAt          = 0  // an offer
	responseAt       = 8  // a response
	responseLengthAt = 16 // the receive's length, if it differs from the send's
	abandonedAt      = 24 // set once the other PE has given up an eager send
	inlineAt         = 32 // the bytes of a short eager send, or the length and the heap address of a rendezvous

	mailboxSize = 64
	maxInline   = mailboxSize - inlineAt
)

// The streams' part of the host heap's reserve.
const (
	mailboxesAt = 0
	// withdrawnAt has a word for each other PE, which that PE reads. This PE sets it once it has given up a send
	// by rendezvous, and may have reused the source or the staging buffer.
	withdrawnAt  = mailboxesAt + mailboxSize*config.MaxPEs
	failedCallAt = withdrawnAt + 8*config.MaxPEs
	boardAt      = failedCallAt + 128
	stagesAt     = 1 << 20

	_ = uint64(stagesAt-boardAt) - trigger.Size
	_ = uint64(memref.StreamReserve - stagesAt - 2*FragmentSize*StagingBuffers)
)

// eagerBuffersAt is where the host heap's reserve has an eager buffer for each sender.
const eagerBuffersAt = memref.StreamReserve + memref.TeamReserve

const (
	// StagingBuffers is how many sends of a PE can be staging their sources at once.
	StagingBuffers = 4
	// FragmentSize is how much such a send copies at a time. A staging buffer holds two fragments.
	FragmentSize = 256 << 10
)

// EagerLimit is the size of an eager buffer in a job of that many PEs, and so of the longest eager send.
func EagerLimit(pes int) int { return min(FragmentSize, memref.MessageReserve>>bits.Len(uint(pes-1))) }

// offer is the word by which a sender announces a message or a fragment. From bit 0 up it holds an eager send's
// length (20 bits), how many of its bytes have been copied so far (20), the eager flag, and from bit 48 the low
// end of the offer's number.
type offer uint64

const (
	lengthBits = 20
	eagerFlag  = 1 << (2 * lengthBits)

	_ = uint(1<<lengthBits - 1 - FragmentSize)
)

func rendezvousOffer(number uint64) offer { return offer(number << 48) }

func eagerOffer(number uint64, length, filled int) offer {
	return rendezvousOffer(number) | eagerFlag | offer(filled<<lengthBits|length)
}

func (o offer) eager() bool { return o&eagerFlag != 0 }
func (o offer) length() int { return int(o % (1 << lengthBits)) }
func (o offer) filled() int { return int(o >> lengthBits % (1 << lengthBits)) }

// reaches reports whether the offer has that number or a later one. A sender is at most two offers ahead.
func (o offer) reaches(number uint64) bool { return int16(uint16(o>>48)-uint16(number)) >= 0 }

// response is the word by which a receiver answers an offer. It holds the offer's number, above a bit that says
// that the lengths differ.
type response uint64

func responseTo(number uint64, mismatch bool) response {
	if mismatch {
		return response(number<<1 | 1)
	}
	return response(number << 1)
}

func (r response) mismatch() bool             { return r&1 != 0 }
func (r response) reaches(number uint64) bool { return uint64(r>>1) >= number }
