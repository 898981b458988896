package transport

import "github.com/warprail/warprail/internal/idle"

// Idler is an Endpoint that can be watched from C. Calling Probe counts as using the endpoint.
type Idler interface {
	// Idle's result is valid until the next Poll or Close.
	Idle() idle.Fabric
}
