package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/shmem"
)

const (
	// longTimeout is the PEs' timeout outside timed cases, and bounds a step that polls.
	longTimeout = 20 * time.Second
	// maxBatch is the most calls that an interpreter gets at once. For a kernel they are one launch.
	maxBatch = 512
)

// interpreter makes the calls of one PE. Every method ends by the PE's timeout.
type interpreter interface {
	// allocate collectively makes the zeroed array on which later calls act.
	allocate(e element, length int, memory shmem.Memory) error
	// perform makes calls through that interface, and sets each one's Got. It stops at the first that
	// fails, acknowledges the error, and returns it with that call's index.
	perform(a api, calls []call) (failed int, err error)
	barrier() error
	close() error
}

// job is PEs that wait for calls.
type job struct {
	pes     [pes]interpreter
	timeout time.Duration
	abort   func()       // ends the calls that are under way
	finish  func() error // ends the PEs, and reports how that went
}

// cast is the interface that each rank uses.
type cast [pes]api

func only(a api) cast { return cast{a, a, a} }

// mixed returns two casts, in which each of two interfaces takes every part.
func mixed(a, b api) []cast { return []cast{{a, b, a}, {b, a, b}} }

func (c cast) isMixed() bool { return c != only(c[0]) }

func (c cast) String() string {
	if !c.isMixed() {
		return string(c[0])
	}
	return fmt.Sprintf("%s,%s,%s", c[0], c[1], c[2])
}

// runner plays cases. They share a job for as long as they can, since a job is slow to start.
type runner struct {
	start func(timeout time.Duration) (*job, error)
	job   *job // nil if none is running
	// slowness is the index into shortTimeouts at which the last timed case passed, and the next begins.
	slowness int
}

// shortTimeouts are those with which a timed case is tried.
var shortTimeouts = []time.Duration{shortTimeout, 2 * shortTimeout, 4 * shortTimeout, 12 * shortTimeout}

// close ends the last job.
func (r *runner) close(t *testing.T) {
	if err := r.endJob(); err != nil {
		t.Errorf("end the job: %v", err)
	}
}

// run plays cases on one heap with each cast, as subtests. A mixed cast gets only the shared cases.
func (r *runner) run(t *testing.T, cases []testCase, memory shmem.Memory, casts ...cast) {
	for _, cast := range casts {
		t.Run(fmt.Sprintf("%v/%v", memory, cast), func(t *testing.T) {
			for _, c := range cases {
				if cast.isMixed() && !c.shared {
					continue
				}
				for _, e := range c.elementTypes() {
					t.Run(fmt.Sprintf("%s/%v", c.name, e), func(t *testing.T) {
						r.check(t, performance{testCase: c, element: e, memory: memory, cast: cast})
					})
				}
			}
		})
	}
}

func (c *testCase) elementTypes() []element {
	if c.elements == nil {
		return []element{u64}
	}
	return c.elements
}

func (r *runner) check(t *testing.T, perf performance) {
	for _, a := range perf.cast {
		if reason := perf.reasonToSkip(a, perf.element); reason != "" {
			t.Skipf("not for %s: %s", a, reason)
		}
	}
	if perf.kind != timed {
		if err := r.play(perf, longTimeout); err != nil {
			t.Error(err)
		}
		return
	}
	for i := r.slowness; i < len(shortTimeouts); i++ {
		err := r.play(perf, shortTimeouts[i])
		if err == nil {
			r.slowness = i
			return
		}
		t.Logf("with a timeout of %v: %v", shortTimeouts[i], err)
	}
	t.Fail()
}

// play gives one performance, in a job with that timeout.
func (r *runner) play(perf performance, timeout time.Duration) (err error) {
	if r.job != nil && r.job.timeout != timeout {
		if err := r.endJob(); err != nil {
			return fmt.Errorf("end the job of the earlier cases: %w", err)
		}
	}
	if r.job == nil {
		r.job, err = r.start(timeout)
		if err != nil {
			return fmt.Errorf("start a job: %w", err)
		}
	}
	err = perf.playOn(r.job)
	if err != nil || perf.kind == closing {
		r.job.abort()
		endErr := r.job.finish() // it fails, and may say why the case did
		r.job = nil
		if err != nil && endErr != nil {
			return fmt.Errorf("%w\nthe job then ended with: %w", err, endErr)
		}
	}
	return err
}

func (r *runner) endJob() error {
	j := r.job
	if j == nil {
		return nil
	}
	r.job = nil
	if err := j.finish(); j.timeout == longTimeout { // a busy machine may need over a short timeout to close
		return err
	}
	return nil
}

// performance is one run of a case.
type performance struct {
	testCase
	element element
	memory  shmem.Memory
	cast    cast
}

func (perf performance) playOn(j *job) error {
	err := j.each(func(_ context.Context, rank int) error {
		return j.pes[rank].allocate(perf.element, cmp.Or(perf.length, 16), perf.memory)
	})
	if err != nil {
		return fmt.Errorf("allocate: %w", err)
	}
	all := perf.scripts(perf.element)
	checkpoints := newCheckpoints(all)
	err = j.each(func(ctx context.Context, rank int) error {
		pl := player{pe: j.pes[rank], api: perf.cast[rank], element: perf.element, timeout: j.timeout, checkpoints: checkpoints}
		return pl.play(ctx, all[rank])
	})
	if err != nil || perf.kind == closing {
		return err
	}
	// An error that the scripts have left behind is this case's, and not the next one's.
	if err := j.each(func(_ context.Context, rank int) error { return j.pes[rank].barrier() }); err != nil {
		return fmt.Errorf("after the scripts: %w", err)
	}
	return nil
}

// each calls f for all ranks at once. The first error aborts the job, and is the one returned.
func (j *job) each(f func(ctx context.Context, rank int) error) error {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	var ranks errgroup.Group
	for rank := range pes {
		ranks.Go(func() error {
			err := f(ctx, rank)
			if err != nil {
				fail(fmt.Errorf("PE %d: %w", rank, err))
				j.abort()
			}
			return err
		})
	}
	if ranks.Wait() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// gate is one checkpoint.
type gate struct {
	missing atomic.Int32 // scripts that have yet to reach it
	open    chan struct{}
}

func newCheckpoints(all scripts) (gates []*gate) {
	for _, s := range all {
		n := 0
		for _, each := range s {
			if each.Op != opCheckpoint {
				continue
			}
			if n == len(gates) {
				gates = append(gates, &gate{open: make(chan struct{})})
			}
			gates[n].missing.Add(1)
			n++
		}
	}
	return gates
}

func (c *gate) pass(ctx context.Context) error {
	if c.missing.Add(-1) == 0 {
		close(c.open)
	}
	select {
	case <-c.open:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(2 * longTimeout):
		return errors.New("another PE did not reach the checkpoint")
	}
}

// player takes one PE through its script.
type player struct {
	pe          interpreter
	api         api
	element     element
	timeout     time.Duration
	checkpoints []*gate // those that lie ahead
}

func (pl *player) play(ctx context.Context, s script) error {
	for done := 0; done < len(s); {
		batch := s[done:][:batchLength(s[done:])]
		if at, err := pl.playBatch(ctx, batch); err != nil {
			return fmt.Errorf("%s, step %d of its script, through %s: %w", batch[at].where, done+at+1, pl.api, err)
		}
		done += len(batch)
	}
	return nil
}

// batchLength is how many steps from the start of s go to an interpreter together. Calls that are
// expected to succeed follow each other with no delay, and every other step goes alone.
func batchLength(s script) int {
	s = s[:min(len(s), maxBatch)]
	alone := slices.IndexFunc(s, func(each step) bool { return each.Op >= opBarrier || each.polls || each.wantErr != nil })
	if alone < 0 {
		return len(s)
	}
	return max(alone, 1)
}

// playBatch returns the index of the first step that went wrong, and how.
func (pl *player) playBatch(ctx context.Context, batch script) (at int, err error) {
	switch first := batch[0]; {
	case first.Op == opBarrier:
		return 0, pl.pe.barrier()
	case first.Op == opClose:
		return 0, pl.pe.close()
	case first.Op == opCheckpoint:
		next := pl.checkpoints[0]
		pl.checkpoints = pl.checkpoints[1:]
		return 0, next.pass(ctx)
	case first.Op == opPause && pl.timeout == longTimeout:
		time.Sleep(first.pause)
		return 0, nil
	case first.Op == opPause:
		time.Sleep(first.pause * (pl.timeout / shortTimeout))
		return 0, nil
	case first.polls:
		return 0, pl.poll(ctx, batch)
	}
	return pl.performCalls(batch)
}

var errWrongResult = errors.New("wrong result")

func (pl *player) poll(ctx context.Context, batch script) error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		_, err := pl.performCalls(batch)
		if !errors.Is(err, errWrongResult) || ctx.Err() != nil || time.Since(start) > pl.timeout {
			return err
		}
	}
}

func (pl *player) performCalls(batch script) (at int, err error) {
	calls := make([]call, len(batch))
	for i, s := range batch {
		calls[i] = s.call
		if want, differs := s.wantIn[pl.api]; differs {
			calls[i].Want = want
		}
		calls[i].Want &= pl.element.mask()
	}
	start := time.Now()
	failed, failure := pl.pe.perform(pl.api, calls)
	took := time.Since(start)
	for i, c := range calls {
		var callErr error
		if i == failed {
			callErr = failure
		}
		if err := judgeError(batch[i], callErr); err != nil {
			return i, err
		}
		if errors.Is(callErr, shmem.ErrTimeout) && took < pl.timeout*9/10 { // a GPU has a clock of its own
			return i, fmt.Errorf("it timed out after only %v: %w", took, callErr)
		}
		if got := c.Got & pl.element.mask(); got != c.Want && (callErr == nil || pl.api != goAPI) {
			return i, fmt.Errorf("%w: got %#x, want %#x", errWrongResult, got, c.Want)
		}
	}
	return 0, nil
}

// judgeError compares how a call ended with what its step asks for.
func judgeError(s step, err error) error {
	var peer *shmem.PeerError
	switch {
	case s.wantErr == nil:
		return err
	case err == nil:
		return fmt.Errorf("it succeeded, and should fail with %q", s.wantErr.Error())
	case !errors.Is(err, s.wantErr):
		return fmt.Errorf("it should fail with %q, and failed with: %w", s.wantErr.Error(), err)
	case s.wantPeer != nil && (!errors.As(err, &peer) || peer.Rank != *s.wantPeer):
		return fmt.Errorf("its error should name PE %d: %w", *s.wantPeer, err)
	}
	return nil
}

// statusErrors has the error that each WARPRAIL_* code of C and kernels stands for.
var statusErrors = map[ring.Status]error{
	ring.OutOfRange: shmem.ErrOutOfRange, ring.Timeout: shmem.ErrTimeout, ring.PeerLost: shmem.ErrPeerLost, ring.Closed: shmem.ErrClosed,
}

// agreed returns the error that a PE's host has reported, if that is the one of a failed call's status.
func agreed(status int32, reported error) error {
	if sentinel := statusErrors[ring.Status(status)]; sentinel == nil || !errors.Is(reported, sentinel) {
		return fmt.Errorf("status %d, for which the host reports %q", status, fmt.Sprint(reported)) // matches no sentinel
	}
	return reported
}
