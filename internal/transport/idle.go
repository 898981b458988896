package transport

import "github.com/warprail/warprail/internal/idle"

// Idler is an Endpoint whose user can sleep until it has work. The user calls the probe that Idle
// returns from C, and that counts as using the endpoint.
type Idler interface {
	// Idle says how to watch the endpoint. The result is valid until the next Poll or Close.
	Idle() idle.Fabric
}
