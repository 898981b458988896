package main

// #include "calls.h"
import "C"

import (
	"errors"

	"github.com/warprail/warprail/pkg/shmem"
)

// codes is in the order of precedence, since an error may match several.
var codes = []struct {
	err  error
	code C.int
}{
	{shmem.ErrPeerLost, C.WARPRAIL_PEER_LOST}, {shmem.ErrTimeout, C.WARPRAIL_TIMEOUT}, {shmem.ErrMismatch, C.WARPRAIL_MISMATCH},
	{shmem.ErrOutOfRange, C.WARPRAIL_OUT_OF_RANGE}, {shmem.ErrNotSupported, C.WARPRAIL_NOT_SUPPORTED}, {shmem.ErrClosed, C.WARPRAIL_CLOSED},
}

func codeOf(err error) C.int {
	if err == nil {
		return 0
	}
	for _, c := range codes {
		if errors.Is(err, c.err) {
			return c.code
		}
	}
	return C.WARPRAIL_FAILED
}

// status is the result of a function in calls.h.
func status(err error) C.int {
	if err != nil {
		exitIfAsked(err)
		C.wr_note(C.CString(err.Error()))
	}
	return codeOf(err)
}

// refused reports whether all members have turned a collective call down, and none is the worse for it.
func (p *process) refused(err error) bool {
	return codeOf(err) == C.WARPRAIL_OUT_OF_RANGE && p.Engine.Trouble() == nil
}

//export goAcknowledge
func goAcknowledge(cleared *C.int) C.int {
	*cleared = codeOf(self.pe.Acknowledge())
	self.forgetLost()
	return 0
}
