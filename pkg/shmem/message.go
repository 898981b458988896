package shmem

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/proxy"
)

// A message is pulled. The sender makes an offer, with its length and, if the source is symmetric, its
// address. The receiver gets the bytes from there and answers with its own length. Any other source is
// copied to a stage of the sender's, a piece at a time, and each piece is offered and answered too.
// A stage is taken only once the receive has answered, so unmatched sends tie up nothing.
//
// Each direction of a pair of PEs has one message under way, which a goroutine runs.

// A PE's mailbox for each other PE, as indices of words. That PE writes all but the last.
const (
	offerLength = iota
	offerAddress
	offerCount
	answerLength
	answerCount
	withdrawn // set once this PE has abandoned a send, and may have reused its source or its stage

	mailboxWords = 8
)

// The streams' part of the host heap's reserve.
const (
	mailboxesAt = 0
	boardAt     = mailboxesAt + 8*mailboxWords*config.MaxPEs
	stagesAt    = 1 << 20

	stageCount = 4
	pieceSize  = 256 << 10 // a stage holds two
	// unplaced is the address in the first offer of a source that is not symmetric.
	unplaced = ^uint64(0)

	_ = uint64(stagesAt-boardAt) - trigger.Size
	_ = uint64(streamReserve - stagesAt - 2*pieceSize*stageCount)
)

type message struct {
	direction
	scope    scope
	local    localEnd
	err      error // set before done
	done     atomic.Bool
	reported atomic.Bool
}

func (m *message) String() string {
	if m.sends {
		return fmt.Sprintf("send of %d bytes to PE %d", m.local.total, m.rank)
	}
	return fmt.Sprintf("receive of %d bytes from PE %d", m.local.total, m.rank)
}

// direction is one of the two between this PE and another.
type direction struct {
	rank  int
	sends bool
}

// conduit is the messages of a direction.
type conduit struct {
	direction
	pe    *PE
	queue []*message // under the mutex; the first is running

	mailboxes *Array[uint64]
	offers    uint64 // made or taken so far
	broken    error  // a message was given up half way, so the two ends are out of step
}

// messages is a PE's conduits.
type messages struct {
	mu       sync.Mutex
	conduits map[direction]*conduit
	stopped  bool
	running  int
	idle     sync.Cond
	stages   atomic.Uint32 // a bit for each that is taken
}

func (pe *PE) startMessage(s scope, sends bool, rank int, local localEnd) error {
	all, m := &pe.streams.messages, &message{direction: direction{rank, sends}, scope: s, local: local}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.stopped {
		return ErrClosed
	}
	if all.conduits == nil {
		all.conduits, all.idle.L = map[direction]*conduit{}, &all.mu
	}
	c := all.conduits[m.direction]
	if c == nil {
		c = &conduit{direction: m.direction, pe: pe, mailboxes: reserved[uint64](pe, Host, mailboxesAt, mailboxWords*pe.size)}
		all.conduits[m.direction] = c
	}
	pe.streams.ledger.add(m)
	if c.queue = append(c.queue, m); len(c.queue) == 1 {
		all.running++
		go c.drain(m)
	}
	return nil
}

// awaitIdle returns once no message is under way.
func (all *messages) awaitIdle() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for all.running > 0 {
		all.idle.Wait()
	}
}

func (all *messages) stop() {
	all.mu.Lock()
	all.stopped = true
	all.mu.Unlock()
	all.awaitIdle()
}

func (c *conduit) drain(m *message) {
	all := &c.pe.streams.messages
	for m != nil {
		if err := c.run(m); err != nil {
			m.err = fmt.Errorf("%v: %w", m, err)
		}
		m.done.Store(true)
		c.pe.engine.Nudge()
		all.mu.Lock()
		if m, c.queue[0], c.queue = nil, nil, c.queue[1:]; len(c.queue) > 0 {
			m = c.queue[0]
		} else {
			all.running--
			all.idle.Broadcast()
		}
		all.mu.Unlock()
	}
}

func (c *conduit) run(m *message) error {
	if c.broken != nil {
		return fmt.Errorf("an earlier one was interrupted: %w", c.broken)
	}
	if err := c.pe.engine.Trouble(); err != nil {
		return err
	}
	exchange := c.send
	if !c.sends {
		if err := c.await(m, offerCount, c.offers+1); err != nil { // nothing has happened yet
			return err
		}
		exchange = c.receive
	}
	theirs, err := exchange(m)
	if c.broken = err; err == nil && theirs != m.local.total {
		return &PeerError{Rank: c.rank, Err: fmt.Errorf("%w: its end has %d bytes", ErrMismatch, theirs)}
	}
	return err
}

// word reads this PE's mailbox for the peer, which stays mapped until the conduits have stopped.
func (c *conduit) word(index int) *uint64 {
	return (*uint64)(unsafe.Pointer(&c.pe.hostHeap.Bytes[c.mailboxes.b.at(mailboxWords*c.rank+index)]))
}

func (c *conduit) await(m *message, index int, count uint64) error {
	defer raceAcquire()
	arrived := func() bool { return atomic.LoadUint64(c.word(index)) >= count }
	return c.pe.engine.WaitFrom(context.Background(), c.rank, arrived, func() string { return fmt.Sprintf("%v: %v", m.scope, m) })
}

// tell writes words to the peer's mailbox for this PE, and then a count.
func (c *conduit) tell(counter int, count uint64, first int, words ...uint64) error {
	box := mailboxWords * c.pe.rank
	return c.mailboxes.PutSignal(c.rank, box+first, words, Signal{Word: c.mailboxes, Index: box + counter, Value: count})
}

func (c *conduit) offer(words ...uint64) error {
	c.offers++
	return c.tell(offerCount, c.offers, offerLength, words...)
}

// send returns the receive's length.
func (c *conduit) send(m *message) (theirs uint64, err error) {
	release := func() {}
	defer func() {
		if err != nil { // ahead of any reuse of what has been offered
			atomic.StoreUint64(c.word(withdrawn), 1)
		}
		release()
	}()
	length, address := m.local.total, m.local.symmetric()
	if err := c.offer(length, address); err != nil {
		return 0, err
	}
	if err := c.await(m, answerCount, c.offers); err != nil {
		return 0, err
	}
	theirs = atomic.LoadUint64(c.word(answerLength))
	if theirs != length || length == 0 || address != unplaced {
		return theirs, nil
	}
	stage, err := c.takeStage(m)
	if err != nil {
		return 0, err
	}
	release = func() { c.giveStage(stage) }
	return theirs, c.sendPieces(m, c.pe.layout[Host].Reserve+stagesAt+2*pieceSize*stage)
}

func (c *conduit) sendPieces(m *message, stage uint64) error {
	header := []uint64{m.local.total, stage}
	for at := uint64(0); at < m.local.total; at, header = at+pieceSize, nil {
		if err := c.await(m, answerCount, c.offers-1); err != nil { // the piece before the last has been taken
			return err
		}
		piece := c.pe.hostHeap.Bytes[stage+at%(2*pieceSize):][:min(pieceSize, m.local.total-at)]
		if err := m.local.copyOut(c.pe, piece, at); err != nil {
			return err
		}
		if err := c.offer(header...); err != nil {
			return err
		}
	}
	return c.await(m, answerCount, c.offers)
}

func (c *conduit) takeStage(m *message) (stage uint64, err error) {
	taken := &c.pe.streams.messages.stages
	err = c.pe.engine.WaitFrom(context.Background(), c.rank, func() bool {
		for stage = 0; stage < stageCount; stage++ {
			if bit := uint32(1) << stage; taken.Or(bit)&bit == 0 {
				return true
			}
		}
		return false
	}, func() string { return fmt.Sprintf("%v: %v, behind other long sends", m.scope, m) })
	return stage, err
}

func (c *conduit) giveStage(stage uint64) { c.pe.streams.messages.stages.And(^(1 << stage)) }

// receive takes an offer that has come, and returns the send's length.
func (c *conduit) receive(m *message) (uint64, error) {
	theirs, address := atomic.LoadUint64(c.word(offerLength)), atomic.LoadUint64(c.word(offerAddress))
	length := m.local.total
	matched := theirs == length && length != 0
	if matched && address != unplaced {
		if err := c.pull(m, 0, length, address); err != nil {
			return 0, err
		}
		if err := c.confirm(); err != nil {
			return 0, err
		}
	}
	c.offers++
	if err := c.tell(answerCount, c.offers, answerLength, length); err != nil || !matched || address != unplaced {
		return theirs, err
	}
	if err := c.confirm(); err != nil { // or no piece would ever come
		return 0, err
	}
	for at := uint64(0); at < length; at += pieceSize {
		if err := c.await(m, offerCount, c.offers+1); err != nil {
			return 0, err
		}
		if err := c.pull(m, at, min(pieceSize, length-at), atomic.LoadUint64(c.word(offerAddress))+at%(2*pieceSize)); err != nil {
			return 0, err
		}
		if at+pieceSize >= length {
			if err := c.confirm(); err != nil {
				return 0, err
			}
		}
		c.offers++
		if err := c.tell(answerCount, c.offers, answerLength); err != nil {
			return 0, err
		}
	}
	return theirs, nil
}

// pull gets n bytes from an address of the peer's, to that offset of the destination.
func (c *conduit) pull(m *message, at, n, address uint64) error {
	t := m.local.transfer(c.rank, true)
	if t.Remote, t.Length = address, n; t.Local == (proxy.Place{}) {
		t.Data = t.Data[at:][:n]
	} else {
		t.Local.Offset += at
	}
	heap := block{pe: c.pe}
	if proxy.InHeap(address).Area == proxy.DeviceHeap {
		heap.memory = Device
	}
	return heap.receive(context.Background(), &t)
}

// confirm checks that the sender has not given up, and so has kept all that was read until now.
func (c *conduit) confirm() error {
	gone, err := c.mailboxes.G(context.Background(), c.rank, mailboxWords*c.pe.rank+withdrawn)
	if err == nil && gone != 0 {
		err = &PeerError{Rank: c.rank, Err: fmt.Errorf("%w: it has given the send up", ErrPeerLost)}
	}
	return err
}
