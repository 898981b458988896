package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/stream"
)

// monitorPeriod is how often an open PE is checked for an error, and at most how often for a long wait.
const monitorPeriod = 200 * time.Millisecond

// monitor watches the open PE in the background, until stop is called. It ends the job for an error that
// no call reports, such as a kernel's, and logs the stall reports that the report signal and long waits call for.
func (p *process) monitor() (stop func()) {
	if sig, _ := config.ParseReportSignal(p.env.ReportSignal); sig != nil { // Load has checked it
		C.wr_catch_report_signal(C.int(sig.(syscall.Signal)))
		signalReporter.Store(p.pe.Reporter())
		serveReportSignal()
	}
	stopped := make(chan struct{})
	var monitoring sync.WaitGroup
	monitoring.Go(func() { watchWaits(p.pe, p.env.ReportAfter, stopped) })
	monitoring.Go(func() { watchErrors(p.pe, stopped) })
	return func() {
		signalReporter.Store(nil)
		close(stopped)
		monitoring.Wait()
	}
}

// signalReporter logs a stall report when the process gets the report signal. It is nil while no PE is open.
var signalReporter atomic.Pointer[core.Reporter]

var serveReportSignal = sync.OnceFunc(func() {
	go func() {
		for {
			C.wr_await_report()
			if reporter := signalReporter.Load(); reporter != nil {
				reporter.Log("signalled")
			}
		}
	}()
})

// watchErrors acts on an asynchronous error only when it sees it a second time, so that a call which is under
// way gets to report it first.
func watchErrors(pe *core.PE, stopped <-chan struct{}) {
	for seen := false; ; {
		select {
		case <-stopped:
			return
		case <-time.After(monitorPeriod):
		}
		err := pe.Engine().Errors.Err()
		exitIfAsked(err)
		if err != nil && seen && !bool(C.wr_has_handler()) {
			if call := stream.FailedCall(pe); call != "" {
				err = fmt.Errorf("%s: %w", call, err)
			}
			fail(fmt.Sprintf("PE %d: %v", pe.Rank(), err))
		}
		seen = err != nil
	}
}

// watchWaits reports the waits that have lasted for after, those of streams and kernels too.
func watchWaits(pe *core.PE, after time.Duration, stopped <-chan struct{}) {
	if after <= 0 {
		return
	}
	period := max(after/10, monitorPeriod) // a wait dump can miss a wait, and a later one then finds it
	for pause := period; ; {
		select {
		case <-stopped:
			return
		case <-time.After(pause):
		}
		waited := pe.Engine().Diag.LongestWait()
		pe.Reporter().LogLongWait(waited, after)
		pause = period
		if waited > 0 && waited < after {
			pause = min(period, after-waited)
		}
	}
}
