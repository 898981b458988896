// Package verbs implements transport.Endpoint on rdma-core, which it loads at first use: reliable
// connections (RC) on InfiniBand and RoCE, and scalable reliable datagrams (SRD) on EFA.
//
// An endpoint is built of a port (port.go), its objects on the NIC (queues.go) and its connections to
// each peer (connection.go). With RC, a handshake (handshake.go) starts each connection, and goroutines
// make the calls that can block (setup.go). Another reads the device's events (events.go).
package verbs

import (
	"log/slog"

	"github.com/warprail/warprail/internal/config"
)

// Config selects a NIC. The zero Config takes the first usable port.
type Config struct {
	// Device is "name" or "name:port".
	Device string
	// NIC replaces some of the environment's settings. The list of allowed NICs is the caller's to apply.
	NIC config.NICChoice
	// Unordered keeps writes off the queue pair of sends, so that a Send which waits for a Recv holds up
	// no write. Otherwise an RC endpoint with one queue pair for each peer declares Info.Ordered.
	Unordered bool
	// Logger is told of the device's events, and at debug level of each connection. Nil discards that.
	Logger *slog.Logger
}

// The environment variables that name the libraries.
const (
	LibraryEnv     = "WARPRAIL_LIBIBVERBS" // the path of libibverbs.so.1
	EFALibraryEnv  = "WARPRAIL_LIBEFA"     // the path of libefa.so.1
	MLX5LibraryEnv = "WARPRAIL_LIBMLX5"    // the path of libmlx5.so.1
)
