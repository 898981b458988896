// Package verbs implements transport.Endpoint on rdma-core, which it loads at first use: reliable
// connections (RC) on InfiniBand and RoCE, and scalable reliable datagrams (SRD) on EFA.
//
// An endpoint is built of a port (port.go), its objects on the NIC (queues.go), two connections to
// each peer (connection.go) and, with RC, the handshake that sets those up (handshake.go).
package verbs

// Config selects a NIC. The zero Config takes the first usable port.
type Config struct {
	// Device is "name" or "name:port".
	Device string
	// GIDIndex overrides the choice from the port's GID table.
	GIDIndex *int
}

// The environment variables that the package reads.
const (
	LibraryEnv    = "WARPRAIL_LIBIBVERBS" // the path of libibverbs.so.1
	EFALibraryEnv = "WARPRAIL_LIBEFA"     // the path of libefa.so.1
	GIDIndexEnv   = "WARPRAIL_GID_INDEX"  // stands for Config.GIDIndex where that is nil
)
