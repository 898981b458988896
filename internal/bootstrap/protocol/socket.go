package protocol

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// MaxRedialPause is the longest pause between two tries to connect to a rank.
const MaxRedialPause = 200 * time.Millisecond

// Listen opens a free TCP port of address.
func Listen(address netip.Addr) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
}

// ReservePort holds a free TCP port of an IPv4 address without listening, until holder is closed. The
// kernel then gives the port to nobody who asks for any free one, while rank 0, which asks for it by
// number, can bind it as often as it likes.
func ReservePort(ip [4]byte) (holder *os.File, address string, err error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, "", err
	}
	holder = os.NewFile(uintptr(fd), "rendezvous port")
	bindErr := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: ip})
	shareErr := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	name, err := syscall.Getsockname(fd)
	if err := errors.Join(bindErr, shareErr, err); err != nil {
		return nil, "", errors.Join(err, holder.Close())
	}
	port := uint16(name.(*syscall.SockaddrInet4).Port)
	return holder, netip.AddrPortFrom(netip.AddrFrom4(ip), port).String(), nil
}

// AddressOf returns the address of a listener, with IPv4 in its short form.
func AddressOf(listener *net.TCPListener) netip.AddrPort {
	at := listener.Addr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// EncodeAddress returns an address as a blob.
func EncodeAddress(at netip.AddrPort) []byte {
	blob, _ := at.MarshalBinary() // cannot fail
	return blob
}

// DecodeAddress parses a blob from EncodeAddress.
func DecodeAddress(blob []byte) (at netip.AddrPort, ok bool) {
	err := at.UnmarshalBinary(blob)
	return at, err == nil && at.IsValid() && len(blob) <= 64
}

// Dialer returns a dialer that sets SO_REUSEADDR. While nobody listens at the rendezvous, the kernel can
// give a connect that very port as its source, and the socket's TIME_WAIT would otherwise keep rank 0
// from binding the port for a minute.
func Dialer() *net.Dialer {
	return &net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		control := raw.Control(func(fd uintptr) {
			err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
		})
		return errors.Join(control, err)
	}}
}

// WhyEnded explains the end of a connection whose peer had not said that it was leaving.
func WhyEnded(err error) string {
	if errors.Is(err, io.EOF) {
		return "its process ended or closed its connection"
	}
	return "its connection broke: " + err.Error()
}
