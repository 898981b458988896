package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// counts is a number of work requests for each queue that can be waited for.
type counts [readQueue]uint64

// request is a work request: one message, or one fragment of a long put or get.
type request struct {
	next  *request
	queue *sendQueue
	route *route
	id    uint32 // its index in the table, which the fabric's completion carries
	after counts // what it must follow
	epoch *epoch // nil for a sync message, a hint or a response, which no quiet waits for
	// These are told when a put has read its source, or a get is complete. A get has one, which may be
	// nil, for each of its local parts.
	completions []*Completion

	pool   *pool // where its buffer is from; nil while it has none
	buffer uint32
	length uint64 // of a fragment's data, or of a sealed message's records
	fragment
	spilled  int    // the bytes that it has taken beyond its peer's share
	bytesPut uint64 // of a message: the peer's count when it was opened

	busy    bool // the fabric or the GPU is using it
	done    bool // it can be retired, once those ahead of it have been
	dropped bool // it was retired while busy, and is recycled when that ends
}

// fragment is the part of a request that most messages lack.
type fragment struct {
	remote      uint64         // its address at the peer
	local       Ref            // and here, if it lies in a region
	data        []byte         // a get's destination, if the CPU can address it; or the records of a spilled message
	key         *transport.Key // of the memory that a served fragment goes to, unless that is the peer's first buffers
	fenced      bool           // it must follow the records before it in its channel
	localParts  []apply.Part   // if it gathers several transfers: where they lie in the local region
	remoteParts []apply.Part   // and in the peer's heap

	record [wire.RecordSize + 8]byte // of a signal that this PE stores itself
}

func (r *request) layer() *Layer { return r.queue.peer.layer }

func (r *request) isMessage() bool {
	m := r.route.method
	return m == bySend || m == byHostApply || m == byDeviceApply
}

func (r *request) isGet() bool { return r.queue.id == readQueue || r.queue.id == deviceReadQueue }

// isProxied reports whether a caller's load or store could overtake the request.
func (r *request) isProxied() bool { return r.queue.peer.Mapped != nil && r.queue.id < readQueue }

// bufferStart is where the bytes start in the buffer. A get's are aligned like its source, so that no
// copy splits a word.
func (r *request) bufferStart() uint32 {
	if r.isGet() {
		return r.buffer + uint32(r.remote%8)
	}
	return r.buffer
}

// buffered returns the bytes of a fragment that has a bounce buffer.
func (r *request) buffered() []byte { return r.layer().buffers.bytes(r.bufferStart(), int(r.length)) }

// registered is where the NIC finds a fragment's bytes.
func (r *request) registered() (region transport.Region, offset uint64) {
	if r.pool != nil {
		return r.layer().buffers.registered(r.bufferStart())
	}
	return r.layer().Segments.registered(r.local)
}

// localAddress is where the GPU sees a fragment's local end.
func (r *request) localAddress() uint64 { return r.layer().Regions.address(r.local) }

// release tells the caller that a put's source may change, or that a get is over.
func (r *request) release() {
	for _, c := range r.completions {
		c.Release()
	}
	r.completions = slices.Delete(r.completions, 0, len(r.completions))
}

// notify has the request tell a completion, which may be nil. A put lists only those that it must tell, since
// it may merge millions of transfers.
func (r *request) notify(c *Completion) {
	if n := len(r.completions); r.isGet() || c != nil && (n == 0 || r.completions[n-1] != c) {
		r.completions = append(r.completions, c.Hold())
	}
}

// wanted reports whether any of a get's destination may still be written.
func (r *request) wanted() bool { return slices.ContainsFunc(r.completions, (*Completion).wanted) }

// releaseBuffer gives back the bounce buffer of a staged fragment.
func (r *request) releaseBuffer() {
	r.pool.put(r.buffer)
	r.pool = nil
	r.queue.peer.staged--
}

// finish notes that the fabric or the GPU has stopped using the request, and whether it succeeded.
func (r *request) finish(ok bool) {
	r.busy, r.done = false, ok
	if r.dropped {
		r.layer().requests.recycle(r)
	} else {
		r.queue.retireDone()
	}
}

// requestTable recycles requests, and finds them by the id that a completion carries.
type requestTable struct {
	all       []*request
	free      *request
	live      int
	reads     int // pending reads
	fragments [queueCount]int
	retired   uint64
}

// get returns a request of which only the id is set.
func (t *requestTable) get() *request {
	r := t.free
	if r == nil {
		r = &request{id: uint32(len(t.all))}
		t.all = append(t.all, r)
	}
	t.free = r.next
	t.live++
	*r = request{id: r.id, completions: r.completions, fragment: fragment{localParts: r.localParts[:0], remoteParts: r.remoteParts[:0]}}
	return r
}

func (t *requestTable) recycle(r *request) {
	if r.pool != nil {
		r.pool.put(r.buffer)
	}
	r.busy, r.data = false, nil
	r.next, t.free = t.free, r
}
