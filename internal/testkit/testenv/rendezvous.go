package testenv

import (
	"testing"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// Rendezvous returns an address on 127.0.0.1 at which rank 0 can listen. The port is reserved until
// the test ends.
//
// Opening a listener and closing it does not give a free port: another test can take the port, and a
// process that is being started holds a copy of the listener until its exec.
func Rendezvous(t testing.TB) string {
	t.Helper()
	return RendezvousAt(t, [4]byte{127, 0, 0, 1})
}

// RendezvousAt is Rendezvous on another loopback address.
func RendezvousAt(t testing.TB, ip [4]byte) string {
	t.Helper()
	holder, address, err := protocol.ReservePort(ip)
	if err != nil {
		t.Fatalf("reserve a port for the rendezvous: %v", err)
	}
	t.Cleanup(func() { _ = holder.Close() })
	return address
}
