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

func (s socket) open() bool {
	var stat unix.Stat_t
	return unix.Fstat(s.fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK && stat.Ino == s.inode
}

// written counts the bytes that the socket has been given.
func (s socket) written() uint64 {
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return info.Bytes_sent - info.Bytes_retrans + uint64(info.Notsent_bytes)
}

// sockets lists the process's descriptors that match, or none without /proc.
func sockets(match func(fd int) bool) (found []socket) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && match(fd) {
			found = append(found, socket{fd, stat.Ino})
		}
	}
	return found
}

// listening is the address at which a TCP endpoint accepts connections.
func (e *endpoint) listening() netip.AddrPort {
	return netip.AddrPortFrom(sourceIP(e.offer), binary.BigEndian.Uint16(e.name[2:]))
}

// ownSockets lists the descriptors bound to the endpoint's address, which nothing else can share.
func (e *endpoint) ownSockets() []socket {
	if !e.provider.bindsIP || e.name == nil {
		return nil
	}
	own := e.listening()
	return sockets(func(fd int) bool { return tcpAddress(fd) == own })
}

func tcpAddress(fd int) netip.AddrPort {
	if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol != unix.IPPROTO_TCP {
		return netip.AddrPort{}
	}
	name, _ := unix.Getsockname(fd)
	return addrPort(name)
}

func peerAddress(fd int) netip.AddrPort {
	name, _ := unix.Getpeername(fd)
	return addrPort(name)
}

func addrPort(name unix.Sockaddr) netip.AddrPort {
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port))
	}
	return netip.AddrPort{}
}

func closeLeftovers(sockets []socket) (err error) {
	for _, s := range sockets {
		if s.open() {
			err = errors.Join(err, unix.Close(s.fd))
		}
	}
	return err
}
