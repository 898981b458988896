package cmdq

import (
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// decoder checks commands and admits them. Kernels that use the ring directly can put anything there.
// A method that returns false has found no room, and is called again with the same slot.
type decoder struct {
	queue   *Queue
	rma     *rma.Layer
	heaps   *rma.Heaps
	replies *replies // nil without a ring

	// A put, a get or an atomic has several slots, and may need several tries.
	first      ring.Slot
	comparand  uint64
	planned    bool
	put        rma.Put
	get        rma.Get
	completion *rma.Completion // the put's, if it blocks

	peer *rma.Peer // of the last command that named one

	filled   bool // the latest command has filled a message
	dropping bool
	refused  bool // the sticky error has a bad command
}

// unadmitted is what remains of the transfer that is being admitted.
func (d *decoder) unadmitted() uint64 { return d.put.Length + d.get.Length }

// Once a peer's open message has grown this long, with requests or with staged puts, it is best sent. The target then
// answers some requests while more are packed, and the data is still in the cache.
const requestBatch, stagedBatch = 24 << 10, 56 << 10

// admit admits slots[:n], of which the first has that ticket. Like values or atomics for one peer and heap go into
// its open message in one call. It stops once a message is filled, which is best sent while it is in the cache.
func (d *decoder) admit(slots []ring.Slot, ticket uint64) (n int, filled bool) {
	for d.filled = false; n < len(slots) && !d.filled; {
		taken := d.admitRun(slots[n:])
		if taken == 0 && !d.command(slots[n], ticket+uint64(n)) {
			return n, false
		}
		n += max(taken, 1)
	}
	return n, d.filled
}

// admitRun admits leading slots in one of the quick ways, and returns their number, which may be zero.
func (d *decoder) admitRun(slots []ring.Slot) (n int) {
	switch s, op := slots[0], slots[0].Op(); {
	case op == ring.OpNothing:
		for n < len(slots) && slots[n].Op() == ring.OpNothing {
			n++
		}
	case op <= 8:
		if p := d.rma.Find(s.PE()); p != nil && !d.dropping && d.heaps.Holds(s.Address(), op) {
			n, d.filled = p.AdmitValues(slots)
		}
	case op == ring.OpAtomic && s.More() && len(slots) > 1 && slots[1].Op() == ring.OpRequest && slots[1].Value == 0:
		if p := d.rma.Find(s.PE()); p != nil && !d.dropping {
			n, d.filled = p.AdmitUpdates(slots)
		}
	case op == ring.OpAdd4 || op == ring.OpAdd8:
		if p := d.rma.Find(s.PE()); p != nil && !d.dropping {
			n, d.filled = p.AdmitAdds(slots, addOf(op).Size())
		}
	case op == ring.OpAtomic || op == ring.OpFetchWord && !d.planned: // a get that admitFetch has begun must end there
		if p := d.rma.Find(s.PE()); p != nil && !d.dropping && p.Err() == nil && d.replies != nil {
			before := p.Packed(s.Address())
			n = d.replies.admitWords(p, slots)
			d.filled = before < requestBatch && p.Packed(s.Address()) >= requestBatch
		}
	}
	return n
}

func addOf(op uint64) amo.Kind {
	if op == ring.OpAdd8 {
		return amo.Add | amo.Wide
	}
	return amo.Add
}

func (d *decoder) command(s ring.Slot, ticket uint64) bool {
	switch op, begun := s.Op(), d.first.Op(); {
	case op <= 8:
		p, _ := d.target("put to", s, op)
		return p == nil || p.AdmitValue(s.Address(), s.Value, op)
	case op == ring.OpPut || op == ring.OpPutNBI:
		d.begin(s, "a put command was pushed without its source")
	case op == ring.OpGet:
		d.begin(s, "a get command was pushed without its destination")
	case op == ring.OpAtomic:
		d.begin(s, "an atomic command was pushed without its request")
	case op == ring.OpSource && (begun == ring.OpPut || begun == ring.OpPutNBI):
		return d.end(d.admitPut(s, ticket))
	case op == ring.OpSource:
		d.refuse("a source command was pushed without its put")
	case op == ring.OpDestination && begun == ring.OpGet:
		return d.end(d.admitGet(s))
	case op == ring.OpAdd4 || op == ring.OpAdd8:
		return d.admitAtomic(s, amo.Op{Kind: addOf(op), Operand: s.Value}, 0)
	case op == ring.OpFetch || op == ring.OpFetchWord:
		return d.end(d.admitFetch(s))
	case op == ring.OpComparand && begun == ring.OpAtomic:
		d.comparand = s.Value
	case op == ring.OpRequest && begun == ring.OpAtomic:
		return d.end(d.admitAtomic(d.first, amo.Op{Kind: amo.Kind(s.Address()), Operand: d.first.Value, Comparand: d.comparand}, ring.Request(s.Value)))
	case (op == ring.OpFence || op == ring.OpQuiet) && !d.queue.hostCaughtUp():
		return false
	case op == ring.OpFence:
		d.rma.Fence()
	case op == ring.OpQuiet:
		d.queue.beginQuiet(ticket)
	case op <= ring.OpRequest:
		d.refuse("command %d was pushed without the one that it belongs to", op)
	case op == ring.OpStaged:
		return d.end(d.admitStaged(s, ticket))
	case op == ring.OpHint:
		return d.admitHint(s)
	case op < ring.OpSignal:
		d.refuse("unknown command %d", op)
	case s.Address()%8 != 0:
		d.refuse("signal to PE %d at offset %d, length 8: not aligned", s.PE(), rma.OffsetOf(s.Address()))
	default:
		p, _ := d.target("put to", s, 8)
		return p == nil || p.AdmitSignal(rma.Signal{Word: s.Address(), Value: s.Value, Add: op&ring.OpSignalAdd != 0}, op&ring.AfterAll)
	}
	return true
}

func (d *decoder) admitHint(s ring.Slot) bool {
	if rma.OnDevice(s.Address()) {
		d.refuse("hint to PE %d at %s: not in the host heap", s.PE(), d.heaps.Describe(s.Address()))
		return true
	}
	if s.PE() < d.rma.Size() && d.rma.Peer(s.PE()).Err() != nil {
		return true
	}
	p, _ := d.target("hint to", s, 8)
	return p == nil || p.AdmitHint(s.Address(), s.Value)
}

// refuse reports a bad command, if it is the first since errors were acknowledged.
func (d *decoder) refuse(format string, args ...any) {
	if !d.refused {
		d.refused = true
		d.queue.cfg.Errors.Stick(fmt.Errorf("kernel: %w: %s", errs.ErrOutOfRange, fmt.Sprintf(format, args...)), true)
	}
}

// begin keeps the first slot of an operation that has several. ifAlone is the error if no other follows.
func (d *decoder) begin(s ring.Slot, ifAlone string) {
	d.first = s
	if !s.More() {
		d.refuse("%s", ifAlone)
		d.first = ring.Slot{}
	}
}

// end forgets the operation if it has been admitted.
func (d *decoder) end(admitted bool) bool {
	if admitted {
		d.first, d.completion, d.planned = ring.Slot{}, nil, false
	}
	return admitted
}

// target returns the peer that a command names, or nil and why the command is to be dropped.
func (d *decoder) target(what string, s ring.Slot, length uint64) (*rma.Peer, ring.Status) {
	if s.PE() >= d.rma.Size() || !d.heaps.Holds(s.Address(), length) {
		d.refuse("%s PE %d of %d at %s, length %d", what, s.PE(), d.rma.Size(), d.heaps.Describe(s.Address()), length)
		return nil, ring.OutOfRange
	}
	switch p := d.rma.Peer(s.PE()); {
	case p.Err() != nil:
		d.queue.cfg.Events.Undeliverable(p)
		return nil, ring.PeerLost
	case d.dropping:
		return nil, ring.Timeout
	default:
		d.peer = p
		return p, ring.OK
	}
}

// localEnd checks the slot that names the local end of the put or get that has begun.
func (d *decoder) localEnd(s ring.Slot, what, direction string) (at rma.Ref, ok bool) {
	rank, length, buffer := d.first.PE(), d.first.Value, ring.Request(s.Value).Length()
	if buffer == 0 {
		ok = d.heaps.Holds(s.Address(), length)
		if !ok {
			d.refuse("%s PE %d %s %s, length %d", what, rank, direction, d.heaps.Describe(s.Address()), length)
		}
		return rma.InHeap(s.Address()), ok
	}
	at = rma.Ref{Region: rma.FirstBuffer + rma.RegionID(buffer-1), Offset: s.Address()}
	ok = d.rma.Regions.KernelsMayUse(at, length)
	if !ok {
		d.refuse("%s PE %d %s offset %d, length %d, of buffer %d, which is too short or no longer registered",
			what, rank, direction, at.Offset, length, buffer-1)
	}
	return at, ok
}

func (d *decoder) admitPut(s ring.Slot, ticket uint64) bool {
	p, _ := d.target("put to", d.first, d.first.Value)
	from, valid := d.localEnd(s, "put to", "from")
	valid = valid && p != nil
	if !d.planned {
		if d.first.Op() == ring.OpPut {
			d.completion = d.replies.beginPut(ticket)
		}
		d.planned, d.put = true, rma.Put{}
		if valid {
			d.put = rma.Put{To: d.first.Address(), Length: d.first.Value, From: from}
			d.put.Plan(p)
		}
	}
	if valid && !d.put.Admit(p, d.completion) {
		return false
	}
	d.completion.Release()
	return true
}

// admitStaged admits a put from the ring's staging area.
func (d *decoder) admitStaged(s ring.Slot, ticket uint64) bool {
	length := s.StagedLength()
	if length > ring.MaxStaged {
		d.refuse("staged put to PE %d of %d bytes: the most is %d", s.PE(), length, ring.MaxStaged)
		return true
	}
	p, _ := d.target("put to", s, length)
	if p == nil {
		return true
	}
	if !d.planned {
		d.planned, d.put = true, rma.Put{To: s.Address(), Length: length, Data: d.replies.ring.Staged(s, ticket)}
		d.put.Plan(p)
	}
	before := p.Packed(s.Address())
	admitted := d.put.Admit(p, nil)
	d.filled = before < stagedBatch && p.Packed(s.Address()) >= stagedBatch
	return admitted
}

// admitGet admits a get into a heap or a registered buffer.
func (d *decoder) admitGet(s ring.Slot) bool {
	request := ring.Request(s.Value)
	var l *lease
	if request.WantsResponse() {
		l = d.replies.lease(request)
	}
	p, status := d.target("get from", d.first, d.first.Value)
	to, valid := d.localEnd(s, "get from", "to")
	if !valid {
		p, status = nil, ring.OutOfRange
	}
	if p != nil && !d.continueGet(p, rma.Get{From: d.first.Address(), Length: d.first.Value, To: to}, l) {
		return false
	}
	l.endCommand(request, status)
	return true
}

// admitFetch admits a get into a response cell.
func (d *decoder) admitFetch(s ring.Slot) bool {
	request := ring.Request(s.Value)
	l, length := d.replies.lease(request), request.Length()
	room := l.bytes
	if s.Op() == ring.OpFetchWord {
		room = d.replies.words[l.cell][:]
	}
	if request.At()+length > uint64(len(room)) {
		d.refuse("get from PE %d of %d bytes, at %d in a cell of %d", s.PE(), length, request.At(), len(room))
		l.endCommand(request, ring.OutOfRange)
		return true
	}
	p, status := d.target("get from", s, length)
	if p != nil && !d.continueGet(p, rma.Get{From: s.Address(), Length: length, Data: room[request.At():]}, l) {
		return false
	}
	l.endCommand(request, status)
	return true
}

// continueGet admits what remains of a get, which it plans at the first try.
func (d *decoder) continueGet(p *rma.Peer, whole rma.Get, l *lease) bool {
	if !d.planned {
		d.planned, d.get = true, whole
		d.get.Plan(p)
	}
	return d.get.Admit(p, l.completion())
}

// admitAtomic admits an atomic on the word that s names.
func (d *decoder) admitAtomic(s ring.Slot, op amo.Op, request ring.Request) bool {
	word := s.Address()
	var l *lease
	var old []byte
	if request.WantsResponse() {
		l = d.replies.lease(request)
		clear(d.replies.words[l.cell][:])
		old = d.replies.words[l.cell][:op.Kind.Size()]
	}
	if !op.Kind.Valid() || word&(op.Kind.Size()-1) != 0 {
		d.refuse("atomic %d on PE %d at offset %d, length %d: unknown, or not aligned", op.Kind, s.PE(), rma.OffsetOf(word), op.Kind.Size())
		l.endCommand(request, ring.OutOfRange)
		return true
	}
	p, status := d.target("atomic on", s, op.Kind.Size())
	if p != nil && !p.AdmitAtomic(word, op, old, l.completion()) {
		return false
	}
	l.endCommand(request, status)
	return true
}
