// Package proxy carries one PE's operations to its peers, and applies theirs. An Engine is composed of
// the packages beneath this one:
//
//	progress  the mutex, the proxy goroutine and the waits: who runs a step, and when
//	cmdq      the kernels' ring and the host queue, with one decoder
//	rma       routes, work requests, fence and quiet, memory regions and buffer pools
//	channel   each peer's sequence numbers, windows, keepalive and life cycle
//	apply     the ways of storing what arrives
//	wire      the message format
//	ring      the layout that kernels share with the host
//	asyncerr  the sticky error
//	diag      the wording of timeouts, faults and stall reports
//
// This package adds what blocks or keeps time: a host caller's operations, the timers of the keepalive,
// and closing. One step, in step.go, does everything that can be done without waiting. No driver call is
// made under the mutex. docs/internals.md follows a put through all of it.
package proxy
