package shmemtest

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/pkg/shmem"
)

// failure carries an error out of a PE's body.
type failure struct{ error }

// Guarded turns a failure of Check, Must or Expect in body into an error.
func Guarded(body func(pe *shmem.PE)) func(pe *shmem.PE) error {
	return func(pe *shmem.PE) (err error) {
		defer func() {
			switch r := recover().(type) {
			case nil:
			case failure:
				err = r.error
			default:
				panic(r)
			}
		}()
		body(pe)
		return nil
	}
}

// Check ends the body of a job with err, unless that is nil.
func Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Expect ends the body of a job with that message, unless ok is true.
func Expect(ok bool, format string, args ...any) {
	if !ok {
		Check(fmt.Errorf(format, args...))
	}
}

// ExpectError checks that err matches the sentinel, and names the rank unless that is negative.
func ExpectError(err, sentinel error, rank int) {
	Expect(errors.Is(err, sentinel), "got error %v, want %v", err, sentinel)
	var peer *shmem.PeerError
	Expect(rank < 0 || errors.As(err, &peer) && peer.Rank == rank, "error %v does not name PE %d", err, rank)
}

// ExpectEqual checks that two slices are equal, and names the first difference.
func ExpectEqual[T comparable](what string, got, want []T) {
	if bytes.Equal(memref.BytesOf(got), memref.BytesOf(want)) { // far quicker under the race detector
		return
	}
	Expect(len(got) == len(want), "%s: %d elements, want %d", what, len(got), len(want))
	for i := range want {
		Expect(got[i] == want[i], "%s: element %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
	}
}

// ExpectText checks that the error's text has all the parts.
func ExpectText(err error, parts ...string) {
	for _, part := range parts {
		Expect(err != nil && strings.Contains(err.Error(), part), "error %q does not say %q", err, part)
	}
}

// WaitLimit bounds the tests' own waits. The PEs' timeout is shorter.
const WaitLimit = time.Minute

// Eventually waits until the text has all the parts.
func Eventually(text func() string, parts ...string) {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		got, missing := text(), ""
		for _, part := range parts {
			if !strings.Contains(got, part) {
				missing = part
			}
		}
		if missing == "" {
			return
		}
		Expect(time.Since(start) < 10*time.Second, "%q is missing from:\n%s", missing, got)
	}
}

// NewBarrier returns a barrier, good for one use by n PEs, that does not pass through the network.
func NewBarrier(n int) func() {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func() {
		if arrived.Add(1) == int64(n) {
			close(all)
		}
		Await(all)
	}
}

// Await waits for an event of another PE.
func Await(event <-chan struct{}) {
	select {
	case <-event:
	case <-time.After(WaitLimit):
		Expect(false, "another PE did not get as far as expected")
	}
}
