package main

// #include "calls.h"
import "C"

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

// This file ends the job, with one message however many PEs fail.

const (
	askTime   = time.Second            // for the other PEs to answer
	flushTime = time.Second            // for a stream that a blocked thread has locked
	exitTime  = 5 * time.Second        // for the program's exit handlers
	headStart = 100 * time.Millisecond // of the PE that ends the job, which the launcher then names
	guardGap  = 200 * time.Millisecond
)

// Questions, each followed by a number. Those of pkg/shmem are JSON objects.
const (
	askClaim   = "claim "   // that PE would like to end the job; answer with the first that did
	askExit    = "exit "    // exit with that status
	askGathers = "gathers " // answer if that many AllGather calls have begun here
)

// exiting is a group whose members can end each other.
type exiting struct {
	bootstrap.Group
	first atomic.Int32 // 1 more than the first PE to claim the end
	stays bool         // Leave does nothing

	gathers atomic.Int64 // the AllGather calls that this PE has begun
}

func (g *exiting) Leave(note []byte) error {
	if g.stays {
		return nil
	}
	return g.Group.Leave(note)
}

// job is the present group, for any thread.
var job atomic.Pointer[exiting]

func newExiting(group bootstrap.Group) *exiting {
	g := &exiting{Group: group}
	g.Serve(func([]byte) []byte { return nil })
	job.Store(g)
	return g
}

func (g *exiting) Serve(answer func(question []byte) []byte) {
	g.Group.Serve(func(question []byte) []byte {
		if rank, ok := number(question, askClaim); ok {
			g.first.CompareAndSwap(0, int32(rank)+1)
			return strconv.AppendInt(nil, int64(g.first.Load()-1), 10)
		}
		if status, ok := number(question, askExit); ok {
			if !leaving.Swap(true) {
				time.AfterFunc(headStart, func() { quit(status) })
			}
			return nil
		}
		if n, ok := number(question, askGathers); ok {
			if g.gathers.Load() < int64(n) {
				return nil
			}
			return []byte("yes")
		}
		return answer(question)
	})
}

func number(text []byte, prefix string) (int, bool) {
	digits, ok := bytes.CutPrefix(text, []byte(prefix))
	n, err := strconv.Atoi(string(digits))
	return n, ok && err == nil
}

func (g *exiting) ask(prefix string, n int) [][]byte {
	ctx, cancel := context.WithTimeout(background, askTime)
	defer cancel()
	return g.Ask(ctx, strconv.AppendInt([]byte(prefix), int64(n), 10))
}

// speaks reports whether this PE is the one to say why the job ends. The lowest rank that answers decides.
func (g *exiting) speaks() bool {
	if g.first.Load() != 0 {
		return false
	}
	for _, answer := range g.ask(askClaim, g.Rank()) {
		if rank, ok := number(answer, ""); ok {
			return rank == g.Rank()
		}
	}
	return true
}

// leaving is set once it is settled that the process exits, and failing by its first failure.
var leaving, failing atomic.Bool

// quit runs none of the program's exit handlers, which might wait for a kernel or a peer.
func quit(status int) {
	time.AfterFunc(flushTime, func() { syscall.Exit(status) })
	C.wr_flush()
	syscall.Exit(status)
}

// fail does not return.
func fail(message string) {
	g := job.Load()
	if failing.Swap(true) {
		select {}
	}
	if !leaving.Load() && g != nil && !g.speaks() {
		time.Sleep(3 * askTime) // the one that speaks may die first
	}
	if leaving.Swap(true) {
		select {}
	}
	fmt.Fprintf(os.Stderr, "warprail: %s\n", message)
	if g != nil {
		g.ask(askExit, 1)
	}
	quit(1)
}

//export goFail
func goFail(message *C.char) { fail(C.GoString(message)) }

//export goEndOthers
func goEndOthers(status C.int) {
	if leaving.Swap(true) {
		select {}
	}
	if g := job.Load(); g != nil {
		g.ask(askExit, int(status))
	}
	time.AfterFunc(exitTime, func() { quit(int(status)) })
}

// exitIfAsked ends the job if err is a kernel's nvshmem_global_exit, which no handler is asked about.
func exitIfAsked(err error) {
	var status errs.Exit
	if errors.As(err, &status) {
		goEndOthers(C.int(status))
		quit(int(status))
	}
}

// reporter logs a stall report of the PE that is open.
var reporter atomic.Pointer[func(why string)]

var serveReports = sync.OnceFunc(func() {
	go func() {
		for {
			C.wr_await_report()
			if report := reporter.Load(); report != nil {
				(*report)("signalled")
			}
		}
	}()
})

// guard ends the job for an error that no call reports, such as a kernel's. It also logs the stall
// reports that the report signal and long waits call for.
func (p *process) guard() {
	if sig, _ := config.ParseReportSignal(p.env.ReportSignal); sig != nil { // Load has checked it
		C.wr_catch_report_signal(C.int(sig.(syscall.Signal)))
		reporter.Store(&p.Stalled)
		serveReports()
	}
	stop := make(chan struct{})
	var guarding sync.WaitGroup
	guarding.Go(func() { p.watchWaits(stop) })
	guarding.Go(func() {
		for seen := false; ; { // a call that is under way gets to report it first
			select {
			case <-stop:
				return
			case <-time.After(guardGap):
			}
			err := p.Engine.Trouble()
			exitIfAsked(err)
			if err != nil && seen && !bool(C.wr_has_handler()) {
				fail(fmt.Sprintf("PE %d: %v", p.pe.Rank(), err))
			}
			seen = err != nil
		}
	})
	p.closing = append(p.closing, func() error {
		reporter.Store(nil)
		close(stop)
		guarding.Wait()
		return nil
	})
}
