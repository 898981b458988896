package rma

import (
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/fifo"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// What one channel's gets and atomics fetch goes back as a plain stream of bytes, in the order of their
// records. The origin limits the bytes that it awaits, so a target can always apply a message.

const maxPendingReads = 8192 // for one heap of one peer

// pendingRead is where the next bytes of a response stream belong.
type pendingRead struct {
	dst        []byte
	epoch      *epoch
	completion *Completion
}

// pendingReads is the origin's end of a response stream.
type pendingReads struct {
	fifo.Queue[pendingRead]
	bytes uint64
}

func (q *pendingReads) hasRoom(l *Layer, n uint64) bool {
	return n == 0 || q.Len() < maxPendingReads && q.bytes+n <= min(wire.MaxResponse, uint64(l.limits.Window))
}

// add notes that the record just packed is answered into dst.
func (q *pendingReads) add(l *Layer, dst []byte, c *Completion) {
	read := q.Grow()
	read.dst, read.epoch, read.completion = dst, l.Quiets.count(), c.Hold()
	q.bytes += uint64(len(dst))
	l.requests.reads++
}

// fill takes the next bytes of the stream.
func (q *pendingReads) fill(l *Layer, data []byte) error {
	for len(data) > 0 {
		if q.Len() == 0 {
			return errors.New("it sent a response to no request")
		}
		read := q.At(0)
		n := min(len(read.dst), len(data))
		if read.completion.wanted() {
			words.Store(read.dst, data[:n])
		}
		data = data[n:]
		q.bytes -= uint64(n)
		if n == len(read.dst) {
			q.completeOldest(l)
		} else {
			read.dst = read.dst[n:]
		}
	}
	return nil
}

func (q *pendingReads) completeOldest(l *Layer) {
	epoch, completion := q.At(0).epoch, q.At(0).completion
	q.Drop()
	epoch.pending--
	l.requests.reads--
	l.requests.retired++
	completion.Release()
}

// cancel fails every pending read, and reports whether there were any.
func (q *pendingReads) cancel(l *Layer) (cancelled bool) {
	cancelled, q.bytes = q.Len() > 0, 0
	for q.Len() > 0 {
		q.At(0).completion.fail()
		q.completeOldest(l)
	}
	return cancelled
}

// heapOfChannel is the heap that a channel's records name.
func heapOfChannel(c wire.Channel) heapID {
	if c == wire.Host || c == wire.Deferred {
		return hostHeap
	}
	return deviceHeap
}

// receiveResponses handles a checked message of the response channel.
func (t *target) receiveResponses(records wire.Records) error {
	p := t.peer
	var more wire.Record
	for r := range records.All {
		var err error
		switch r.Kind {
		case wire.Parts:
			more = r
		case wire.Response:
			err = p.reads[heapOfChannel(wire.Channel(r.Offset))].fill(p.layer, r.Body)
		case wire.RendezvousGet:
			err = t.serve(r, more)
			more = wire.Record{}
		default: // RendezvousDone
			if r.Offset > uint64(p.rendezvousGets.Len()) {
				return fmt.Errorf("it has served %d fragments of %d", r.Offset, p.rendezvousGets.Len())
			}
			for range r.Offset {
				p.rendezvousGets.Pop().land()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// responseStream is the target's end of a response stream.
type responseStream struct {
	bytes    []byte
	sent     int    // of bytes
	promised uint64 // asked for, and not yet sent
}

func (s *responseStream) promise(n uint64) error {
	s.promised += n
	if s.promised > wire.MaxResponse {
		return fmt.Errorf("it asked for %d bytes at a time", s.promised)
	}
	return nil
}

func (s *responseStream) append(data []byte) {
	if s.sent > len(s.bytes)/2 {
		s.bytes, s.sent = slices.Delete(s.bytes, 0, s.sent), 0
	}
	s.bytes = append(s.bytes, data...)
}

// take removes up to n bytes from the stream. They are valid until append.
func (s *responseStream) take(n int) []byte {
	data := s.bytes[s.sent:min(len(s.bytes), s.sent+n)]
	s.sent += len(data)
	s.promised -= uint64(len(data))
	return data
}

func (s *responseStream) waiting() bool { return s.sent < len(s.bytes) }

// owesResponses reports whether the peer has responses waiting to be packed.
func (t *target) owesResponses() bool {
	return t.responses[hostHeap].waiting() || t.responses[deviceHeap].waiting() || t.served > 0
}

// respond packs those responses, as far as there is room.
func (t *target) respond() {
	for t.owesResponses() {
		packer := t.peer.queues[responseQueue].responsePacker(16)
		switch {
		case packer == nil:
			return
		case t.served > 0:
			packer.Record(wire.RendezvousDone, t.served)
			t.served = 0
		case t.responses[hostHeap].waiting():
			packer.Response(wire.Host, t.responses[hostHeap].take(packer.Room()))
		default:
			packer.Response(wire.Device, t.responses[deviceHeap].take(packer.Room()))
		}
	}
}

// responsePacker readies the response channel's packer for a record with a body of that length. If there is
// no room it returns nil, and the peer is served again.
func (q *sendQueue) responsePacker(body int) *wire.Packer {
	if q.packer.Room() < body && q.newMessage(&counts{}) == nil {
		q.peer.schedule()
		return nil
	}
	if q.peer.layer.link.closing {
		q.requestAck()
	}
	return &q.packer
}
