package cmdq

import (
	"encoding/binary"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// replies tracks the kernels' calls that wait for a word from the proxy.
type replies struct {
	ring      Ring
	puts      [ring.ReleaseCells]releaseCell
	sparePuts *blockingPut
	leases    [ring.ResponseCells]*lease // each response cell's last, but for those in runs
	words     *[ring.ResponseCells][8]byte
	latest    [ring.ResponseCells]cellUse
	spare     []*wordRun
}

// cellUse is the latest lease of a response cell.
type cellUse struct {
	number uint32
	inRun  bool
}

// wordRun is a run of leases whose responses are each a word. They share one pending read.
type wordRun struct {
	rma.WordRequests
	replies *replies
}

// admitWords admits leading commands as a run, and returns the number of their slots, which may be zero.
func (r *replies) admitWords(p *rma.Peer, slots []ring.Slot) int {
	if len(r.spare) == 0 {
		run := &wordRun{replies: r}
		run.Listener, r.spare = run, append(r.spare, run)
	}
	run := r.spare[len(r.spare)-1]
	n := p.AdmitRequests(slots, &run.WordRequests)
	if n == 0 {
		return 0
	}
	r.spare = r.spare[:len(r.spare)-1]
	for _, q := range run.Requests {
		use := &r.latest[q.Cell()]
		if !use.inRun {
			r.abandon(q.Cell())
		}
		use.number, use.inRun = q.Lease(), true
	}
	return n
}

// Completed fills and stamps the cells that have had no later lease.
func (run *wordRun) Completed() {
	r, status, results := run.replies, ring.OK, run.Results
	if run.Failed {
		status, run.Failed = ring.PeerLost, false
	}
	for _, q := range run.Requests {
		if use := &r.latest[q.Cell()]; use.inRun && use.number == q.Lease() {
			// The kernel compares the whole word to tell whether an atomic is a poll, so the rest is zero.
			binary.LittleEndian.PutUint64(r.words[q.Cell()][:], binary.LittleEndian.Uint64(results[:8])&(1<<(8*q.Size)-1))
			r.ring.Respond(q.Cell(), q.Lease(), status)
		}
		results = results[q.Size:]
	}
	r.spare = append(r.spare, run)
}

// abandon keeps the cell's last lease from writing it, if that is still pending.
func (r *replies) abandon(cell int) {
	if l := r.leases[cell]; l != nil && l.Pending() {
		l.Abandoned, r.leases[cell] = true, nil
	}
}

// blockingPut is a kernel's put that waits until its source has been read.
type blockingPut struct {
	rma.Completion
	replies *replies
	ticket  uint64
	next    *blockingPut // with the same release cell, or among the spare ones
}

// releaseCell lists the puts that wait on one cell, in the order of their tickets. Releasing one releases
// those before it too, so each waits for its turn.
type releaseCell struct{ first, last *blockingPut }

// Completed releases the threads of the cell's first puts, as far as they have read their sources.
func (p *blockingPut) Completed() {
	r := p.replies
	cell := &r.puts[p.ticket%ring.ReleaseCells]
	for cell.first != nil && !cell.first.Pending() {
		done := cell.first
		r.ring.Release(done.ticket)
		cell.first, done.next, r.sparePuts = done.next, r.sparePuts, done
	}
}

// beginPut returns the completion of the put whose source slot has that ticket, with one count held.
func (r *replies) beginPut(ticket uint64) *rma.Completion {
	p := r.sparePuts
	if p == nil {
		p = new(blockingPut)
	}
	r.sparePuts = p.next
	*p = blockingPut{Completion: rma.Completion{Listener: p}, replies: r, ticket: ticket}
	if cell := &r.puts[ticket%ring.ReleaseCells]; cell.first == nil {
		cell.first, cell.last = p, p
	} else {
		cell.last.next, cell.last = p, p
	}
	return p.Hold()
}

// lease is one use of a response cell, by a kernel's gets or its atomic. The methods take nil, for a
// command that wants no response.
type lease struct {
	rma.Completion
	ring   Ring
	cell   int
	bytes  []byte // the cell's
	number uint32
	status ring.Status
	open   bool // more of its commands are to come; it holds one count until the last
}

// Completed stamps the cell, which ends the thread's wait.
func (l *lease) Completed() {
	if l.Failed {
		l.status = ring.PeerLost
	}
	l.ring.Respond(l.cell, l.number, l.status)
}

// lease returns the lease of a command. A new one ends the use of the cell for the last.
func (r *replies) lease(q ring.Request) *lease {
	l := r.leases[q.Cell()]
	if l != nil && l.open && l.number == q.Lease() {
		return l
	}
	r.abandon(q.Cell())
	l, r.latest[q.Cell()] = r.leases[q.Cell()], cellUse{}
	if l == nil {
		l = &lease{ring: r.ring, cell: q.Cell(), bytes: r.ring.ResponseCell(q.Cell())}
		l.Listener, r.leases[q.Cell()] = l, l
	}
	l.number, l.status, l.open, l.Failed = q.Lease(), ring.OK, true, false
	l.Hold()
	return l
}

func (l *lease) completion() *rma.Completion {
	if l == nil {
		return nil
	}
	return &l.Completion
}

// endCommand follows a command that has been admitted, or dropped with that status.
func (l *lease) endCommand(q ring.Request, status ring.Status) {
	if l == nil {
		return
	}
	if status != ring.OK {
		l.status = status
	}
	if q.WantsResponse() {
		l.open = false
		l.Release()
	}
}
