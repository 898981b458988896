//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
)

// TCP never gives up on a paused peer, and takes a quarter of an hour over one that is cut off. All
// that time the operations to it keep their buffers, and libfabric has no call that ends them. So
// Abandon shuts down the peer's socket, and the provider fails them.
//
// Nothing says which socket that is, if the peer made the connection. So it is found beforehand: one
// operation is posted alone, and the socket whose count of written bytes grows meanwhile is the
// peer's. That is done once the traffic to the peer is of a kind that a paused peer would hold up.

const (
	harmlessBytes = 32 << 10 // of sends, which a socket takes whether or not the peer reads
	maxTraces     = 16
	traceEvery    = 200 * time.Microsecond // while the provider refuses, as it does until it has connected
)

// socketTrace is the search for a peer's socket.
type socketTrace struct {
	triesLeft int            // zero once it is found, and on other providers
	bytes     uint64         // offered to the peer so far
	nextPost  time.Time      // of a traced operation that the provider has refused
	nextTry   time.Time      // after a try that was posted and did not show the socket
	remote    netip.AddrPort // where the peer listens
	socket    socket         // its inode is zero until it is found
}

// newSocketTrace takes the peer's address, which is a sockaddr.
func newSocketTrace(name []byte) socketTrace {
	ip, _ := netip.AddrFromSlice(name[4:8])
	if binary.NativeEndian.Uint16(name) == unix.AF_INET6 {
		ip, _ = netip.AddrFromSlice(name[8:24])
	}
	return socketTrace{triesLeft: maxTraces, remote: netip.AddrPortFrom(ip, binary.BigEndian.Uint16(name[2:]))}
}

// due counts an operation, and reports whether to try the search with it.
func (t *socketTrace) due(op *transport.Op) bool {
	t.bytes += op.Length + 64 // with about a header
	needsPeer := t.bytes > harmlessBytes || op.Kind == transport.Read || op.Flags&transport.Delivered != 0
	return needsPeer && time.Now().After(t.nextTry)
}

// try calls post, which reports whether the provider took its operation, and notes the socket that
// the operation went to. own is where this endpoint listens.
func (t *socketTrace) try(own netip.AddrPort, post func() bool) (accepted bool) {
	candidates := sockets(func(fd int) bool {
		far := peerAddress(fd)
		return far == t.remote || far.Addr() == t.remote.Addr() && tcpAddress(fd) == own
	})
	before := map[socket]uint64{}
	for _, s := range candidates {
		before[s] = s.written()
	}
	if !post() {
		t.nextPost = time.Now().Add(traceEvery)
		return false
	}
	t.nextTry = time.Now().Add(time.Millisecond << (maxTraces - t.triesLeft))
	t.triesLeft--
	grown := slices.DeleteFunc(candidates, func(s socket) bool { return s.written() == before[s] })
	if len(grown) == 1 {
		t.triesLeft, t.socket = 0, grown[0]
	}
	return true
}

// found reports whether the peer's socket is known, and still open.
func (t *socketTrace) found() bool { return t.socket.inode != 0 && t.socket.open() }

// wantsTrace reports whether an operation, not yet checked, must go through postTraced.
func (e *endpoint) wantsTrace(op *transport.Op) bool {
	if op.Kind == transport.Recv || int(op.Peer) >= len(e.peers) {
		return false
	}
	t := &e.peers[op.Peer].trace
	return t.triesLeft != 0 && t.due(op)
}

// postTraced posts one operation, and uses it to search for its peer's socket.
func (e *endpoint) postTraced(op *transport.Op) (accepted bool, err error) {
	t := &e.peers[op.Peer].trace
	if time.Now().Before(t.nextPost) {
		return false, nil
	}
	accepted, err = e.prepare(op, &e.c.ops[0])
	if !accepted {
		return false, err
	}
	accepted = t.try(e.listening(), func() bool {
		C.wr_post(e.handle(), 1)
		return e.c.result != 0
	})
	if !accepted {
		return false, e.refused(e.c.ops[:1])
	}
	return true, nil
}

// Abandon implements transport.Abandoner.
func (e *endpoint) Abandon(number transport.Peer) {
	if e.closed {
		return
	}
	if p := &e.peers[number]; e.shm != nil && orphaned(p.file) {
		p.closed.Store(1) // it may have died with its lock held, which a post would wait for
	}
	e.abandoned.Add(number)
}

// disconnect refuses new operations to an abandoned peer, and on TCP fails those in flight.
func (e *endpoint) disconnect(number transport.Peer) {
	p := &e.peers[number]
	p.abandoned = true
	if e.slots.inFlight[number] > 0 && p.trace.found() {
		_ = unix.Shutdown(p.trace.socket.fd, unix.SHUT_RDWR) // it fails if the connection has ended already
	}
}
