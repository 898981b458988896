//go:build !nofabric

package fabric

/*
#include <stdlib.h>
#include "endpoint.h"
*/
import "C"

import (
	"errors"
	"strings"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
)

// closeGrace bounds how long Close polls, on providers that cannot safely abandon operations.
const closeGrace = 100 * time.Millisecond

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	if e.shm != nil {
		return e.closeShm()
	}
	if e.memory.started() && strings.HasSuffix(e.info.Provider, "ofi_rxm") && !e.drainRxm() {
		// Without its regions the endpoint can reach no memory of ours, so it is left open.
		e.closed = true
		return e.memory.regions.CloseAll()
	}
	e.closed = true
	sockets := e.ownSockets()
	var err error
	// Operations must stop before their regions go, unless the regions are bound to the endpoint.
	if !e.memory.hasMode(C.FI_MR_ENDPOINT) {
		if rc := C.wr_stop(e.c); rc != 0 {
			err = &Error{Op: "close the endpoint", Code: int(-rc)}
		}
	}
	err = errors.Join(err, e.memory.regions.CloseAll(), e.release())
	if err != nil {
		return err
	}
	return closeLeftovers(sockets)
}

// drainRxm cancels the receives, waits for every operation to end, and reports whether they all did.
// Only then is it safe to close the provider's endpoint: rxm frees a connection and then handles the
// completions left on it, which crashes if one of them calls for a reply.
func (e *endpoint) drainRxm() bool {
	for i, s := range e.slots.all {
		if s.kind == transport.Recv {
			C.wr_cancel(e.c, C.int(i))
		}
	}
	return e.drain(e.slots.allFree)
}

// drain polls, and discards the completions, until none has come for a millisecond and done is true.
// It reports whether that happened within closeGrace.
func (e *endpoint) drain(done func() bool) bool {
	var discard [64]transport.Completion
	start := time.Now()
	for active := start; ; {
		before := time.Now()
		n, err := e.Poll(discard[:])
		switch {
		case err != nil || before.Sub(start) > closeGrace:
			return false
		case n > 0:
			active = time.Now()
		case before.Sub(active) > time.Millisecond && done():
			return true
		default:
			time.Sleep(50 * time.Microsecond)
		}
	}
}

// release frees all that is left of a closed endpoint.
func (e *endpoint) release() error {
	rc := C.wr_close(e.c)
	C.free(unsafe.Pointer(e.c))
	e.offers.free()
	e.c, e.offers, e.offer = nil, nil, nil
	e.memory.c, e.memory.offer = nil, nil
	if rc != 0 {
		return &Error{Op: "close the endpoint", Code: int(-rc)}
	}
	return nil
}
