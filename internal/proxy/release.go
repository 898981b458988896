package proxy

import "github.com/warprail/warprail/internal/proxy/ring"

// listener is who waits for a release.
type listener uint8

const (
	aCaller listener = iota // looks for itself
	aTicket                 // a kernel's blocking put
	aLease                  // a kernel's get or atomic
)

// release counts what a blocking call still waits for: the pieces of a put that have yet to read
// their source, or the parts of a get that have yet to come. A kernel's call holds one count while
// it is being admitted. The methods take nil, for a call that does not block.
type release struct {
	pending   int
	listener  listener
	status    ring.Status
	abandoned bool // nobody waits any more, and the destination may be in other use
	open      bool // more of the lease's commands are to come
	cell      int
	lease     uint32
	ticket    uint64
	word      [8]byte // where a host caller's atomic is answered
}

func (r *release) hold() *release {
	if r != nil {
		r.pending++
	}
	return r
}

func (r *release) fail(status ring.Status) {
	if r != nil {
		r.status = status
	}
}

func (r *release) wanted() bool { return r == nil || !r.abandoned }

func (e *Engine) unhold(r *release) {
	if r == nil {
		return
	}
	switch r.pending--; {
	case r.pending != 0 || r.abandoned:
	case r.listener == aTicket:
		e.kernels.ring.Release(r.ticket)
	case r.listener == aLease:
		e.kernels.ring.Stamp(r.cell, r.lease, r.status)
	}
}

func (e *Engine) sourceRead(it *item) {
	e.unhold(it.release)
	it.release = nil
}

// newRelease gives a host caller one, which goes back to e.releases if the call succeeds.
func (e *Engine) newRelease() *release {
	if last := len(e.releases) - 1; last >= 0 {
		r := e.releases[last]
		e.releases = e.releases[:last]
		return r
	}
	return new(release)
}
