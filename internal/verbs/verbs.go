// Package verbs implements transport.Endpoint on rdma-core, which it loads at first use: reliable
// connections (RC) on InfiniBand and RoCE, and scalable reliable datagrams (SRD) on EFA.
package verbs

// Config selects a NIC. The zero Config takes the first usable port.
type Config struct {
	// Device is "name" or "name:port".
	Device string
	// GIDIndex overrides the choice from the port's GID table.
	GIDIndex *int
}
