//go:build !nofabric

package fabric

import (
	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
)

// Carried implements transport.Meter on TCP, for a peer whose socket has been traced.
func (e *endpoint) Carried(number transport.Peer) uint64 {
	t := &e.peers[number].trace
	if e.closed || !t.found() {
		return 0
	}
	info, err := unix.GetsockoptTCPInfo(t.socket.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return info.Bytes_acked + info.Bytes_received
}
