package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// TestGo runs the table on PEs without a GPU. TestKernelsOnTheStandIn has Go's calls on a device heap.
func TestGo(t *testing.T) {
	t.Parallel()
	eachTransport(t, func(t *testing.T, transport string) {
		cfg := shmemtest.Small()
		cfg.Transport = transport
		r := runner{start: func(timeout time.Duration) (*job, error) {
			return startInProcess(runWithoutKernels, cfg, timeout, func(pe *goPE) interpreter { return pe })
		}}
		defer r.close(t)
		r.run(t, table, shmem.Host, only(goAPI))
	})
}

// eachTransport runs a test with every PE mapped, and over TCP.
func eachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			needTransport(t, transport)
			test(t, transport)
		})
	}
}

// needTransport skips the test on a host that lacks the transport.
func needTransport(t *testing.T, transport string) {
	t.Helper()
	if transport != "ipc" {
		shmemtest.OverFabric(t, shmemtest.Small(), transport)
	}
}

// runFunc opens the PEs of a job, calls body for each, and closes them.
type runFunc func(ctx context.Context, cfg shmemtest.Config, body func(pe *shmem.PE)) error

func runWithoutKernels(ctx context.Context, cfg shmemtest.Config, body func(pe *shmem.PE)) error {
	return shmemtest.TryJob(ctx, pes, cfg, shmemtest.Guarded(body))
}

// startInProcess starts a job whose PEs are in this process. interpret makes a PE's interpreter.
func startInProcess(run runFunc, cfg shmemtest.Config, timeout time.Duration, interpret func(pe *goPE) interpreter) (*job, error) {
	cfg.Timeout, cfg.Logger = timeout, slog.New(slog.DiscardHandler) // timeouts and closed peers are logged
	ctx, abort := context.WithCancel(context.Background())
	opened, finished, ended := make(chan struct{}, pes), make(chan struct{}), make(chan error, 1)
	j := &job{timeout: timeout, abort: abort}
	j.finish = func() error {
		defer abort()
		close(finished)
		return <-ended
	}
	go func() {
		ended <- run(ctx, cfg, func(pe *shmem.PE) {
			j.pes[pe.Rank()] = interpret(&goPE{ctx: ctx, pe: pe})
			opened <- struct{}{}
			<-finished
		})
	}()
	for range pes {
		select {
		case <-opened:
		case err := <-ended:
			abort()
			return nil, err
		}
	}
	return j, nil
}

// goPE is the interpreter for the Go API.
type goPE struct {
	ctx   context.Context
	pe    *shmem.PE
	array gpu.Arg                      // the case's
	call  func(c call) (uint64, error) // on that array; nil if Go has no calls for its elements
}

func (g *goPE) allocate(e element, length int, memory shmem.Memory) (err error) {
	switch e {
	case i32:
		return allocateIntegers[int32](g, length, memory)
	case u32:
		return allocateIntegers[uint32](g, length, memory)
	case i64:
		return allocateIntegers[int64](g, length, memory)
	case u64:
		return allocateIntegers[uint64](g, length, memory)
	}
	g.call = nil
	g.array, err = shmem.Alloc[uint16](g.ctx, g.pe, length, memory) // for kernels
	return err
}

func allocateIntegers[T shmem.Integer](g *goPE, length int, memory shmem.Memory) error {
	array, err := shmem.Alloc[T](g.ctx, g.pe, length, memory)
	g.array = array
	g.call = func(c call) (uint64, error) { return goCall(g.ctx, g.pe, array, c) }
	return err
}

func (g *goPE) barrier() error { return g.pe.Barrier(g.ctx) }
func (g *goPE) close() error   { return g.pe.Close() }

func (g *goPE) perform(_ api, calls []call) (failed int, err error) {
	for i := range calls {
		c := &calls[i]
		for range maxRepeats {
			got, err := g.call(*c)
			if err != nil {
				_ = g.pe.Acknowledge() // it is err, if that sticks
				return i, err
			}
			c.Got |= got
			if c.Flags&flagRepeat == 0 || c.Got&c.Want == c.Want {
				break
			}
		}
	}
	return 0, nil
}

func goCall[T shmem.Integer](ctx context.Context, pe *shmem.PE, a *shmem.Array[T], c call) (uint64, error) {
	rank, index, value := int(c.PE), int(c.Index), T(c.Value)
	switch c.Op {
	case opWait:
		_, err := shmem.WaitUntil(ctx, a, index, shmem.Cmp(c.Cmp), value)
		return 0, err
	case opWaitAll:
		return 0, condition(a, c).WaitAll(ctx)
	case opWaitAny:
		return oneIndex(condition(a, c).WaitAny(ctx))
	case opWaitSome:
		return someIndices(condition(a, c).WaitSome(ctx))
	case opTest:
		return truth(shmem.Test(a, index, shmem.Cmp(c.Cmp), value))
	case opTestAll:
		return truth(condition(a, c).TestAll())
	case opTestAny:
		return oneIndex(condition(a, c).TestAny())
	case opTestSome:
		return someIndices(condition(a, c).TestSome())
	case opP:
		return 0, a.P(rank, index, value)
	case opG:
		return word(a.G(ctx, rank, index))
	case opFence:
		return 0, pe.Fence()
	case opQuiet:
		return 0, pe.Quiet(ctx)
	case opAtomicSet:
		return 0, shmem.AtomicSet(a, rank, index, value)
	case opAtomicAdd:
		return 0, shmem.AtomicAdd(a, rank, index, value)
	case opAtomicAnd:
		return 0, shmem.AtomicAnd(a, rank, index, value)
	case opAtomicOr:
		return 0, shmem.AtomicOr(a, rank, index, value)
	case opAtomicXor:
		return 0, shmem.AtomicXor(a, rank, index, value)
	case opFetch:
		return word(shmem.AtomicFetch(ctx, a, rank, index))
	case opSwap:
		return word(shmem.AtomicSwap(ctx, a, rank, index, value))
	case opCompareSwap:
		return word(shmem.AtomicCompareSwap(ctx, a, rank, index, T(c.Other), value))
	case opFetchAdd:
		return word(shmem.AtomicFetchAdd(ctx, a, rank, index, value))
	case opFetchAnd:
		return word(shmem.AtomicFetchAnd(ctx, a, rank, index, value))
	case opFetchOr:
		return word(shmem.AtomicFetchOr(ctx, a, rank, index, value))
	case opFetchXor:
		return word(shmem.AtomicFetchXor(ctx, a, rank, index, value))
	case opFloatAdd, opFetchFloatAdd:
		if unsafe.Sizeof(value) == 4 {
			return goFloatAdd(ctx, (*shmem.Array[float32])(unsafe.Pointer(a)), c)
		}
		return goFloatAdd(ctx, (*shmem.Array[float64])(unsafe.Pointer(a)), c)
	}
	return goCallOnUint64(ctx, pe, any(a).(*shmem.Array[uint64]), c)
}

func goFloatAdd[T float32 | float64](ctx context.Context, a *shmem.Array[T], c call) (old uint64, err error) {
	value := *(*T)(unsafe.Pointer(&c.Value))
	if c.Op == opFloatAdd {
		return 0, shmem.AtomicAdd(a, int(c.PE), int(c.Index), value)
	}
	*(*T)(unsafe.Pointer(&old)), err = shmem.AtomicFetchAdd(ctx, a, int(c.PE), int(c.Index), value)
	return old, err
}

func goCallOnUint64(ctx context.Context, pe *shmem.PE, a *shmem.Array[uint64], c call) (uint64, error) {
	rank, index := int(c.PE), int(c.Index)
	sig := shmem.Signal{Word: a, Index: int(c.Signal), Value: c.Other, Add: c.Flags&flagAdd != 0}
	switch c.Op {
	case opPut:
		return 0, a.Put(rank, index, ramp[uint64](c))
	case opPutNBI:
		return 0, a.PutNBI(rank, index, ramp[uint64](c))
	case opGet:
		got := make([]uint64, c.Count)
		err := a.Get(ctx, got, rank, index)
		var matches uint64
		for i, want := range ramp[uint64](c) {
			if got[i] == want {
				matches++
			}
		}
		return matches, err
	case opIncrement:
		old, err := a.G(ctx, rank, index)
		return 0, errors.Join(err, a.P(rank, index, old+1))
	case opPutSignal:
		return 0, a.PutSignal(rank, index, ramp[uint64](c), sig)
	case opSignal:
		return 0, pe.Signal(rank, sig)
	case opSignalWait:
		return pe.SignalWait(ctx, a, index, shmem.Cmp(c.Cmp), c.Value)
	case opSignalFetch:
		return pe.SignalFetch(ctx, a, index)
	case opLock:
		return 0, pe.Lock(ctx, a, index)
	case opTryLock:
		return truth(pe.TryLock(ctx, a, index))
	case opUnlock:
		return 0, pe.Unlock(ctx, a, index)
	}
	return 0, fmt.Errorf("operation %d is not a call", c.Op)
}

func condition[T shmem.Integer](a *shmem.Array[T], c call) shmem.Condition[T] {
	cond := shmem.Condition[T]{Array: a, Index: int(c.Index), N: int(c.Count), Cmp: shmem.Cmp(c.Cmp), Value: T(c.Value)}
	if c.Flags&flagVector != 0 {
		cond.Value, cond.Values = 0, ramp[T](c)
	}
	if c.Flags&flagMasked != 0 {
		cond.Skip = make([]bool, c.Count)
		for i := range cond.Skip {
			cond.Skip[i] = c.Skip>>i&1 != 0
		}
	}
	return cond
}

// ramp returns the call's value, that plus 1 and so on, for each of its elements.
func ramp[T shmem.Integer](c call) []T {
	values := make([]T, c.Count)
	for i := range values {
		values[i] = T(c.Value) + T(i)
	}
	return values
}

// These turn what a call returns into a result.

func word[T shmem.Integer](value T, err error) (uint64, error) { return uint64(value), err }

func truth(met bool, err error) (uint64, error) {
	if met {
		return yes, err
	}
	return no, err
}

func oneIndex(index int, err error) (uint64, error) {
	if index == -1 {
		return none, err
	}
	return uint64(indices(index)), err
}

func someIndices(list []int, err error) (set uint64, _ error) {
	for _, index := range list {
		set += 1 << index // so that one which comes twice shows
	}
	return set, err
}
