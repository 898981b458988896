package stream

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
)

// An eager send copies its bytes to the receiver ahead of its offer: into the mailbox if they fit, and otherwise
// into the eager buffer that the receiver keeps for this sender. Both are free, since the message before has had
// its response. A long one goes in fragments, each of which renews the offer, so that mapped ends copy at once.

const (
	// eagerFragment is the length of those fragments.
	eagerFragment = eagerPut
	// maxPacked is the longest send that a fabric on the CPU carries quicker as fragments, packed into its
	// messages, than as one write.
	maxPacked = 128 << 10
	// maxMappedEager is the length above which a mapped receiver is quicker to read a symmetric source in place.
	maxMappedEager = 1 << 10
)

// abandonTime is how long a sender that gives up waits for the receiver to know of it.
const abandonTime = 250 * time.Millisecond

// goesEagerly reports whether the send under way does.
func (l *link) goesEagerly() bool {
	src := l.local
	switch n := src.Len(); {
	case n == 0:
		return true
	case n > l.eagerLimit:
		return false
	case src.OnDevice():
		return n <= eagerPut && (!l.mapped || !src.Symmetric())
	default:
		return n <= maxMappedEager || !l.mapped || !src.Symmetric()
	}
}

// eagerBuffer is the offset in the reserve of the eager buffer for the PE with that rank.
func (l *link) eagerBuffer(rank int) int { return eagerBuffersAt + l.eagerLimit*rank }

func (l *link) offerEagerly() error {
	data := l.local.Bytes()
	if l.local.OnDevice() && l.local.Len() > 0 {
		buffer := bounceBuffers.Get().(*[eagerPut]byte)
		defer bounceBuffers.Put(buffer)
		data = buffer[:l.local.Len()]
		if err := l.pe.Heaps().CopyOut(context.Background(), data, l.local, 0); err != nil {
			return err
		}
	}
	to, fragment := l.outbox+inlineAt, eagerFragment
	if len(data) > maxInline {
		to = l.reserveAddress(l.eagerBuffer(l.pe.Rank()))
	}
	if !l.mapped {
		l.replies.noteSend()
		if len(data) > maxPacked || len(data) > fragment && !l.pe.Fabric().OnCPU() {
			fragment = len(data)
		}
	}
	l.stage = inEager
	l.offers++
	for at := 0; ; at += fragment {
		end := min(at+fragment, len(data))
		o, more := eagerOffer(l.offers, len(data), end), end < len(data)
		err := l.pe.RMA().Deliver(l.rank, to+uint64(at), data[at:end], l.outbox+offerAt, uint64(o), more)
		if err != nil || !more {
			return err
		}
	}
}

// receiveEagerly is receive for an eager offer.
func (l *link) receiveEagerly(o offer, mayBlock bool) (result outcome, theirs uint64, err error) {
	length, filled := o.length(), o.filled()
	matches := length == l.local.Len()
	if matches && l.local.OnDevice() && !mayBlock {
		return needsWorker, 0, nil
	}
	l.stage = inEager
	arrived := l.inbox[inlineAt:]
	if length > maxInline {
		arrived = l.pe.Heaps().Host.Bytes[l.reserveAddress(l.eagerBuffer(l.rank)):]
	}
	switch {
	case !matches || length == 0:
	case !l.local.OnDevice():
		copy(l.local.Bytes()[l.taken:], arrived[l.taken:filled])
	case filled == length: // a copy to a GPU costs too much to make one for each fragment
		err = l.pe.Heaps().CopyIn(context.Background(), l.local, 0, arrived[:length])
	}
	l.taken = filled
	if err != nil || filled < length {
		return awaitsPeer, 0, err
	}
	if l.mapped {
		return ended, uint64(length), l.respond(uint64(length), false)
	}
	err = l.respond(uint64(length), l.replies.expectsReply())
	l.replies.noteResponse()
	return ended, uint64(length), err
}

// abandonEager tells the receiver that the send has been given up. If that fails, a receive may still take the
// message, whose copy is intact.
func (l *link) abandonEager() {
	ctx, cancel := context.WithTimeout(context.Background(), abandonTime)
	defer cancel()
	flag := l.pe.Heaps().Reserve(memref.Host, l.outbox+abandonedAt-l.reserveAddress(0), 8)
	flag = flag.As(8)
	_, _ = l.pe.RMA().Atomic(ctx, l.rank, &flag, 0, amo.Op{Kind: amo.Swap, Operand: 1}, true)
}

// replyPattern foresees whether a receive from a network peer will at once be followed by a send to it. The
// response is then held, and shares the fabric's message with that send. A wrong guess leaves the response to the
// proxy goroutine, which may take a millisecond, so each must be paid for by many right ones.
type replyPattern struct {
	responded atomic.Int64 // the idle.Now of the last response
	replied   atomic.Bool  // a send has followed it promptly
	credit    int          // of the receiving link
}

const (
	promptReply = 20 * time.Microsecond
	guessCost   = 64 // in prompt replies
)

func (p *replyPattern) noteSend() {
	if idle.Now()-time.Duration(p.responded.Load()) < promptReply {
		p.replied.Store(true)
	}
}

func (p *replyPattern) noteResponse() { p.responded.Store(int64(idle.Now())) }

// expectsReply makes the guess for the response that is about to go.
func (p *replyPattern) expectsReply() bool {
	if p.replied.Swap(false) {
		p.credit = min(p.credit+1, 2*guessCost)
	} else {
		p.credit = max(p.credit-guessCost, 0)
	}
	return p.credit >= guessCost
}
