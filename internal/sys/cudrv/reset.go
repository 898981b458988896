package cudrv

// #include "shim.h"
import "C"

import "errors"

// ErrReset is the error of a call on a context, or on anything made in it, after WasReset.
var ErrReset = errors.New("the GPU has been reset, as by cudaDeviceReset, which destroyed its memory and streams")

// WasReset reports whether the program has destroyed the context, with all that was made in it. Calls
// that release something then succeed, others give ErrReset, and Open returns a new context.
func (c *Context) WasReset() bool {
	return C.wr_cu_check_alive(c.handle) == C.WR_CUDA_ERROR_CONTEXT_IS_DESTROYED
}

// checkRelease is check for a call that a reset leaves with nothing to do.
func checkRelease(op string, code C.int) error {
	if code == C.WR_CUDA_ERROR_CONTEXT_IS_DESTROYED {
		return nil
	}
	return check(op, code)
}
