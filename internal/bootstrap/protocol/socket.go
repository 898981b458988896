package protocol

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// MaxRedialPause is the longest pause between two tries to connect to a rank.
const MaxRedialPause = 200 * time.Millisecond

// Listen opens a free TCP port of address.
func Listen(address netip.Addr) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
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
