package main

// #include "calls.h"
import "C"

import (
	"errors"

	"github.com/warprail/warprail/internal/errs"
)

// codes is in the order of precedence, since an error may match several.
var codes = []struct {
	err  error
	code C.int
}{
	{errs.ErrPeerLost, C.WARPRAIL_PEER_LOST}, {errs.ErrTimeout, C.WARPRAIL_TIMEOUT}, {errs.ErrMismatch, C.WARPRAIL_MISMATCH},
	{errs.ErrOutOfRange, C.WARPRAIL_OUT_OF_RANGE}, {errs.ErrNotSupported, C.WARPRAIL_NOT_SUPPORTED}, {errs.ErrClosed, C.WARPRAIL_CLOSED},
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

// status is the result of a function in calls.h. It keeps an error's message for C to report.
func status(err error) C.int {
	if err != nil {
		exitIfAsked(err)
		C.wr_keep_message(C.CString(err.Error()))
	}
	return codeOf(err)
}

// refused reports whether all members have refused a collective call's arguments, with no error left sticking.
func (p *process) refused(err error) bool {
	return codeOf(err) == C.WARPRAIL_OUT_OF_RANGE && p.pe.Engine().Errors.Err() == nil
}

//export goAcknowledge
func goAcknowledge(cleared *C.int) C.int {
	*cleared = codeOf(self.pe.Acknowledge())
	markLostPeersClosed(self.pe)
	return 0
}
