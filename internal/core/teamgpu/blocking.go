package teamgpu

// #include <warprail/collective/abi.h>
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// This file makes the host's call. kernels/collective.cu in package cudrv has the protocol.

// Await drives progress until done gives true or an error, or until the call cannot be completed. It calls done
// under the proxy's mutex.
type Await func(done func() (bool, error)) error

// ErrMismatch marks the error of a call on which the members have disagreed. The team can go on.
var ErrMismatch = errors.New("the members disagree")

// ErrStillRunning marks the error of a call whose kernel has not ended, though it has been cancelled.
var ErrStillRunning = errors.New("the collective's kernel is still running")

type mismatchError struct{ error }

func (e mismatchError) Is(target error) bool { return target == ErrMismatch } //nolint:errorlint // the sentinel itself
func (e mismatchError) Unwrap() error        { return e.error }

// Run makes a call. The team's earlier calls must be over; see AwaitQueued. When it returns, no kernel of the call
// uses the operands any more, unless the error is ErrStillRunning.
func (t *Team) Run(ctx context.Context, c *Call, await Await) (err error) {
	t.eachTable(c, func(address uint64, words []uint64) {
		if err == nil {
			err = t.job.Heaps.Memory.CopyIn(ctx, address, memref.BytesOf(words))
		}
	})
	for _, part := range t.parts(c) {
		if err == nil {
			err = t.runPart(part, await)
		}
	}
	return err
}

// queueIsEmpty reports whether every call that a stream has been given outside a graph has ended.
func (t *Team) queueIsEmpty(ctx context.Context) (bool, error) {
	queued := t.queued.Load()
	if t.ended.Load() >= queued {
		return true, nil
	}
	ended, err := t.readWord(ctx, unsafe.Offsetof(t.state.queued))
	if err == nil {
		t.ended.Store(ended)
	}
	return ended >= queued, err
}

// AwaitQueued returns once every call that a stream has been given outside a graph has ended.
func (t *Team) AwaitQueued(ctx context.Context, await Await) error {
	engine := t.job.Engine
	for start := idle.Now(); ; {
		empty, err := t.queueIsEmpty(ctx)
		if empty || err != nil {
			return err
		}
		now := idle.Now()
		if timeout := time.Duration(engine.Context().TimeoutNanos); timeout != 0 && now-start > timeout {
			return engine.Diag.TimedOut("wait for the team's collectives on streams", nil)
		}
		next := now + min((now-start)/8, 10*time.Millisecond)
		if err := await(func() (bool, error) { return idle.Now() >= next, ctx.Err() }); err != nil {
			return err
		}
	}
}

// progress is how far the stripes of the host's call have got.
type progress struct {
	waiting, running int         // how many stripes have yet to begin, and to end
	worst            ring.Status // of those that have ended
}

func (t *Team) progressOf(ticket uint64, stripes int) (p progress) {
	for i := range stripes {
		switch word := load(&t.host.stripes[i]); {
		case word>>8 != ticket:
			p.waiting++
		case uint8(word) == C.WARPRAIL_STRIPE_RUNNING:
			p.running++
		default:
			p.worst = max(p.worst, ring.Status(word))
		}
	}
	return p
}

func (t *Team) runPart(c *Call, await Await) error {
	ticket := t.job.tickets.Add(1)
	l := t.launch(c, Caller{Binding: true}, ticket)
	store(&t.host.fault.stamp, 0)
	race := t.job.Heaps.Memory.Race(l, t.job.Engine.Policy())
	var p progress
	done := func() (bool, error) {
		p = t.progressOf(ticket, l.Blocks)
		if p.waiting+p.running == 0 || p.worst > ring.Mismatch {
			return true, nil
		}
		return false, race.Poll(p.waiting == 0)
	}
	err := await(done)
	if err == nil && p.worst == ring.OK {
		return nil
	}
	if err != nil || p.worst != ring.Mismatch {
		err = errors.Join(err, t.cancel(ticket, l.Blocks))
	}
	return cmp.Or(err, t.describeFailure(p.worst))
}

// cancel ends a call, and returns once none of its stripes is running or can begin.
func (t *Team) cancel(ticket uint64, stripes int) error {
	// A stripe looks every 50 us while it waits. Longer, it can only be copying, or be out of its turn on the GPU.
	const patience = 10 * time.Second
	for i := range t.host.cancelled {
		store(&t.host.cancelled[i][0], ticket)
	}
	for start := idle.Now(); t.progressOf(ticket, stripes).running > 0; time.Sleep(50 * time.Microsecond) {
		if t.job.Heaps.Memory.ProgramFailure() != nil {
			return nil // which has ended the kernel
		}
		if idle.Now()-start > patience {
			return fmt.Errorf("%w: %w: %s", errs.ErrTimeout, ErrStillRunning, device.StallAdvice)
		}
	}
	return nil
}

// describeFailure words the failure that a stripe has reported.
func (t *Team) describeFailure(status ring.Status) error {
	engine := t.job.Engine
	engine.Loop.Lock()
	defer engine.Loop.Unlock()
	if load(&t.host.fault.stamp) == 0 { // only the ring fails without a report
		return cmp.Or(engine.Async.Stopped(), engine.Async.Sticky(), fmt.Errorf("%w: a kernel could not hand its work to the proxy", errs.ErrTimeout))
	}
	fault := *(*ring.Fault)(unsafe.Pointer(&t.host.fault))
	err, rank := engine.Diag.Fault(fault), int(fault.PE)
	switch p := engine.RMA.Find(rank); {
	case status == ring.Mismatch:
		return mismatchError{&errs.PeerError{Rank: rank, Err: err}}
	case fault.Activity != ring.InCollective:
	case fault.Status() == ring.Timeout:
		return &errs.PeerError{Rank: rank, Err: err}
	case p != nil && p.Err() != nil:
		return p.Err()
	}
	return err
}
