package stream

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
)

// Each direction between two PEs has one message under way. The sender makes an offer, and the receiver responds
// once it has the bytes, or has found that the lengths differ. A short message travels with its offer (eager.go),
// and the receiver reads any other from the sender (rendezvous.go).

// link is this PE's end of one direction. It belongs to one goroutine at a time.
type link struct {
	direction
	*pair
	pe     *core.PE
	inbox  *[mailboxSize]byte // the peer's mailbox here, which stays mapped until all messages have ended
	outbox uint64             // the heap address of this PE's mailbox on the peer
	offers uint64             // made or taken so far
	broken error              // a message was given up half way, so the two ends are out of step

	// The message under way.
	scope scope
	local *memref.Ref
	stage messageStage
	taken int // the bytes that an eager receive has copied
}

// direction is one of the two between this PE and another.
type direction struct {
	rank  int
	sends bool
}

// pair is what the two directions between this PE and another share.
type pair struct {
	mapped      bool
	eagerLimit  int
	stagesTaken *atomic.Uint32 // a bit for each staging buffer of the PE
	replies     replyPattern
}

// messageStage is how far the message under way has come.
type messageStage uint8

const (
	unmatched    messageStage = iota // no offer has been made, or none taken
	inEager                          // an eager offer has
	inRendezvous                     // another offer has
)

// outcome says why link.advance has returned.
type outcome uint8

const (
	ended       outcome = iota
	awaitsPeer          // until link.ready
	needsWorker         // the next step may block, and the caller has not allowed that
)

func newLink(pe *core.PE, d direction, shared *pair) link {
	mailboxes := pe.Heaps().Reserve(memref.Host, mailboxesAt, uint64(mailboxSize*pe.Size()))
	return link{
		direction: d, pair: shared, pe: pe,
		inbox: (*[mailboxSize]byte)(mailboxes.Bytes()[mailboxSize*d.rank:]), outbox: mailboxes.HeapAddress(mailboxSize * pe.Rank()),
	}
}

// describe words a message of that many bytes.
func (d direction) describe(length int) string {
	if d.sends {
		return fmt.Sprintf("send of %d bytes to PE %d", length, d.rank)
	}
	return fmt.Sprintf("receive of %d bytes from PE %d", length, d.rank)
}

func (l *link) String() string { return l.describe(l.local.Len()) }

// load reads the word at that offset of the peer's mailbox.
func (l *link) load(at int) uint64 { return atomic.LoadUint64((*uint64)(unsafe.Pointer(&l.inbox[at]))) }

func (l *link) lastOffer() offer       { return offer(l.load(offerAt)) }
func (l *link) lastResponse() response { return response(l.load(responseAt)) }

// reserveAddress is the heap address of an offset in the host heap's reserve.
func (l *link) reserveAddress(offset int) uint64 {
	return l.pe.Heaps().Layout[memref.Host].Reserve + uint64(offset)
}

// begin makes a message the one under way.
func (l *link) begin(s scope, local *memref.Ref) {
	l.scope, l.local, l.stage, l.taken = s, local, unmatched, 0
}

// advance takes the message as far as it can go without news from the peer. Unless mayBlock is set, it does
// nothing that waits for a GPU or for a transfer over the network. The error is that of a message which has ended.
func (l *link) advance(mayBlock bool) (outcome, error) {
	if l.stage == unmatched {
		if l.broken != nil {
			return ended, fmt.Errorf("an earlier one was interrupted: %w", l.broken)
		}
		if err := l.pe.Engine().Errors.Err(); err != nil {
			return ended, err
		}
	}
	var result outcome
	var theirs uint64
	var err error
	if l.sends {
		result, theirs, err = l.send(mayBlock)
	} else {
		result, theirs, err = l.receive(mayBlock)
	}
	switch {
	case err != nil:
		l.abandon(err)
		return ended, err
	case result == ended && theirs != uint64(l.local.Len()):
		return ended, &errs.PeerError{Rank: l.rank, Err: fmt.Errorf("%w: its end has %d bytes", errs.ErrMismatch, theirs)}
	}
	return result, nil
}

// ready reports whether the peer has done what a message that awaits it needs.
func (l *link) ready() bool {
	if l.sends {
		return l.lastResponse().reaches(l.offers)
	}
	o := l.lastOffer()
	return o.reaches(l.offers+1) && (l.stage == unmatched || o.filled() > l.taken) || l.load(abandonedAt) != 0
}

// run sees the message through to its end.
func (l *link) run() error {
	for {
		result, err := l.advance(true)
		if result == ended {
			return err
		}
		if err := l.await(l.ready); err != nil {
			l.abandon(err)
			return err
		}
	}
}

// await waits for something that the peer writes to its mailbox.
func (l *link) await(arrived func() bool) error {
	defer race.Acquire()
	return l.pe.Engine().Waits.ForPeer(context.Background(), l.rank, arrived, func() string { return fmt.Sprintf("%v: %v", l.scope, l) })
}

// abandon gives the message up. One that has not been matched leaves no trace.
func (l *link) abandon(cause error) {
	if l.stage == unmatched {
		return
	}
	l.broken = cause
	switch {
	case l.sends && l.stage == inEager:
		l.abandonEager()
	case l.sends:
		l.withdraw()
	}
}

// send is advance for a send. theirs is the receive's length, once the message has ended.
func (l *link) send(mayBlock bool) (result outcome, theirs uint64, err error) {
	if l.stage == unmatched {
		eager := l.goesEagerly()
		switch {
		case eager && l.local.OnDevice() && !mayBlock:
			return needsWorker, 0, nil
		case eager:
			err = l.offerEagerly()
		default:
			err = l.offerRendezvous()
		}
		return awaitsPeer, 0, err
	}
	r := l.lastResponse()
	if !r.reaches(l.offers) {
		return awaitsPeer, 0, nil
	}
	race.Acquire()
	switch {
	case r.mismatch():
		return ended, l.load(responseLengthAt), nil
	case l.stage == inEager || l.local.Symmetric():
	case !mayBlock:
		return needsWorker, 0, nil
	default:
		err = l.sendFragments()
	}
	return ended, uint64(l.local.Len()), err
}

// receive is advance for a receive. theirs is the send's length, once the message has ended.
func (l *link) receive(mayBlock bool) (result outcome, theirs uint64, err error) {
	if l.load(abandonedAt) != 0 {
		return ended, 0, l.givenUp()
	}
	o := l.lastOffer()
	if !o.reaches(l.offers + 1) {
		return awaitsPeer, 0, nil
	}
	race.Acquire()
	if o.eager() {
		return l.receiveEagerly(o, mayBlock)
	}
	return l.receiveByRendezvous(mayBlock)
}

func (l *link) givenUp() error {
	return &errs.PeerError{Rank: l.rank, Err: fmt.Errorf("%w: it has given the send up", errs.ErrPeerLost)}
}

// respond responds to the next offer, which is part of a send of that length. held is as for core.RMA.Deliver.
func (l *link) respond(theirs uint64, held bool) error {
	l.offers++
	var mine []byte
	if length := uint64(l.local.Len()); theirs != length {
		mine = memref.BytesOf([]uint64{length})
	}
	return l.pe.RMA().Deliver(l.rank, l.outbox+responseLengthAt, mine, l.outbox+responseAt, uint64(responseTo(l.offers, mine != nil)), held)
}
