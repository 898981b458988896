package cudrv

// #include "shim.h"
import "C"

import (
	"errors"
	"sync"
)

// ErrReset is the error of a call on a context, or on anything made in it, after WasReset.
var ErrReset = errors.New("the GPU has been reset, as by cudaDeviceReset, which destroyed its memory and streams")

// WasReset reports whether the program has destroyed the context, with all that was made in it. Calls
// that release something then succeed, others give ErrReset, and Open returns a new context.
func (c *Context) WasReset() bool {
	return C.wr_cu_check_alive(c.handle) == C.WR_CUDA_ERROR_CONTEXT_IS_DESTROYED
}

var (
	privateMu sync.Mutex
	private   = map[int]C.wr_context{}
)

// privateContext returns a GPU's context for memory that must outlive a reset. Making or destroying one
// takes a tenth of a second or far more, so it is made at first use and lasts as long as the process.
func privateContext(ordinal int) (C.wr_context, error) {
	privateMu.Lock()
	defer privateMu.Unlock()
	handle, made := private[ordinal]
	if made {
		return handle, nil
	}
	if err := check("create a context", C.wr_cu_create_private(C.int(ordinal), &handle)); err != nil {
		return handle, err
	}
	private[ordinal] = handle
	return handle, nil
}

// checkRelease is check for a call that a reset leaves with nothing to do.
func checkRelease(op string, code C.int) error {
	if code == C.WR_CUDA_ERROR_CONTEXT_IS_DESTROYED {
		return nil
	}
	return check(op, code)
}
