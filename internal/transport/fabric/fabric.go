// Package fabric implements transport.Endpoint on libfabric, which it loads at first use.
// Every provider takes the same code path, steered by the mode bits that it reports.
//
// provider.go finds a provider and a NIC, and endpoint.go opens it. What single providers need
// beyond that is in efa.go, shm.go, tcp.go and abandon.go.
package fabric

import "net/netip"

// LibraryEnv names the environment variable that gives the path of libfabric.so.1.
const LibraryEnv = "WARPRAIL_LIBFABRIC"

// Providers lists the names that Open accepts.
func Providers() []string { return []string{"tcp", "shm", "verbs", "efa", "efa-direct"} }

// Config says what to open.
type Config struct {
	// Provider is one of Providers.
	Provider string
	// Address is the local IP that tcp binds, loopback if zero. Other providers prefer the NIC that has it.
	Address netip.Addr
	// Device is the NIC to open, by the name that Devices gives it; empty takes the first. For tcp it
	// is an interface, which is bound at Address if it has that, and otherwise at an address of its own.
	Device string
	// MaxNotices, if it is not zero, is the caller's promise that no more notices than this ever await
	// its Poll. Peers must promise the same. On EFA a notice then needs no receive, if the NIC allows.
	MaxNotices int
}
