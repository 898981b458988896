package device

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// fallback does, by the private context, the ops of a kernel that the program has held back. It has a goroutine of
// its own, so that its caller's timeout fires while the context is being made, or the driver blocks a call.
type fallback struct {
	running atomic.Bool
	err     error   // of the last, once that has ended
	kernels *offers // in the private context; made at first use
}

func (f *fallback) idle() bool { return !f.running.Load() }

// await returns the result of the last fallback, once that has ended.
func (f *fallback) await(ctx context.Context, w waiter) error {
	if f.idle() {
		return f.err
	}
	if err := w.until(ctx, f.idle, nil); err != nil {
		return err
	}
	return f.err
}

// fallBack withdraws the kernel that q.work has been offered to, if any, and sees to its ops.
func (q *Queue) fallBack(ctx context.Context, ops []op) error {
	m, f, work := q.memory, &q.fallback, q.work
	ops = slices.Clone(ops)
	f.running.Store(true)
	m.working.Go(func() {
		f.err = q.byPrivateContext(m.life, waiter{policy: q.waiter.policy}, &work, ops)
		f.running.Store(false)
	})
	return f.await(ctx, q.waiter)
}

// fullGPU is how long, under MPS, a kernel of the private context may wait for an SM before the GPU is taken to be
// full of kernels that wait.
const fullGPU = 100 * time.Millisecond

// byPrivateContext tries the ways that are left, in order.
//
// The copy engines can always do ops on reserved ranges. Other ops get a kernel. Outside MPS that always runs, in
// its context's turn on the GPU. Under MPS it needs room on an SM. If there is none, the driver copies the
// program's memory after all, though the program can block that.
func (q *Queue) byPrivateContext(ctx context.Context, w waiter, work *Work, ops []op) error {
	if done, err := q.withdraw(ctx, w, q.kernels); done || err != nil {
		return err
	}
	gpu, atomics := q.memory.gpu, work.Kernel == cudrv.Atomics
	if atomics && gpu.WasReset() { // which has unpinned the list, and may have cut the kernel short
		return cudrv.ErrReset
	}
	needsKernel := slices.ContainsFunc(ops, func(o op) bool { return o.needsKernel() })
	if atomics || needsKernel && q.kernels != nil && !gpu.WasReset() {
		patience := time.Duration(math.MaxInt64)
		if gpu.MPS() && !atomics {
			patience = fullGPU
		}
		if done, err := q.byPrivateKernel(ctx, w, work, patience); done || err != nil {
			return err
		}
	}
	return q.byEngine(ctx, w, ops)
}

// withdraw ends the offer that is open, if there is one, and reports whether its kernel has done the work after
// all. Otherwise it never will. o may be nil. An interruption leaves the offer open. A later call for q.kernels
// would then take that kernel's outcome for its own work's, so only the memory's closing may end such a call.
func (q *Queue) withdraw(ctx context.Context, w waiter, o *offers) (done bool, err error) {
	if o == nil || !o.open {
		return false, q.makeEngine()
	}
	q.beginEngine()
	if q.engine == nil { // the kernel may only be late, as on a GPU that others use, and finish long before the context is made
		if err := w.until(ctx, func() bool { return len(q.making) > 0 || o.poll() }, nil); err != nil {
			return false, err
		}
		if o.done() {
			o.open = false
			return true, nil
		}
	}
	if err := q.awaitEngine(); err != nil { // as on a GPU whose memory is full: the offer stands, and an SM may yet come free
		w.timeout = q.memory.timeout
		if w.until(ctx, o.poll, o.failure) != nil {
			return false, cmp.Or(o.failure(), err)
		}
		o.open = false
		return true, nil
	}
	begun, err := q.engine.storeThenLoad(ctx, w, o.state+cudrv.WithdrawnAt, o.ticket, o.state+cudrv.BegunAt)
	if err == nil && begun == o.ticket {
		err = w.until(ctx, o.replied, o.failure)
	}
	if err == nil && !o.replied() {
		err = o.failure()
	}
	if errors.Is(err, cudrv.ErrReset) { // the heaps are still there
		err = nil
	}
	o.open = err != nil
	return o.done(), err
}

func (q *Queue) byPrivateKernel(ctx context.Context, w waiter, work *Work, patience time.Duration) (done bool, err error) {
	f := &q.fallback
	if f.kernels == nil {
		stream, err := q.memory.gpu.KernelStream(true)
		if err != nil {
			return false, err
		}
		f.kernels, err = newOffers(q.memory, stream, w.policy)
		if err != nil {
			return false, err
		}
		if err := q.byEngine(ctx, w, []op{f.kernels.setUp()}); err != nil {
			return false, err
		}
	}
	if work.Kernel == cudrv.Atomics { // they have no other way
		if err := w.until(ctx, f.kernels.ready, f.kernels.failure); err != nil {
			return false, err
		}
	}
	if !f.kernels.ready() {
		return false, f.kernels.failure()
	}
	if f.kernels.offer(ctx, work, patience) {
		return true, nil
	}
	done, err = q.withdraw(ctx, w, f.kernels)
	if !done && err == nil && ctx.Err() != nil {
		err = interruption{context.Cause(ctx)}
	}
	return done, err
}

// byEngine has the copy engines do the ops. A copy between device addresses passes through pinned memory.
func (q *Queue) byEngine(ctx context.Context, w waiter, ops []op) error {
	for i := range ops {
		copies := ops[i : i+1]
		if o := &ops[i]; o.kind >= opPut {
			buffer, err := q.buffer()
			if err == nil {
				err = q.engine.wait(ctx, w)
			}
			if err != nil {
				return err
			}
			if o.kind == opZero {
				clear(buffer.Bytes[:min(o.n+8, bounceSize)])
			}
			copies = o.throughBuffer(nil, buffer)
		}
		for j := range copies {
			if err := q.engine.do(ctx, w, &copies[j]); err != nil {
				return err
			}
		}
	}
	return q.engine.wait(ctx, w)
}
