package proxy

import (
	"fmt"

	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// stream is the receiving end of one channel. Its positions wrap.
type stream struct {
	received uint32 // everything before it has come
	applied  uint32
	wanted   uint32 // the origin waits to hear of everything before it
	acked    uint32
	// Messages that cannot be applied at once wait here, each at its position within the window,
	// so that receive buffers always go straight back to the fabric.
	store []byte
	early map[uint32]uint32 // position to length, for those that overtook others
}

func ahead(a, b uint32) bool { return int32(a-b) > 0 }

func (s *stream) owesAck() bool { return s.applied != s.acked && ahead(s.wanted, s.acked) }

// poll handles the fabric's completions, and reports whether there were any.
func (e *Engine) poll() bool {
	if e.whole() {
		return false
	}
	if len(e.receives) > 0 {
		n, err := e.cfg.Endpoint.Post(e.receives)
		e.receives = e.receives[:copy(e.receives, e.receives[n:])]
		if err != nil {
			e.stop(fmt.Errorf("post a receive: %w", err))
		}
	}
	n, err := e.cfg.Endpoint.Poll(e.completions)
	for i := range n {
		e.complete(&e.completions[i])
	}
	if err != nil {
		e.stop(fmt.Errorf("poll the fabric: %w", err))
	}
	return n > 0
}

func (e *Engine) repost(buffer uint32) {
	e.receives = append(e.receives, transport.Op{
		Kind: transport.Recv, ID: opID(tagReceive, 0, buffer),
		Local: e.regions[bufferRegion], Offset: uint64(buffer), Length: uint64(e.limits.message),
	})
}

func (e *Engine) complete(c *transport.Completion) {
	t, index := tag(c.ID>>56), uint32(c.ID)
	if t == 0 { // a write with immediate data, which no PE posts
		e.discardStray()
		return
	}
	if t == tagReceive {
		if c.Err != nil { // it names no sender; if that is a member, its own send fails too
			e.gate.dropped++
		}
		if c.Err != nil || !e.receive(e.buffers.bytes(index, int(c.Length)), index) {
			e.repost(index)
		}
		return
	}
	p := e.peers[c.ID>>32&(1<<24-1)]
	if c.Err == nil && (t == tagWrite || t == tagRead || t == tagGet) { // a send's completion proves nothing
		p.progress.fresh = true
	}
	switch t {
	case tagControl:
		e.buffers.control.put(index)
		p.sending--
		p.controls--
		if c.Err != nil { // perhaps an acknowledgement to a peer that has finished and exited
			cause := lost(c.Err)
			e.later(p.rank, func(p *peer) { e.cutOff(p, cause) })
			return
		}
	case tagWrite:
		e.written(e.items.all[index], c.Err == nil)
	case tagGet:
		if it := e.items.all[index]; c.Err == nil {
			e.land(it)
		} else {
			e.written(it, false)
		}
	case tagRead:
		e.pulled(p, index)
	case tagVote:
		p.votes--
		t = tagMessage + tag(hostLane)
		fallthrough
	default:
		e.buffers.messages[t-tagMessage].put(index)
		p.lanes[t-tagMessage].messages--
		p.sending--
	}
	if c.Err != nil {
		e.cutOff(p, lost(c.Err))
	}
}

// written notes that the fabric or the GPU is done with an item.
func (e *Engine) written(it *item, ok bool) {
	if it.busy, it.written = false, ok; it.dropped {
		e.recycle(it)
		return
	}
	e.retireWritten(it.peer, &it.peer.lanes[it.lane])
}

func (e *Engine) retireWritten(p *peer, l *lane) {
	for l.head != nil && l.head.written {
		if l.head.lane == serveLane {
			p.lent++
		}
		e.retire(l)
		e.touch(p)
	}
}

// receive handles a message, and reports whether its buffer is still in use.
func (e *Engine) receive(message []byte, buffer uint32) (kept bool) {
	h, records, err := wire.Parse(message)
	if err != nil || h.Cookie != e.gate.cookie || int(h.Source) >= e.cfg.Size {
		e.discardStray()
		return false
	}
	p := e.peer(int(h.Source))
	if p.gone != nil {
		if p.failed { // one that has closed only has its last acknowledgements under way
			e.gate.dropped++
		}
		return false
	}
	e.touch(p)
	p.contacted, p.silence, p.pinged = true, 0, p.pinged || h.Flags&wire.Ping != 0
	p.counters.Received++
	if err := e.acknowledged(p, &h); err != nil {
		e.lose(p, lost(err))
		return false
	}
	s := &p.streams[h.Channel]
	if !ahead(s.wanted, s.acked) {
		s.wanted = s.acked // keeps it within reach of the comparison
	}
	if end := h.Position + uint32(len(records)); h.Flags&wire.WantAck != 0 && ahead(end, s.wanted) {
		s.wanted = end
	}
	if h.Channel == wire.Host && h.Position == s.received && len(s.early) == 0 {
		kept = e.tryOffload(p, records, buffer)
	}
	if len(records) > 0 && !kept {
		if err := e.sequence(p, h.Channel, h.Position, records); err != nil {
			e.lose(p, lost(err))
		}
	}
	if h.Flags&wire.Lost != 0 {
		e.lose(p, errGivenUp)
	}
	if h.Flags&wire.Goodbye != 0 {
		e.depart(p)
		if !p.parted {
			p.farewell = e.clock.Now() + farewellPatience
		}
	}
	return kept
}

func (e *Engine) acknowledged(p *peer, h *wire.Header) error {
	for c, ack := range h.Acks {
		l := &p.lanes[c]
		if !ahead(ack, l.acked) {
			continue
		}
		if ahead(ack, l.position) {
			return fmt.Errorf("it acknowledged position %d of %d", ack, l.position)
		}
		for l.acked = ack; l.head != l.unsent && !ahead(l.head.end, ack); {
			e.retire(l)
		}
	}
	return nil
}

// sequence passes on a channel's messages in the order in which they were sent.
func (e *Engine) sequence(p *peer, c wire.Channel, position uint32, records []byte) error {
	s, window, length := &p.streams[c], e.limits.window, uint32(len(records))
	if position-s.received >= window || position+length-s.applied > window {
		return fmt.Errorf("it sent positions %d to %d, outside the window from %d", position, position+length, s.received)
	}
	if position != s.received || c == wire.Device {
		if s.store == nil {
			s.store, s.early = make([]byte, int(window)+e.limits.message), map[uint32]uint32{}
		}
		kept := s.store[position%window:][:length]
		copy(kept, records)
		records = kept
	}
	if position != s.received {
		s.early[position] = length
		return nil
	}
	for {
		s.received += uint32(len(records))
		if c == wire.Device {
			if err := e.accept(p, records, s.received); err != nil {
				return err
			}
		} else {
			apply := (*Engine).applyHere
			if c == wire.Answers {
				apply = (*Engine).hear
			}
			if err := apply(e, p, records); err != nil {
				return err
			}
			s.applied = s.received
		}
		length, ok := s.early[s.received]
		if !ok {
			return nil
		}
		delete(s.early, s.received)
		records = s.store[s.received%window:][:length]
	}
}
