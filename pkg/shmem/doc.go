// Package shmem gives a job of processing elements (PEs) symmetric memory, and one-sided puts, gets
// and atomics on it from Go and from CUDA kernels.
//
// [Run] starts a job inside one process, and [Open] joins one that a launcher started. [Alloc]
// makes an [Array] at the same place in every PE's host or device heap. Go code calls the array's
// methods; a kernel takes [PE.Context] and the array as arguments, and includes <warprail/shmem.cuh>.
//
// # Order and completion
//
// The rules are OpenSHMEM 1.5's. Puts may be applied in any order until [PE.Fence] orders them or
// [PE.Quiet] or [PE.Barrier] completes them. A signal is seen only after its own data, and one
// goroutine's signals to one word take effect in the order issued.
//
// # Errors
//
// A call with a bad argument returns an error and changes no memory. Every wait ends when a peer is
// lost, the PE is closed or the timeout passes. A kernel's error and a peer's loss stick to the PE:
// Quiet, Barrier, Alloc, Free and SignalWait report them until [PE.Acknowledge].
package shmem

import "github.com/warprail/warprail/internal/errs"

// Errors to test for with errors.Is.
var (
	ErrPeerLost     = errs.ErrPeerLost     // a PE died, or closed while it was needed
	ErrTimeout      = errs.ErrTimeout      // a wait passed the PE's timeout or its context's deadline
	ErrOutOfRange   = errs.ErrOutOfRange   // a bad rank, index, length or pointer, or a full heap
	ErrMismatch     = errs.ErrMismatch     // the PEs made different collective calls, or differ in settings
	ErrNotSupported = errs.ErrNotSupported // a GPU, library or transport is missing
	ErrClosed       = errs.ErrClosed       // the PE is closed, or the array freed
)

// PeerError names the PE that an error concerns. Find it with errors.As.
type PeerError = errs.PeerError
