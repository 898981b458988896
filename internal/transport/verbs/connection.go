//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// peer is a connected endpoint.
type peer struct {
	address
	number transport.Peer
	ah     *C.struct_ibv_ah // for RC, made with the first hello
	// connections has one of sendRole, and then those of rmaRole. Either side may start any of them, so the
	// two need not agree on their number.
	connections []*connection
	held        [qpRoles]int // slots in the connections of each role
	turn        uint8        // counts through the connections of rmaRole
}

// connection returns one of the peer's connections, which need not have been used before.
func (p *peer) connection(index uint8) *connection {
	for len(p.connections) <= int(index) {
		p.connections = append(p.connections, &connection{peer: p, index: uint8(len(p.connections))})
	}
	return p.connections[index]
}

// connectionState is how far a connection's set-up has come. It only ever advances.
type connectionState uint8

const (
	unconnected connectionState = iota // it does not know the peer's queue pair, and may have none itself
	canReceive                         // its queue pair points at the peer's
	established                        // the peer can receive too, so work may be posted; SRD starts here
)

// connection carries some of the operations to one peer. With RC it has a queue pair of its
// own, and with SRD it shares the endpoint's. Its operations form a list of slots, oldest first.
type connection struct {
	rcPair
	peer        *peer
	index       uint8 // in peer.connections
	state       connectionState
	hellos      helloTimer
	cancelSetUp func() // nil unless a setUp is running, which then has the queue pair to itself
	err         error  // why it is broken, for good

	head, tail *slot
	unposted   *slot // the first with a fragment left to post
	posted     int   // work requests in the send queue
	active     bool  // it is in endpoint.active
}

func (c *connection) role() qpRole { return min(qpRole(c.index), rmaRole) }

func (c *connection) append(s *slot) {
	s.conn, s.prev = c, c.tail
	if c.tail == nil {
		c.head = s
	} else {
		c.tail.next = s
	}
	c.tail = s
	c.peer.held[c.role()]++
	if c.unposted == nil {
		c.unposted = s
	}
}

// remove leaves s.next as it is, so a loop over the list may remove the slot that it is at.
func (c *connection) remove(s *slot) {
	if s.prev == nil {
		c.head = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		c.tail = s.prev
	} else {
		s.next.prev = s.prev
	}
	c.peer.held[c.role()]--
	s.conn = nil
}

// lostError is the error of an operation that found the connection broken.
func (c *connection) lostError() error {
	if errors.Is(c.err, errs.ErrPeerLost) {
		return c.err
	}
	return fmt.Errorf("%w: the connection failed: %w", errs.ErrPeerLost, c.err)
}

// slot is an accepted operation other than a Recv. It is posted as one work request for each
// fragment, and has several fragments if it is longer than the NIC's longest message.
type slot struct {
	conn        *connection // nil while free
	prev, next  *slot
	id          uint64
	local       uint64 // these three describe what is left to post
	remote      uint64
	left        uint64
	lkey, rkey  C.uint32_t
	imm         uint32
	generation  uint32 // tells its completions from those of a broken connection that had the slot before
	index       uint16
	inFlight    uint8 // fragments posted and not complete
	kind        transport.Kind
	inline      bool // the CPU may copy its source into the work request
	fullyPosted bool // no fragment is left to post
	err         error
}

// slotPool is an endpoint's slots, which all peers share.
type slotPool struct {
	all  []slot
	free []*slot
}

func newSlotPool(count int) slotPool {
	p := slotPool{all: make([]slot, count)}
	for i := range p.all {
		p.all[i].index = uint16(i)
		p.put(&p.all[i])
	}
	return p
}

// take returns a free slot. There must be one.
func (p *slotPool) take() *slot {
	last := len(p.free) - 1
	s := p.free[last]
	p.free = p.free[:last]
	return s
}

func (p *slotPool) put(s *slot) { p.free = append(p.free, s) }

// receive is the buffer of a Recv, kept so that it can be posted again.
type receive struct {
	id, local uint64
	length    C.uint32_t
	lkey      C.uint32_t
}

// receivePool holds the caller's Recv operations until they complete.
type receivePool struct {
	all  []receive
	free []uint16
}

func newReceivePool(count int) receivePool {
	p := receivePool{all: make([]receive, count)}
	for i := range uint16(count) {
		p.free = append(p.free, i)
	}
	return p
}

// add stores r and returns its index, unless the pool is full.
func (p *receivePool) add(r receive) (index uint16, ok bool) {
	last := len(p.free) - 1
	if last < 0 {
		return 0, false
	}
	index, p.free = p.free[last], p.free[:last]
	p.all[index] = r
	return index, true
}

// remove frees an index, and returns the ID of the Recv that had it.
func (p *receivePool) remove(index uint16) (id uint64) {
	p.free = append(p.free, index)
	return p.all[index].id
}
