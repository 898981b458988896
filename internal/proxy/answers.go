package proxy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// The results of one channel's gets and atomics go back as a plain stream of bytes, in the order of
// their records. The origin limits what it may be owed, so a target can always apply a message.

const maxDebts = 8192 // for one heap of one peer

// debt is where the next bytes of a stream belong.
type debt struct {
	dst        []byte
	generation *generation
	release    *release
}

// debts is the origin's end of a stream.
type debts struct {
	fifo[debt]
	bytes uint64
}

// answers is the target's end.
type answers struct {
	bytes    []byte
	sent     int    // of bytes
	promised uint64 // asked for, and not yet sent
}

func heapIndex(device bool) int {
	if device {
		return 1
	}
	return 0
}

// credit is how many more bytes may be asked of the heap that an address is in.
func (e *Engine) credit(p *peer, address uint64) uint64 {
	q := &p.debts[heapIndex(onDevice(address))]
	if q.len() >= maxDebts {
		return 0
	}
	return min(wire.MaxAnswers, uint64(e.limits.window)) - q.bytes
}

// expect notes that the record just packed for an address is answered into dst.
func (e *Engine) expect(p *peer, address uint64, dst []byte, r *release) {
	q, open := &p.debts[heapIndex(onDevice(address))], e.quiets.at(e.quiets.open)
	q.push(debt{dst, open, r.hold()})
	q.bytes += uint64(len(dst))
	p.lanes[channelFor(address)].tail.owed += uint64(len(dst))
	open.pending++
	e.items.debts++
}

// repay takes the next bytes of a stream.
func (e *Engine) repay(q *debts, data []byte) error {
	for len(data) > 0 {
		if q.len() == 0 {
			return errors.New("it sent an answer to no question")
		}
		d := q.at(0)
		n := min(len(d.dst), len(data))
		if d.release.wanted() {
			words.Store(d.dst, data[:n])
		}
		d.dst, data, q.bytes = d.dst[n:], data[n:], q.bytes-uint64(n)
		if len(d.dst) == 0 {
			e.discharge(q)
		}
	}
	return nil
}

func (e *Engine) discharge(q *debts) {
	d := q.pop()
	d.generation.pending--
	e.items.debts--
	e.items.retired++
	e.unhold(d.release)
}

// forgive fails what a peer that is gone still owes for one heap.
func (e *Engine) forgive(p *peer, device bool) {
	q := &p.debts[heapIndex(device)]
	for q.bytes = 0; q.len() > 0; e.discharge(q) {
		q.at(0).release.fail(ring.PeerLost)
		p.lostPuts = true
	}
}

// hear handles a message of the answer channel.
func (e *Engine) hear(p *peer, records []byte) (err error) {
	for len(records) > 0 && err == nil {
		var r wire.Record
		if r, records, err = wire.Next(records, e.heapSize[1]); err != nil {
			return err
		}
		switch r.Kind {
		case wire.Answer:
			err = e.repay(&p.debts[heapIndex(wire.Channel(r.Offset) == wire.Device)], r.Body)
		case wire.Lend:
			err = e.lend(p, r)
		case wire.Lent:
			if r.Offset > uint64(p.lends.len()) {
				return fmt.Errorf("it has lent %d pieces of %d", r.Offset, p.lends.len())
			}
			for range r.Offset {
				e.land(p.lends.pop())
			}
		default:
			err = fmt.Errorf("it sent a record of kind %d as an answer", r.Kind)
		}
	}
	return err
}

func (a *answers) promise(n uint64) error {
	if a.promised += n; a.promised > wire.MaxAnswers {
		return fmt.Errorf("it asked for %d bytes at a time", a.promised)
	}
	return nil
}

// extend returns room for the stream's next n bytes.
func (a *answers) extend(n uint64) []byte {
	if a.sent > len(a.bytes)/2 {
		a.bytes, a.sent = a.bytes[:copy(a.bytes, a.bytes[a.sent:])], 0
	}
	end := len(a.bytes)
	a.bytes = slices.Grow(a.bytes, int(n))[:end+int(n)]
	return a.bytes[end:]
}

// take removes up to n bytes from the stream. They are valid until extend.
func (a *answers) take(n int) []byte {
	data := a.bytes[a.sent:min(len(a.bytes), a.sent+n)]
	a.sent, a.promised = a.sent+len(data), a.promised-uint64(len(data))
	return data
}

func (a *answers) waiting() bool { return a.sent < len(a.bytes) }

// owes reports whether the peer has answers waiting to be packed.
func (p *peer) owes() bool { return p.answers[0].waiting() || p.answers[1].waiting() || p.lent > 0 }

// answer packs them, as far as there is room.
func (e *Engine) answer(p *peer) {
	for p.owes() {
		packer := e.reply(p)
		switch {
		case packer == nil:
			return
		case p.lent > 0:
			packer.Record(wire.Lent, p.lent)
			p.lent = 0
		case p.answers[0].waiting():
			packer.Answer(wire.Host, p.answers[0].take(packer.Room()))
		default:
			packer.Answer(wire.Device, p.answers[1].take(packer.Room()))
		}
	}
}

// reply readies the answer channel's packer for a record. If there is no room it returns nil, and
// the peer is served again.
func (e *Engine) reply(p *peer) *wire.Packer {
	l := &p.lanes[answerLane]
	if l.packer.Room() < 16+wire.KeySize && e.newMessage(p, answerLane, &counts{}) == nil {
		e.touch(p)
		return nil
	}
	if e.closing.Load() {
		l.wanted = l.issued
	}
	return &l.packer
}
