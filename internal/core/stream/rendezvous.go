package stream

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
)

// In a rendezvous, the offer comes with the send's length and, if the source is symmetric, its heap address. The
// receiver gets the bytes from there, and responds. Any other source is copied to a staging buffer of the sender's,
// a fragment at a time, and each fragment has an offer and a response too. A staging buffer is taken only once the
// receiver has responded, so unmatched sends tie up nothing.

// Where the mailbox has the length and the address.
const offerLengthAt, offerAddressAt = inlineAt, inlineAt + 8

// notSymmetric is the address in the first offer of a source that must be staged.
const notSymmetric = ^uint64(0)

// maxQuickRead is the longest read from a mapped host heap that counts as not blocking.
const maxQuickRead = 1 << 20

// offerAddress makes the next offer. Without words, the length and the address stay as they were.
func (l *link) offerAddress(words ...uint64) error {
	l.offers++
	return l.pe.RMA().Deliver(l.rank, l.outbox+offerLengthAt, memref.BytesOf(words), l.outbox+offerAt, uint64(rendezvousOffer(l.offers)), false)
}

func (l *link) offerRendezvous() error {
	address := notSymmetric
	if l.local.Symmetric() {
		address = l.local.HeapAddress(0)
	}
	l.stage = inRendezvous
	return l.offerAddress(uint64(l.local.Len()), address)
}

// withdrawn is the word that a sender keeps for the receiver with that rank.
func (l *link) withdrawn(rank int) memref.Ref {
	bytes := l.pe.Heaps().Reserve(memref.Host, uint64(withdrawnAt+8*rank), 8)
	return bytes.As(8)
}

// withdraw must come ahead of any reuse of what a send that has failed has offered.
func (l *link) withdraw() {
	word := l.withdrawn(l.rank)
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&word.Bytes()[0])), 1)
}

// confirm checks that the sender has not withdrawn, and so has kept all that was read until now.
func (l *link) confirm() error {
	var flag [8]byte
	word := l.withdrawn(l.pe.Rank())
	err := l.pe.RMA().GetElement(context.Background(), flag[:], l.rank, &word, 0)
	if err == nil && flag != [8]byte{} {
		err = l.givenUp()
	}
	return err
}

// sendFragments sends a source that is not symmetric, once the receiver has responded to the first offer.
func (l *link) sendFragments() error {
	number, err := l.takeStage()
	if err != nil {
		return err
	}
	defer l.stagesTaken.And(^(1 << number))
	err = l.sendThrough(l.pe.Heaps().Reserve(memref.Host, stagesAt+2*FragmentSize*number, 2*FragmentSize))
	if err != nil {
		l.withdraw()
	}
	return err
}

func (l *link) sendThrough(stage memref.Ref) error {
	header := []uint64{uint64(l.local.Len()), stage.HeapAddress(0)}
	lastButOneTaken := func() bool { return l.lastResponse().reaches(l.offers - 1) }
	for at := 0; at < l.local.Len(); at, header = at+FragmentSize, nil {
		if err := l.await(lastButOneTaken); err != nil {
			return err
		}
		from := l.local.Part(at, FragmentSize)
		to := stage.Part(at%(2*FragmentSize), from.Len())
		if err := l.pe.Heaps().CopyOut(context.Background(), to.Bytes(), &from, 0); err != nil {
			return err
		}
		if err := l.offerAddress(header...); err != nil {
			return err
		}
	}
	return l.await(l.ready)
}

// takeStage waits for a staging buffer, and returns its number.
func (l *link) takeStage() (stage uint64, err error) {
	err = l.pe.Engine().Waits.ForPeer(context.Background(), l.rank, func() bool {
		for stage = 0; stage < StagingBuffers; stage++ {
			if bit := uint32(1) << stage; l.stagesTaken.Or(bit)&bit == 0 {
				return true
			}
		}
		return false
	}, func() string { return fmt.Sprintf("%v: %v, behind other long sends", l.scope, l) })
	return stage, err
}

// receiveByRendezvous is receive for an offer that is not eager.
func (l *link) receiveByRendezvous(mayBlock bool) (result outcome, theirs uint64, err error) {
	theirs, address := l.load(offerLengthAt), l.load(offerAddressAt)
	matches := theirs == uint64(l.local.Len())
	memory, _ := memref.SplitAddress(address)
	quick := l.mapped && address != notSymmetric && memory == memref.Host && !l.local.OnDevice() && theirs <= maxQuickRead
	if matches && !quick && !mayBlock {
		return needsWorker, 0, nil
	}
	l.stage = inRendezvous
	switch {
	case !matches:
		err = l.respond(theirs, false)
	case address == notSymmetric:
		err = l.receiveFragments()
	default:
		err = l.take(l.local.Part(0, l.local.Len()), address, true)
	}
	return ended, theirs, err
}

func (l *link) receiveFragments() error {
	length := l.local.Len()
	if err := l.respond(uint64(length), false); err != nil {
		return err
	}
	if err := l.confirm(); err != nil { // or no fragment would ever come
		return err
	}
	offered := func() bool { return l.lastOffer().reaches(l.offers + 1) }
	for at := 0; at < length; at += FragmentSize {
		if err := l.await(offered); err != nil {
			return err
		}
		address := l.load(offerAddressAt) + uint64(at%(2*FragmentSize))
		if err := l.take(l.local.Part(at, FragmentSize), address, at+FragmentSize >= length); err != nil {
			return err
		}
	}
	return nil
}

// take fills the bytes of dst from a heap address of the peer, and responds. last says that they end the message.
func (l *link) take(dst memref.Ref, address uint64, last bool) error {
	src, err := l.pe.Heaps().AtOrInReserve(address, dst.Len())
	if err == nil {
		err = l.pe.RMA().Get(context.Background(), &dst, l.rank, &src, 0, true)
	}
	if err == nil && last {
		err = l.confirm()
	}
	if err != nil {
		return err
	}
	return l.respond(uint64(l.local.Len()), false)
}
