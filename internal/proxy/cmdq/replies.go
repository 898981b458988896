package cmdq

import (
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// replies tracks the kernels' calls that wait for a word from the proxy.
type replies struct {
	ring   Ring
	puts   [ring.ReleaseCells]blockingPut
	leases [ring.ResponseCells]*lease // each response cell's latest
}

// blockingPut is a kernel's put that waits until its source has been read.
type blockingPut struct {
	rma.Completion
	ring   Ring
	ticket uint64
}

// Completed releases the put's thread.
func (p *blockingPut) Completed() { p.ring.Release(p.ticket) }

// beginPut returns the completion of the put whose source slot has that ticket, with one count held. It
// returns nil while an earlier put has the same release cell.
func (r *replies) beginPut(ticket uint64) *rma.Completion {
	p := &r.puts[ticket%ring.ReleaseCells]
	if p.Pending() {
		return nil
	}
	*p = blockingPut{Completion: rma.Completion{Listener: p}, ring: r.ring, ticket: ticket}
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
	if l != nil && l.Pending() {
		l.Abandoned, l = true, nil
	}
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
