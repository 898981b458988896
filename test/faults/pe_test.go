package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strconv"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// scripts are what PEs do. A check that fails panics, which ends the process.
var scripts = map[string]func(*pe){
	"one lost":   oneLost,
	"several":    severalLost,
	"busy":       busy,
	"late":       late,
	"streams":    streams,
	"timed out":  timedOut,
	"rounds":     rounds,
	"partitions": partitions,
	"unique id":  joinByID,
	"incast":     incast,
	"outage":     outage,
}

// pe is a PE's side of a job.
type pe struct {
	*shmem.PE
	plan     plan
	ctx      context.Context
	me       int
	commands chan string
}

func runPE(role string) {
	a := &pe{ctx: context.Background(), commands: make(chan string, 16), me: must(strconv.Atoi(os.Getenv("WARPRAIL_RANK")))}
	check(json.Unmarshal([]byte(role), &a.plan))
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			a.commands <- lines.Text()
		}
	}()
	p := &a.plan
	cfg := shmem.Config{
		Transport: p.Transport, Rails: strconv.Itoa(max(p.Rails, 1)), GPU: "none", HeapSize: 64 << 20, QueuePairs: p.QueuePairs,
		Timeout: -1, PeerTimeout: p.PeerTimeout, // so that only noticing a loss can end a wait
	}
	if p.onRDMA() {
		cfg.Rails, cfg.HeapSize = "rxe0", 8<<20
		if p.victim(a.me) {
			cfg.Rails = "rxe1"
		}
	}
	a.PE = must(shmem.Open(a.ctx, cfg))
	scripts[p.Script](a)
	a.awaitCommand("close")
	time.AfterFunc(promptLimit/2, func() { check(pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)) }) // shown if it is too slow
	if err := a.Close(); err != nil {
		// Only a PE that has lost others, and has not acknowledged it, has a failure left to report.
		expect(a.isVictim() && (errors.Is(err, shmem.ErrPeerLost) || errors.Is(err, shmem.ErrTimeout)), "close: %v", err)
	}
	a.report("closed")
}

func (a *pe) isVictim() bool { return a.plan.victim(a.me) }

func (a *pe) report(name string) { check(json.NewEncoder(os.Stdout).Encode(event{name, time.Now()})) }

func (a *pe) awaitCommand(command string) {
	got := <-a.commands
	expect(got == command, "told %q in place of %q", got, command)
}

// expectLost checks that err is ErrPeerLost, and names some of the ranks and no other.
func expectLost(what string, err error, ranks ...int) {
	names := named(err)
	stray := slices.ContainsFunc(names, func(rank int) bool { return !slices.Contains(ranks, rank) })
	expect(errors.Is(err, shmem.ErrPeerLost) && len(names) > 0 && !stray, "%s: want the loss of PEs %v, got: %v", what, ranks, err)
}

// named lists the ranks in an error, which may join several.
func named(err error) (ranks []int) {
	switch err := err.(type) { //nolint:errorlint // this is the walk
	case *shmem.PeerError:
		return []int{err.Rank}
	case interface{ Unwrap() error }:
		return named(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			ranks = append(ranks, named(part)...)
		}
	}
	return ranks
}

// retryAfterLoss repeats a call for as long as it reports the loss of some of the ranks.
func (a *pe) retryAfterLoss(lost []int, call func() error) {
	for {
		if err := a.Acknowledge(); err != nil {
			expectLost("acknowledge", err, lost...)
		}
		err := call()
		if err == nil {
			return
		}
		expectLost("after a loss", err, lost...)
	}
}

func (a *pe) words(n int) *shmem.Array[uint64] {
	return must(shmem.Alloc[uint64](a.ctx, a.PE, n, shmem.Host))
}

// regroup allocates among the PEs that are left, once it is known that the others are lost.
func (a *pe) regroup(n int, lost []int) (array *shmem.Array[uint64]) {
	a.retryAfterLoss(lost, func() (err error) {
		array, err = shmem.Alloc[uint64](a.ctx, a.PE, n, shmem.Host)
		return err
	})
	if err := a.Acknowledge(); err != nil {
		expectLost("acknowledge", err, lost...)
	}
	return array
}

// pattern returns n words that depend on their place and on every key, and have no zero byte.
func pattern(n int, keys ...int) []uint64 {
	var x uint64
	for _, key := range keys {
		x = (x + uint64(key) + 1) * 0x9e3779b97f4a7c15
	}
	words := make([]uint64, n)
	for i := range words {
		x += 0x632be59bd9b4e019
		words[i] = x | 0x0101010101010101
	}
	return words
}

func expectSame(what string, got, want []uint64) {
	if !slices.Equal(got, want) {
		i := 0
		for got[i] == want[i] {
			i++
		}
		panic(fmt.Sprintf("wrong data in %s: word %d of %d is %#x, want %#x", what, i, len(want), got[i], want[i]))
	}
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
