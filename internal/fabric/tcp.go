//go:build !nofabric

package fabric

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// The TCP provider forgets a connection that it has accepted but not yet heard from, if the endpoint
// closes in between. So Close notes the sockets on the endpoint's port, and closes those left over.

// socket is a descriptor, with the inode that tells whether it still means the same socket.
type socket struct {
	fd    int
	inode uint64
}

// ownSockets lists the descriptors bound to the endpoint's address, which nothing else can share.
func (e *endpoint) ownSockets() (own []socket) {
	if !e.offers.provider.bindsIP || e.name == nil {
		return nil
	}
	address := netip.AddrPortFrom(sourceIP(e.offer), binary.BigEndian.Uint16(e.name[2:]))
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, the provider's own clean-up must do
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && tcpAddress(fd) == address {
			own = append(own, socket{fd, stat.Ino})
		}
	}
	return own
}

func tcpAddress(fd int) netip.AddrPort {
	if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol != unix.IPPROTO_TCP {
		return netip.AddrPort{}
	}
	switch name, _ := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port))
	}
	return netip.AddrPort{}
}

func closeLeftovers(sockets []socket) (err error) {
	for _, s := range sockets {
		var stat unix.Stat_t
		if unix.Fstat(s.fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK && stat.Ino == s.inode {
			err = errors.Join(err, unix.Close(s.fd))
		}
	}
	return err
}
