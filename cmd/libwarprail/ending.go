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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/errs"
)

// This file ends the job, with one message however many PEs fail.

const (
	queryTime = time.Second            // for the other PEs to respond
	flushTime = time.Second            // for a stream that a blocked thread has locked
	exitTime  = 5 * time.Second        // for the program's exit handlers
	headStart = 100 * time.Millisecond // for the PE that ends the job to exit first, so that the launcher names it
)

// Queries that PEs send each other out of band, each followed by a number. Core's are JSON objects.
const (
	queryReporter = "reporter " // that PE has failed; respond with the first that has said so, which reports for the job
	queryExit     = "exit "     // exit with that status
	queryGathers  = "gathers "  // respond if that many AllGather calls have begun here
)

// jobGroup is a group whose members can make each other exit.
type jobGroup struct {
	bootstrap.Group
	reporter       atomic.Int32 // 1 more than the first PE that has told this one of its failure
	keepMembership bool         // Leave does nothing

	gathers atomic.Int64 // the AllGather calls that this PE has begun
}

func (g *jobGroup) Leave(note []byte) error {
	if g.keepMembership {
		return nil
	}
	return g.Group.Leave(note)
}

// job is the present group, for any thread.
var job atomic.Pointer[jobGroup]

func newJobGroup(group bootstrap.Group) *jobGroup {
	g := &jobGroup{Group: group}
	g.Serve(func([]byte) []byte { return nil })
	job.Store(g)
	return g
}

func (g *jobGroup) Serve(respond func(query []byte) []byte) {
	g.Group.Serve(func(query []byte) []byte {
		if rank, ok := number(query, queryReporter); ok {
			g.reporter.CompareAndSwap(0, int32(rank)+1)
			return strconv.AppendInt(nil, int64(g.reporter.Load()-1), 10)
		}
		if status, ok := number(query, queryExit); ok {
			if !leaving.Swap(true) {
				time.AfterFunc(headStart, func() { quit(status) })
			}
			return nil
		}
		if n, ok := number(query, queryGathers); ok {
			if g.gathers.Load() < int64(n) {
				return nil
			}
			return []byte("yes")
		}
		return respond(query)
	})
}

// number parses the number that follows a prefix.
func number(text []byte, prefix string) (int, bool) {
	digits, ok := bytes.CutPrefix(text, []byte(prefix))
	n, err := strconv.Atoi(string(digits))
	return n, ok && err == nil
}

func (g *jobGroup) query(prefix string, n int) [][]byte {
	ctx, cancel := context.WithTimeout(background, queryTime)
	defer cancel()
	return g.Query(ctx, strconv.AppendInt([]byte(prefix), int64(n), 10))
}

// isReporter reports whether this PE is the one to say why the job ends. The lowest rank that responds decides.
func (g *jobGroup) isReporter() bool {
	if g.reporter.Load() != 0 {
		return false
	}
	for _, response := range g.query(queryReporter, g.Rank()) {
		if rank, ok := number(response, ""); ok {
			return rank == g.Rank()
		}
	}
	return true
}

// leaving is set once the process is sure to exit, and failing by its first failure.
var leaving, failing atomic.Bool

// quit exits the process. It runs none of the program's exit handlers, which might wait for a kernel or a peer.
func quit(status int) {
	time.AfterFunc(flushTime, func() { syscall.Exit(status) })
	C.wr_flush()
	syscall.Exit(status)
}

// fail ends the job with status 1, and prints the message unless another PE reports. It does not return.
func fail(message string) {
	g := job.Load()
	if failing.Swap(true) {
		select {}
	}
	if !leaving.Load() && g != nil && !g.isReporter() {
		time.Sleep(3 * queryTime) // for the reporter to end the job, unless it dies first
	}
	if leaving.Swap(true) {
		select {}
	}
	fmt.Fprintf(os.Stderr, "warprail: %s\n", message)
	if g != nil {
		g.query(queryExit, 1)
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
		g.query(queryExit, int(status))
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
