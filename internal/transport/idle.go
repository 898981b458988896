package transport

import "unsafe"

// Idle tells a sleeper how to notice that an endpoint has work, without returning to Go.
type Idle struct {
	// Probe is a C function, int (*)(void *arg). It advances the fabric, and returns non-zero if
	// Poll may have work. Otherwise FD, if there is one, becomes readable when that changes.
	Probe, Arg unsafe.Pointer
	FD         int // -1 for none: call Probe now and then
}

// Idler is an Endpoint that can be watched from C. Calling Probe counts as using the endpoint.
type Idler interface {
	// Idle's result is valid until the next Poll or Close.
	Idle() Idle
}
