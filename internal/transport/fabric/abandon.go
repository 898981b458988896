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
// Nothing says which socket that is, if the peer made the connection. So it is noted beforehand, as
// the one that grows during a post, when the traffic to the peer first is of a kind that can stick.

const (
	harmlessBytes = 32 << 10 // of sends, which a socket takes whether or not the peer reads
	maxTraces     = 16
	traceEvery    = 200 * time.Microsecond // while the provider refuses, as it does until it has connected
)

// trace is the search for a peer's socket.
type trace struct {
	left   int // tries; zero once it is found, and on other providers
	bytes  uint64
	next   time.Time      // of a post, after a refusal
	retry  time.Time      // of a try, after one that found the provider's queue blocked
	remote netip.AddrPort // where the peer listens
	socket socket         // its inode is zero until it is found
}

func newTrace(name []byte) trace {
	ip, _ := netip.AddrFromSlice(name[4:8])
	if binary.NativeEndian.Uint16(name) == unix.AF_INET6 {
		ip, _ = netip.AddrFromSlice(name[8:24])
	}
	return trace{left: maxTraces, remote: netip.AddrPortFrom(ip, binary.BigEndian.Uint16(name[2:]))}
}

// wantsTrace counts an operation, and reports whether it must go through postTraced.
func (e *endpoint) wantsTrace(op *transport.Op) bool {
	if op.Kind == transport.Recv || int(op.Peer) >= len(e.peers) || e.peers[op.Peer].trace.left == 0 {
		return false
	}
	t := &e.peers[op.Peer].trace
	t.bytes += op.Length + 64 // with about a header
	sticky := t.bytes > harmlessBytes || op.Kind == transport.Read || op.Flags&transport.Delivered != 0
	return sticky && time.Now().After(t.retry)
}

// postTraced posts one operation, and notes the socket that it went to.
func (e *endpoint) postTraced(op *transport.Op) (accepted bool, err error) {
	t := &e.peers[op.Peer].trace
	if time.Now().Before(t.next) {
		return false, nil
	}
	if accepted, err = e.prepare(op, &e.c.ops[0]); !accepted {
		return false, err
	}
	own := e.listening()
	candidates := sockets(func(fd int) bool {
		far := peerAddress(fd)
		return far == t.remote || far.Addr() == t.remote.Addr() && tcpAddress(fd) == own
	})
	before := map[socket]uint64{}
	for _, s := range candidates {
		before[s] = s.written()
	}
	if C.wr_post(e.handle(), 1); e.c.result == 0 {
		t.next = time.Now().Add(traceEvery)
		return false, e.refused(e.c.ops[:1])
	}
	t.retry = time.Now().Add(time.Millisecond << (maxTraces - t.left))
	t.left--
	if grown := slices.DeleteFunc(candidates, func(s socket) bool { return s.written() == before[s] }); len(grown) == 1 {
		t.left, t.socket = 0, grown[0]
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

func (e *endpoint) cut(number transport.Peer) {
	p := &e.peers[number]
	if p.abandoned = true; p.inFlight > 0 && p.trace.socket.inode != 0 && p.trace.socket.open() {
		_ = unix.Shutdown(p.trace.socket.fd, unix.SHUT_RDWR) // it fails if the connection has ended already
	}
}
