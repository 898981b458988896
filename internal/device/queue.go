package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Queue takes operations on device memory, and does each in the way that suits it. Only a Barrier orders them,
// except that copies which overlap keep their order. The memory that they name, and the bytes of a pinned source,
// must stay as they are until Wait has returned.
//
// The first error sticks, and Wait returns it. A Queue is not safe for concurrent use.
type Queue struct {
	// OneGPU promises that every reserved range that the queue writes is on its own GPU, which makes short work quicker.
	OneGPU bool

	memory *Memory
	buffer func() (Mapping, error) // pinned, for copies between device addresses; made at first use
	waiter waiter                  // with the timeout for callers
	ops    []op                    // that have yet to be started
	order  order                   // of the next
	work   Work
	err    error

	// While a fallback is under way, its goroutine alone uses the rest.
	fallback fallback
	engine   *engine         // nil until the GPU has a private context
	making   chan madeEngine // nil unless the engine has been begun, and has yet to be taken from here
	kernels  *offers         // in the program's context; nil if they cannot be loaded
}

// NewQueue makes a queue that lives until m is closed.
func (m *Memory) NewQueue(policy idle.Policy) (q *Queue, err error) {
	q = &Queue{memory: m, waiter: waiter{policy: policy}}
	q.buffer = sync.OnceValues(func() (Mapping, error) { return m.Map(bounceSize) })
	if m.kernels == nil {
		return q, nil
	}
	q.kernels, err = newOffers(m, m.kernels, policy)
	if err != nil {
		return nil, err
	}
	q.kernels.run.allowed = true
	q.add(q.kernels.setUp())
	return q, q.Wait(m.life)
}

// madeEngine is the result of newEngine.
type madeEngine struct {
	*engine
	err error
}

// beginEngine has another goroutine make the engine, since a busy driver can take many seconds over the private context.
func (q *Queue) beginEngine() {
	if len(q.making) > 0 {
		_ = q.awaitEngine() // nobody has waited for that attempt, and the GPU may have gained room since it failed
	}
	if q.engine != nil || q.making != nil {
		return
	}
	m, making := q.memory, make(chan madeEngine, 1)
	q.making = making
	m.enginesBegun.Add(1)
	m.working.Go(func() {
		defer m.enginesBegun.Add(-1)
		e, err := newEngine(m)
		making <- madeEngine{e, err}
	})
}

// awaitEngine ends the attempt that beginEngine has begun, if any.
func (q *Queue) awaitEngine() error {
	if q.making == nil {
		return nil
	}
	made := <-q.making
	q.engine, q.making = made.engine, nil
	return made.err
}

func (q *Queue) makeEngine() error {
	q.beginEngine()
	return q.awaitEngine()
}

// Barrier orders what was queued before it ahead of what is queued after it.
func (q *Queue) Barrier() { q.order = afterBarrier }

func (q *Queue) add(o op) {
	if o.n != 0 && q.err == nil {
		o.order, q.order = max(o.order, q.order), unordered
		q.ops = append(q.ops, o)
	}
}

func (q *Queue) isForeign(address uint64) bool { return !q.memory.gpu.IsReserved(address) }

func (q *Queue) pinnedAddress(host []byte) uint64 {
	if len(host) == 0 {
		return 0
	}
	address, err := q.memory.gpu.PinnedAddress(host)
	q.err = cmp.Or(q.err, err)
	return address
}

// Store queues an aligned word of 4 or 8 bytes, for a reserved range.
func (q *Queue) Store(address, value uint64, size uint32) {
	q.add(op{kind: opStore, to: address, from: value, n: uint64(size), withinGPU: q.OneGPU})
}

// CopyIn queues a copy from pinned memory.
func (q *Queue) CopyIn(dst uint64, src []byte) { q.add(q.copyWithHost(src, dst, true)) }

// CopyOut queues a copy to pinned memory.
func (q *Queue) CopyOut(dst []byte, src uint64) { q.add(q.copyWithHost(dst, src, false)) }

func (q *Queue) copyWithHost(host []byte, address uint64, in bool) op {
	o := op{kind: opIn, to: address, from: q.pinnedAddress(host), n: uint64(len(host)), host: host, foreign: q.isForeign(address)}
	o.withinGPU = in && q.OneGPU && !o.foreign
	if !in {
		o.kind, o.to, o.from = opOut, o.from, o.to
	}
	return o
}

// CopyParts queues copies between the pinned bytes of host, one after another, and the parts: to the device if
// in is set, and then the parts must not overlap.
func (q *Queue) CopyParts(host []byte, base uint64, parts []Part, in bool) {
	gpu := q.memory.gpu
	oneCall := gpu.HasPrivateContext()
	for i := 0; i < len(parts) && oneCall; i++ {
		oneCall = !q.isForeign(base+parts[i].Offset) && (!in || parts[i].Length >= shortCopy || gpu.MPS())
	}
	switch {
	case oneCall && in:
		q.add(op{kind: opPartsIn, to: base, n: uint64(len(host)), host: host, parts: parts})
	case oneCall:
		q.add(op{kind: opPartsOut, from: base, n: uint64(len(host)), host: host, parts: parts})
	default:
		for _, part := range parts {
			o := q.copyWithHost(host[:part.Length], base+part.Offset, in)
			o.gathered, host = len(parts) > 1, host[part.Length:]
			q.add(o)
		}
	}
}

// Copy queues a copy between device addresses, whose ends may overlap. It stores aligned words whole.
func (q *Queue) Copy(dst, src, n uint64) { q.copyOnDevice(opPut, dst, src, n) }

// Get is Copy for a destination on this GPU, and a source that others may be storing to. It loads aligned words whole.
func (q *Queue) Get(dst, src, n uint64) { q.copyOnDevice(opGet, dst, src, n) }

func (q *Queue) copyOnDevice(kind opKind, dst, src, n uint64) {
	toForeign := q.isForeign(dst) // which may be managed memory, on the host
	o := op{kind: kind, to: dst, from: src, n: n, foreign: toForeign || q.isForeign(src), withinGPU: !toForeign && (q.OneGPU || kind == opGet)}
	if !o.writes().meets(o.reads()) {
		q.add(o)
		return
	}
	buffer, err := q.buffer()
	q.err = cmp.Or(q.err, err)
	if q.err == nil {
		q.ops = o.throughBuffer(q.ops, buffer)
	}
}

// Zero queues the clearing of n bytes of this GPU's reserved ranges.
func (q *Queue) Zero(dst, n uint64) { q.add(op{kind: opZero, to: dst, n: n, withinGPU: true}) }

// Atomics queues n operations that lie in pinned memory at the address list, between two barriers. It needs
// Memory.PrepareAtomics to succeed.
func (q *Queue) Atomics(list uint64, n int) {
	q.Barrier()
	q.add(op{kind: opAtomics, from: list, n: uint64(n)})
	q.Barrier()
}

// Start begins what is queued, and returns when only the copy engines have work left. After an error that
// comes from ctx or the timeout, the rest of the operations are dropped, but one that has begun may still land.
func (q *Queue) Start(ctx context.Context) (err error) {
	defer func() {
		clear(q.ops)
		q.ops = q.ops[:0]
	}()
	if err := cmp.Or(q.err, q.fallback.await(ctx, q.waiter)); err != nil {
		return q.failed(err)
	}
	if q.engine == nil && q.memory.gpu.HasPrivateContext() {
		err = q.makeEngine()
	}
	for ops, mps := q.ops, q.memory.gpu.MPS(); len(ops) > 0 && err == nil; {
		n := 1
		if q.engine != nil && (ops[0].suitsEngine(mps) || ops[0].kind == opIn && !ops[0].foreign && !q.kernels.ready()) {
			err = q.engine.do(ctx, q.waiter, &ops[0])
		} else {
			n = compose(&q.work, ops, q.engine != nil, mps)
			err = q.byKernel(ctx, ops[:n])
		}
		ops = ops[n:]
	}
	return q.failed(err)
}

// byKernel does the ops that q.work has been composed of, after all earlier ones.
func (q *Queue) byKernel(ctx context.Context, ops []op) error {
	if err := q.engine.wait(ctx, q.waiter); err != nil {
		return err
	}
	// The program's own kernels can keep every SM for a while. That must not cost a context, if there is none.
	patience := time.Millisecond
	if q.engine == nil {
		patience = 100 * time.Millisecond
	}
	if q.kernels.ready() && q.kernels.offer(ctx, &q.work, patience) {
		return nil
	}
	return q.fallBack(ctx, ops)
}

// Burst is work for one kernel on this GPU's own memory.
type Burst struct {
	Lists   uint64 // the address of its pinned cudrv.BurstLists
	Base    uint64 // that its offsets count from
	Stages  []cudrv.Stage
	Fetches bool // it writes to pinned memory too
}

// TryBurst has a kernel do a burst, after all that is queued, and reports whether that is done and visible. If it is
// not, as when the kernel does not begin within patience, none of it ever is.
func (q *Queue) TryBurst(ctx context.Context, b Burst, patience time.Duration) (bool, error) {
	if err := q.Wait(ctx); err != nil || !q.CanBurst() { // the wait may have withdrawn a kernel
		return false, err
	}
	w := &q.work
	w.Kernel, w.List, w.Base, w.Unordered, w.WithinGPU = cudrv.Burst, b.Lists, b.Base, 0, 1
	w.Count, w.End = uint32(len(b.Stages)), b.Stages[len(b.Stages)-1]
	if b.Fetches {
		w.WithinGPU = 0
	}
	if q.kernels.offer(ctx, w, patience) {
		return true, nil
	}
	stored, err := q.withdraw(ctx, q.waiter, q.kernels)
	return stored, q.failed(err)
}

// CanBurst reports whether TryBurst would launch a kernel, which it does not until a withdrawn kernel has run.
func (q *Queue) CanBurst() bool { return q.fallback.idle() && q.kernels.ready() }

// Wait returns once everything queued is visible to running kernels and to the host.
func (q *Queue) Wait(ctx context.Context) error {
	if err := q.Start(ctx); err != nil {
		return err
	}
	return q.failed(q.engine.wait(ctx, q.waiter))
}

// underWay reports whether work that an interrupted Wait has left may still land.
func (q *Queue) underWay() bool {
	if q.err != nil || q.memory.life.Err() != nil { // the engine's count may be unmapped
		return false
	}
	return !q.fallback.idle() || q.engine != nil && q.engine.busy && !q.engine.caughtUp()
}

// Await polls for something that a kernel of the program does, unless the GPU fails first.
func (q *Queue) Await(ctx context.Context, done func() bool) error {
	return q.failed(q.waiter.until(ctx, done, q.memory.ProgramFailure))
}

// failed returns an error of the queue's, and makes it stick unless only a wait has ended.
func (q *Queue) failed(err error) error {
	if interrupted, ok := errors.AsType[interruption](err); ok {
		return interrupted.error
	}
	if err != nil && !errors.Is(err, cudrv.ErrReset) && q.memory.gpu.WasReset() {
		err = fmt.Errorf("%w: %w", cudrv.ErrReset, err)
	}
	q.err = cmp.Or(q.err, err)
	return err
}

// interruption is the end of a wait by its context or its timeout.
type interruption struct{ error }

// waiter is how a goroutine waits for the GPU: by polling memory, and so never inside the driver.
type waiter struct {
	policy  idle.Policy
	timeout time.Duration // zero for none
}

// StallAdvice says what is known of work on device memory that does not finish.
const StallAdvice = "the GPU has not run it; under MPS, a host's atomic and a copy of a cudaMalloc buffer need room on an SM"

// until polls done. Now and then it calls check, if that is not nil, whose error ends the wait.
func (w waiter) until(ctx context.Context, done func() bool, check func() error) error {
	start := idle.Now()
	checked := start
	for backoff := (idle.Backoff{Policy: w.policy}); !done(); {
		idle.Relax()
		if !backoff.Pause() {
			time.Sleep(idle.Period)
		}
		if idle.Now()-checked < idle.Period {
			continue
		}
		checked = idle.Now()
		if ctx.Err() != nil {
			return interruption{context.Cause(ctx)}
		}
		if w.timeout != 0 && checked-start > w.timeout {
			return interruption{w.timedOut()}
		}
		if check == nil {
			continue
		}
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (w waiter) timedOut() error {
	return fmt.Errorf("GPU copy: %w after %v: %s", errs.ErrTimeout, w.timeout, StallAdvice)
}
