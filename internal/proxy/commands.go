package proxy

import (
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// command checks one slot and admits it. Kernels that use the ring directly can put anything there.
func (e *Engine) command(s ring.Slot, ticket uint64) bool {
	k := &e.kernels
	switch op, begun := s.Op(), k.head.Op(); {
	case op == ring.OpNothing:
	case op <= 8:
		p, _ := e.target("put to", s, op)
		return p == nil || e.admitValue(p, s.Address(), s.Value, op)
	case op == ring.OpPut || op == ring.OpPutNBI:
		e.begin(s, "a put command was pushed without its source")
	case op == ring.OpGet:
		e.begin(s, "a get command was pushed without its destination")
	case op == ring.OpAtomic:
		e.begin(s, "an atomic command was pushed without its request")
	case op == ring.OpSource && (begun == ring.OpPut || begun == ring.OpPutNBI):
		return e.end(e.kernelPut(s, ticket))
	case op == ring.OpSource:
		e.refuse("a source command was pushed without its put")
	case op == ring.OpDestination && begun == ring.OpGet:
		return e.end(e.kernelGet(s))
	case op == ring.OpFetch:
		return e.end(e.kernelFetch(s))
	case op == ring.OpComparand && begun == ring.OpAtomic:
		k.comparand = s.Value
	case op == ring.OpRequest && begun == ring.OpAtomic:
		return e.end(e.kernelAtomic(s))
	case (op == ring.OpFence || op == ring.OpQuiet) && !e.outboxPassed():
		return false
	case op == ring.OpFence:
		e.fences++
	case op == ring.OpQuiet:
		e.quiets.wanted, e.quiets.ticket, e.quiets.kernel = true, ticket+1, true
		k.notice.stands = false
	case op <= ring.OpRequest:
		e.refuse("command %d was pushed without the one that it belongs to", op)
	case op < ring.OpSignal:
		e.refuse("unknown command %d", op)
	case s.Address()%8 != 0:
		e.refuse("signal to PE %d at offset %d, length 8: not aligned", s.PE(), offsetOf(s.Address()))
	default:
		p, _ := e.target("put to", s, 8)
		return p == nil || e.admitSignal(p, signal{s.Address(), s.Value, op&ring.OpSignalAdd != 0, op & ring.AfterAll})
	}
	return true
}

// begin keeps the first slot of an operation that has several.
func (e *Engine) begin(s ring.Slot, alone string) {
	if e.kernels.head = s; !s.More() {
		e.refuse("%s", alone)
		e.kernels.head = ring.Slot{}
	}
}

// end forgets the operation if it has been admitted.
func (e *Engine) end(admitted bool) bool {
	if k := &e.kernels; admitted {
		k.head, k.release, k.started = ring.Slot{}, nil, false
	}
	return admitted
}

// target returns the peer that a command names, or nil and why the command is to be dropped.
func (e *Engine) target(what string, s ring.Slot, length uint64) (*peer, ring.Status) {
	if s.PE() >= e.cfg.Size || !e.holds(s.Address(), length) {
		e.refuse("%s PE %d of %d at %s, length %d", what, s.PE(), e.cfg.Size, e.describe(s.Address()), length)
		return nil, ring.OutOfRange
	}
	switch p := e.peer(s.PE()); {
	case p.gone != nil:
		e.blame(p, true)
		return nil, ring.PeerLost
	case e.kernels.dropping:
		return nil, ring.Timeout
	default:
		return p, ring.OK
	}
}

// place checks the local end of the put or get that is begun.
func (e *Engine) place(s ring.Slot, what, way string) (at Place, ok bool) {
	head, buffer := e.kernels.head, ring.Request(s.Value).Length()
	if buffer == 0 {
		if ok = e.holds(s.Address(), head.Value); !ok {
			e.refuse("%s PE %d %s %s, length %d", what, head.PE(), way, e.describe(s.Address()), head.Value)
		}
		return InHeap(s.Address()), ok
	}
	at = Place{firstBuffer + Area(buffer-1), s.Address()}
	if ok = int(at.Area) < len(e.areas) && e.areas[at.Area].address != 0 && e.areas[at.Area].holds(at.Offset, head.Value); !ok {
		e.refuse("%s PE %d %s offset %d, length %d, of buffer %d, which is too short or no longer registered",
			what, head.PE(), way, at.Offset, head.Value, buffer-1)
	}
	return at, ok
}

func (e *Engine) kernelPut(s ring.Slot, ticket uint64) bool {
	k := &e.kernels
	p, _ := e.target("put to", k.head, k.head.Value)
	from, valid := e.place(s, "put to", "from")
	if !k.started {
		if k.head.Op() == ring.OpPut {
			r := &k.releases[ticket%ring.ReleaseCells]
			if r.pending != 0 {
				return k.dropping // the alarm ends this put's wait
			}
			*r = release{pending: 1, listener: aTicket, ticket: ticket}
			k.release = r
		}
		if k.started = true; p != nil && valid {
			k.put = put{to: k.head.Address(), length: k.head.Value, from: from}
			e.plan(p, &k.put)
		}
	}
	if p != nil && valid && !e.admitPut(p, &k.put, k.release) {
		return false
	}
	e.unhold(k.release)
	return true
}

// lease returns the release of a request's cell. A new lease ends the use of the cell for the last.
func (e *Engine) lease(q ring.Request) *release {
	latest := &e.kernels.leases[q.Cell()]
	r := *latest
	if r != nil && r.open && r.lease == q.Lease() {
		return r
	}
	if r != nil && r.pending != 0 {
		r.abandoned, r = true, nil
	}
	if r == nil {
		r = new(release)
		*latest = r
	}
	*r = release{pending: 1, open: true, listener: aLease, cell: q.Cell(), lease: q.Lease()}
	return r
}

// requested ends a command that had this outcome so far. r is nil if it has no lease.
func (e *Engine) requested(q ring.Request, r *release, status ring.Status) bool {
	if status != ring.OK {
		r.fail(status)
	}
	if q.Answer() {
		r.open = false
		e.unhold(r)
	}
	return true
}

func (e *Engine) kernelGet(s ring.Slot) bool {
	k, q := &e.kernels, ring.Request(s.Value)
	var r *release
	if q.Answer() {
		r = e.lease(q)
	}
	p, status := e.target("get from", k.head, k.head.Value)
	to, valid := e.place(s, "get from", "to")
	if !valid {
		return e.requested(q, r, ring.OutOfRange)
	}
	if p != nil && !k.started {
		k.get, k.started = e.newGet(p, k.head.Address(), k.head.Value, to, nil), true
	}
	return (p == nil || e.admitGet(p, &k.get, r)) && e.requested(q, r, status)
}

func (e *Engine) kernelFetch(s ring.Slot) bool {
	k, q := &e.kernels, ring.Request(s.Value)
	r := e.lease(q)
	if q.At()+q.Length() > ring.AnswerBytes {
		e.refuse("get from PE %d of %d bytes, at %d in a cell of %d", s.PE(), q.Length(), q.At(), ring.AnswerBytes)
		return e.requested(q, r, ring.OutOfRange)
	}
	p, status := e.target("get from", s, q.Length())
	if p != nil && !k.started {
		k.get, k.started = e.newGet(p, s.Address(), q.Length(), Place{}, k.ring.Cell(q.Cell())[q.At():]), true
	}
	return (p == nil || e.admitGet(p, &k.get, r)) && e.requested(q, r, status)
}

func (e *Engine) kernelAtomic(s ring.Slot) bool {
	k, q := &e.kernels, ring.Request(s.Value)
	op, word := amo.Op{Kind: amo.Kind(s.Address()), Operand: k.head.Value, Comparand: k.comparand}, k.head.Address()
	var r *release
	var dst []byte
	if q.Answer() {
		r, dst = e.lease(q), k.ring.Cell(q.Cell())[:op.Kind.Size()]
	}
	if !op.Kind.Valid() || word%op.Kind.Size() != 0 {
		e.refuse("atomic %d on PE %d at offset %d, length %d: unknown, or not aligned", op.Kind, k.head.PE(), offsetOf(word), op.Kind.Size())
		return e.requested(q, r, ring.OutOfRange)
	}
	p, status := e.target("atomic on", k.head, op.Kind.Size())
	return (p == nil || e.admitAtomic(p, word, op, dst, r)) && e.requested(q, r, status)
}
