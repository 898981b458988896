package stream

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/errs"
)

// A message moves by a rendezvous get. The sender makes an offer, with its length and, if the source is
// symmetric, its heap address. The receiver gets the bytes from there, and responds with its own length.
// Any other source is copied to a staging buffer of the sender's, a fragment at a time, and each fragment
// has an offer and a response too. A staging buffer is taken only once the receiver has responded, so
// unmatched sends tie up nothing.

// A PE's mailbox for each other PE, as indices of words. That PE writes all but the last.
const (
	offerLength = iota
	offerAddress
	offerCount
	responseLength
	responseCount
	withdrawn // set once this PE has abandoned a send, and may have reused its source or its staging buffer

	mailboxWords = 8
)

// The streams' part of the host heap's reserve.
const (
	mailboxesAt  = 0
	failedCallAt = mailboxesAt + 8*mailboxWords*config.MaxPEs
	boardAt      = failedCallAt + 128
	stagesAt     = 1 << 20

	_ = uint64(stagesAt-boardAt) - trigger.Size
	_ = uint64(memref.StreamReserve - stagesAt - 2*FragmentSize*StagingBuffers)
)

const (
	// StagingBuffers is how many sends of a PE can be copying their sources at once.
	StagingBuffers = 4
	// FragmentSize is how much such a send copies at a time. A staging buffer holds two fragments.
	FragmentSize = 256 << 10
)

// notSymmetric is the address in the first offer of a source that must be staged.
const notSymmetric = ^uint64(0)

// link is this PE's end of one direction.
type link struct {
	direction
	pe          *core.PE
	mailboxes   memref.Ref // of all PEs, as words
	stagesTaken *atomic.Uint32
	offers      uint64 // made or taken so far
	broken      error  // a message was given up half way, so the two ends are out of step
}

func newLink(pe *core.PE, d direction, stagesTaken *atomic.Uint32) link {
	mailboxes := pe.Heaps().Reserve(memref.Host, mailboxesAt, uint64(8*mailboxWords*pe.Size()))
	return link{direction: d, pe: pe, mailboxes: mailboxes.As(8), stagesTaken: stagesTaken}
}

func (l *link) run(m *message) error {
	if l.broken != nil {
		return fmt.Errorf("an earlier one was interrupted: %w", l.broken)
	}
	if err := l.pe.Engine().Errors.Err(); err != nil {
		return err
	}
	exchange := l.send
	if !l.sends {
		if err := l.await(m, offerCount, l.offers+1); err != nil { // nothing has happened yet
			return err
		}
		exchange = l.receive
	}
	theirs, err := exchange(m)
	l.broken = err
	if err == nil && theirs != m.length() {
		return &errs.PeerError{Rank: l.rank, Err: fmt.Errorf("%w: its end has %d bytes", errs.ErrMismatch, theirs)}
	}
	return err
}

// word is a word of this PE's mailbox for the peer, which stays mapped until all messages have ended.
func (l *link) word(index int) *uint64 {
	return (*uint64)(unsafe.Pointer(&l.mailboxes.Bytes()[8*(mailboxWords*l.rank+index)]))
}

// await waits until a counter in the mailbox has reached count.
func (l *link) await(m *message, counter int, count uint64) error {
	defer race.Acquire()
	arrived := func() bool { return atomic.LoadUint64(l.word(counter)) >= count }
	return l.pe.Engine().Waits.ForPeer(context.Background(), l.rank, arrived, func() string { return fmt.Sprintf("%v: %v", m.scope, m) })
}

// notify writes words to the peer's mailbox for this PE, from first on, and then sets a counter there to l.offers.
func (l *link) notify(counter, first int, words ...uint64) error {
	box, src := mailboxWords*l.pe.Rank(), *memref.OfSlice(words)
	return l.pe.RMA().Put(l.rank, &l.mailboxes, box+first, &src, &core.Signal{Word: &l.mailboxes, Index: box + counter, Value: l.offers}, true)
}

// offer makes the next offer. Without words, the length and the address stay as they were.
func (l *link) offer(words ...uint64) error {
	l.offers++
	return l.notify(offerCount, offerLength, words...)
}

// respond responds to the next offer.
func (l *link) respond(words ...uint64) error {
	l.offers++
	return l.notify(responseCount, responseLength, words...)
}

// send returns the receive's length.
func (l *link) send(m *message) (theirs uint64, err error) {
	release := func() {}
	defer func() {
		if err != nil { // ahead of any reuse of what has been offered
			atomic.StoreUint64(l.word(withdrawn), 1)
		}
		release()
	}()
	length, address := m.length(), notSymmetric
	if m.local.Symmetric() {
		address = m.local.HeapAddress(0)
	}
	if err := l.offer(length, address); err != nil {
		return 0, err
	}
	if err := l.await(m, responseCount, l.offers); err != nil {
		return 0, err
	}
	theirs = atomic.LoadUint64(l.word(responseLength))
	if theirs != length || length == 0 || address != notSymmetric {
		return theirs, nil
	}
	stage, err := l.takeStage(m)
	if err != nil {
		return 0, err
	}
	release = func() { l.stagesTaken.And(^(1 << stage)) }
	return theirs, l.sendFragments(m, l.pe.Heaps().Reserve(memref.Host, stagesAt+2*FragmentSize*stage, 2*FragmentSize))
}

func (l *link) sendFragments(m *message, stage memref.Ref) error {
	header := []uint64{m.length(), stage.HeapAddress(0)}
	for at := 0; at < m.local.Len(); at, header = at+FragmentSize, nil {
		if err := l.await(m, responseCount, l.offers-1); err != nil { // the fragment before the last has been taken
			return err
		}
		from := m.local.Part(at, FragmentSize)
		to := stage.Part(at%(2*FragmentSize), from.Len())
		if err := l.pe.Heaps().CopyOut(context.Background(), to.Bytes(), &from, 0); err != nil {
			return err
		}
		if err := l.offer(header...); err != nil {
			return err
		}
	}
	return l.await(m, responseCount, l.offers)
}

// takeStage waits for a staging buffer, and returns its number.
func (l *link) takeStage(m *message) (stage uint64, err error) {
	err = l.pe.Engine().Waits.ForPeer(context.Background(), l.rank, func() bool {
		for stage = 0; stage < StagingBuffers; stage++ {
			if bit := uint32(1) << stage; l.stagesTaken.Or(bit)&bit == 0 {
				return true
			}
		}
		return false
	}, func() string { return fmt.Sprintf("%v: %v, behind other long sends", m.scope, m) })
	return stage, err
}

// receive takes an offer that has come, and returns the send's length.
func (l *link) receive(m *message) (theirs uint64, err error) {
	theirs, address := atomic.LoadUint64(l.word(offerLength)), atomic.LoadUint64(l.word(offerAddress))
	matched := theirs == m.length() && theirs != 0
	if matched && address != notSymmetric {
		if err := l.get(m.local.Part(0, m.local.Len()), address); err != nil {
			return 0, err
		}
		if err := l.confirm(); err != nil {
			return 0, err
		}
	}
	if err := l.respond(m.length()); err != nil || !matched || address != notSymmetric {
		return theirs, err
	}
	if err := l.confirm(); err != nil { // or no fragment would ever come
		return 0, err
	}
	return theirs, l.receiveFragments(m)
}

func (l *link) receiveFragments(m *message) error {
	for at := 0; at < m.local.Len(); at += FragmentSize {
		if err := l.await(m, offerCount, l.offers+1); err != nil {
			return err
		}
		if err := l.get(m.local.Part(at, FragmentSize), atomic.LoadUint64(l.word(offerAddress))+uint64(at%(2*FragmentSize))); err != nil {
			return err
		}
		if at+FragmentSize >= m.local.Len() {
			if err := l.confirm(); err != nil {
				return err
			}
		}
		if err := l.respond(); err != nil {
			return err
		}
	}
	return nil
}

// get fills the bytes of dst from a heap address of the peer.
func (l *link) get(dst memref.Ref, address uint64) error {
	src, err := l.pe.Heaps().AtOrInReserve(address, dst.Len())
	if err != nil {
		return err
	}
	return l.pe.RMA().Get(context.Background(), &dst, l.rank, &src, 0, true)
}

// confirm checks that the sender has not given up, and so has kept all that was read until now.
func (l *link) confirm() error {
	var flag [8]byte
	err := l.pe.RMA().GetElement(context.Background(), flag[:], l.rank, &l.mailboxes, mailboxWords*l.pe.Rank()+withdrawn)
	if err == nil && flag != [8]byte{} {
		err = &errs.PeerError{Rank: l.rank, Err: fmt.Errorf("%w: it has given the send up", errs.ErrPeerLost)}
	}
	return err
}
