package conformance

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"structs"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// op is what a step does. Those before opBarrier are also Op in testdata/calls.cu, in the same order.
type op int32

const (
	// Calls that return nothing. Atomics, here and below, need elements of 32 or 64 bits.
	opP op = iota
	opFence
	opQuiet
	opAtomicSet
	opAtomicAdd
	opAtomicAnd
	opAtomicOr
	opAtomicXor

	// Comparisons. Signals, here and below, need uint64.
	opWait
	opWaitAll
	opWaitAny
	opWaitSome
	opTest
	opTestAll
	opTestAny
	opTestSome
	opSignalWait
	opSignalFetch

	// Fetches, and floating-point adds.
	opG
	opFetch
	opSwap
	opCompareSwap
	opFetchAdd
	opFetchAnd
	opFetchOr
	opFetchXor
	opFloatAdd // for these two, an unsigned element holds the bits of a float of its size
	opFetchFloatAdd

	// Transfers, of uint64.
	opPut
	opPutNBI
	opGet
	opPutSignal
	opSignal

	// Locks, and what they guard, in uint64.
	opLock
	opTryLock
	opUnlock
	opIncrement

	// The PE's host makes these, also where a kernel makes the other calls.
	opBarrier
	opClose

	// These are the driver's, and never reach the library.
	opCheckpoint
	opPause
)

// call is the part of a step that an interpreter gets. It mirrors Call in testdata/calls.cu.
type call struct {
	_      structs.HostLayout
	Op     op
	Flags  uint32
	PE     int32
	Cmp    int32 // a shmem.Cmp, whose values are those of SHMEM_CMP_*
	Index  int64 // of the first element
	Count  int64
	Value  uint64
	Other  uint64 // what a compare-swap expects, or a signal's value
	Signal int64  // the index of a signal's word
	Skip   uint64 // a bit for each element that a wait or test leaves out
	Want   uint64 // the result that is due, cut to the element's size
	Got    uint64 // the interpreter's answer
}

// ending is how a batch of calls ended in C or in a kernel. It mirrors Ending in testdata/calls.cu.
type ending struct {
	_      structs.HostLayout
	Failed int32 // the index of the call that failed
	Status int32 // its WARPRAIL_* code; 0 if none failed
}

// A call's flags.
const (
	flagVector = 1 << iota // element i is compared with Value+i
	flagMasked             // Skip is passed, even if it is zero
	flagAdd                // the signal adds
	flagRepeat             // repeat the call, and OR its results, until all bits of Want have come
)

// These limits are also in testdata/calls.cu.
const (
	maxElements = 4096    // in a transfer, or a comparison with flagVector
	maxRepeats  = 100_000 // of a call with flagRepeat
)

// step is one line of a script: a call, and how it must end.
type step struct {
	call
	where    string         // the line of the table
	wantIn   map[api]uint64 // in place of Want
	wantErr  error          // nil for success
	wantPeer *int           // the rank that the error must name
	polls    bool           // repeat the call until it gives Want
	pause    time.Duration
}

// script is what one PE does in a case.
type script []step

// newStep notes the line that called its caller.
func newStep(c call) step {
	_, file, line, _ := runtime.Caller(2)
	return step{call: c, where: fmt.Sprintf("%s:%d", filepath.Base(file), line)}
}

// gives sets the result that is due; without it that is 0. A call that gives indices, or one index,
// gives them as a set: see indices. A test gives yes or no.
//
// After fails, it is the value that C and kernels must return from the failed call, where they have no
// error to return. Go has, so its value is not checked.
func (s step) gives(value int64) step {
	s.Want = uint64(value)
	return s
}

// givesIn sets another result for one interface, where the manual says that it differs.
func (s step) givesIn(a api, value int64) step {
	s.wantIn = map[api]uint64{a: uint64(value)}
	return s
}

// fails sets the error that is due. Go returns it. C passes its code to the error handler. A kernel's
// call returns its status, or leaves it to shmem_status, and the PE's host must report the same. The
// interpreter then acknowledges the error, so the script can go on.
func (s step) fails(sentinel error) step {
	s.wantErr = sentinel
	return s
}

// naming sets the peer that the error must name.
func (s step) naming(pe int) step {
	s.wantPeer = &pe
	return s
}

// eventually has the driver repeat the call until it gives what is due.
func (s step) eventually() step {
	s.polls = true
	return s
}

// repeated repeats a search for any element, and gives all the indices that it has found.
func (s step) repeated() step { return s.with(flagRepeat) }

// vector compares element i of the range with the value plus i.
func (s step) vector() step { return s.with(flagVector) }

// adding makes a signal add to its word.
func (s step) adding() step { return s.with(flagAdd) }

// skipping passes a mask that leaves out those elements of the range.
func (s step) skipping(elements ...int) step {
	s.Skip = uint64(indices(elements...))
	return s.with(flagMasked)
}

// from moves the start of a wait's or a test's range. The indices that it gives count from there.
func (s step) from(index int64) step {
	s.Index = index
	return s
}

func (s step) with(flag uint32) step {
	s.Flags |= flag
	return s
}

// Results.
const (
	no, yes = 0, 1
	none    = 0 // the empty set of indices
)

// indices is a set of indices below 8, as a result.
func indices(list ...int) (set int64) {
	for _, index := range list {
		set |= 1 << index
	}
	return set
}

// The comparisons.
const (
	eq, ne = shmem.Equal, shmem.NotEqual
	gt, ge = shmem.Greater, shmem.GreaterEqual
	lt, le = shmem.Less, shmem.LessEqual
)

func comparing(o op, index, count int64, cmp shmem.Cmp, value int64) call {
	return call{Op: o, Index: index, Count: count, Cmp: int32(cmp), Value: uint64(value)}
}

// Waits and tests of one element of the PE's own array.

func wait(i int64, cmp shmem.Cmp, v int64) step { return newStep(comparing(opWait, i, 1, cmp, v)) }
func test(i int64, cmp shmem.Cmp, v int64) step { return newStep(comparing(opTest, i, 1, cmp, v)) }

// holds checks an element of the PE's own array, without waiting.
func holds(i, v int64) step { return newStep(comparing(opTest, i, 1, eq, v)).gives(yes) }

// Waits and tests of its first n elements.

func waitAll(n int64, c shmem.Cmp, v int64) step  { return newStep(comparing(opWaitAll, 0, n, c, v)) }
func waitAny(n int64, c shmem.Cmp, v int64) step  { return newStep(comparing(opWaitAny, 0, n, c, v)) }
func waitSome(n int64, c shmem.Cmp, v int64) step { return newStep(comparing(opWaitSome, 0, n, c, v)) }
func testAll(n int64, c shmem.Cmp, v int64) step  { return newStep(comparing(opTestAll, 0, n, c, v)) }
func testAny(n int64, c shmem.Cmp, v int64) step  { return newStep(comparing(opTestAny, 0, n, c, v)) }
func testSome(n int64, c shmem.Cmp, v int64) step { return newStep(comparing(opTestSome, 0, n, c, v)) }

func remote(o op, pe int, index, count, value int64) call {
	return call{Op: o, PE: int32(pe), Index: index, Count: count, Value: uint64(value)}
}

// Calls on element i of that PE.

func p(pe int, i, v int64) step         { return newStep(remote(opP, pe, i, 1, v)) }
func g(pe int, i int64) step            { return newStep(remote(opG, pe, i, 1, 0)) }
func atomicSet(pe int, i, v int64) step { return newStep(remote(opAtomicSet, pe, i, 1, v)) }
func atomicAdd(pe int, i, v int64) step { return newStep(remote(opAtomicAdd, pe, i, 1, v)) }
func atomicAnd(pe int, i, v int64) step { return newStep(remote(opAtomicAnd, pe, i, 1, v)) }
func atomicOr(pe int, i, v int64) step  { return newStep(remote(opAtomicOr, pe, i, 1, v)) }
func atomicXor(pe int, i, v int64) step { return newStep(remote(opAtomicXor, pe, i, 1, v)) }
func fetch(pe int, i int64) step        { return newStep(remote(opFetch, pe, i, 1, 0)) }
func swap(pe int, i, v int64) step      { return newStep(remote(opSwap, pe, i, 1, v)) }
func fetchAdd(pe int, i, v int64) step  { return newStep(remote(opFetchAdd, pe, i, 1, v)) }
func fetchAnd(pe int, i, v int64) step  { return newStep(remote(opFetchAnd, pe, i, 1, v)) }
func fetchOr(pe int, i, v int64) step   { return newStep(remote(opFetchOr, pe, i, 1, v)) }
func fetchXor(pe int, i, v int64) step  { return newStep(remote(opFetchXor, pe, i, 1, v)) }

func floatAdd(pe int, i, bits int64) step { return newStep(remote(opFloatAdd, pe, i, 1, bits)) }
func fetchFloatAdd(pe int, i, bits int64) step {
	return newStep(remote(opFetchFloatAdd, pe, i, 1, bits))
}

func compareSwap(pe int, i, expected, v int64) step {
	c := remote(opCompareSwap, pe, i, 1, v)
	c.Other = uint64(expected)
	return newStep(c)
}

// increment adds 1 to an element by a get and a put, which only a lock makes safe.
func increment(pe int, i int64) step { return newStep(remote(opIncrement, pe, i, 1, 0)) }

// put writes v, v+1 and so on to n elements from i on.
func put(pe int, i, n, v int64) step { return newStep(remote(opPut, pe, i, n, v)) }

// putNBI does the same without blocking. Until a quiet, no other call of the script may use the
// interpreter's buffer: no transfer of several elements, and no vector.
func putNBI(pe int, i, n, v int64) step { return newStep(remote(opPutNBI, pe, i, n, v)) }

// get reads n elements from i on, and gives how many of them are as a put of v leaves them.
func get(pe int, i, n, v int64) step { return newStep(remote(opGet, pe, i, n, v)) }

// withSignal turns a put into one that then sets the element with that index.
func (s step) withSignal(index, value int64) step {
	s.Op, s.Signal, s.Other = opPutSignal, index, uint64(value)
	return s
}

// signal sets an element as a signal with no data. OpenSHMEM 1.5 has no such call, so C makes a put
// with a signal of no elements.
func signal(pe int, i, v int64) step {
	return newStep(call{Op: opSignal, PE: int32(pe), Signal: i, Other: uint64(v)})
}

// signalWait and signalFetch give the signal's word.

func signalWait(i int64, c shmem.Cmp, v int64) step {
	return newStep(comparing(opSignalWait, i, 1, c, v))
}
func signalFetch(i int64) step { return newStep(call{Op: opSignalFetch, Index: i}) }

// The lock is element i. tryLock gives yes if it has taken the lock, which is 0 from shmem_test_lock.

func lock(i int64) step    { return newStep(call{Op: opLock, Index: i}) }
func tryLock(i int64) step { return newStep(call{Op: opTryLock, Index: i}) }
func unlock(i int64) step  { return newStep(call{Op: opUnlock, Index: i}) }

func fence() step   { return newStep(call{Op: opFence}) }
func quiet() step   { return newStep(call{Op: opQuiet}) }
func barrier() step { return newStep(call{Op: opBarrier}) }

// closePE ends the PE while the others go on. A C program cannot close one PE, since shmem_finalize
// is collective, so there the process exits, and the others lose it.
func closePE() step { return newStep(call{Op: opClose}) }

// checkpoint waits for the other scripts that have as many checkpoints. It is done outside the
// library, so it completes and orders nothing.
func checkpoint() step { return newStep(call{Op: opCheckpoint}) }

// pause sleeps. In a timed case it grows with the timeout.
func pause(d time.Duration) step {
	s := newStep(call{Op: opPause})
	s.pause = d
	return s
}

// store writes values to that PE's elements from 0 on, and completes the writes.
func store(pe int, values ...int64) (s script) {
	for i, v := range values {
		s = append(s, p(pe, int64(i), v))
	}
	return append(s, quiet())
}

// then returns the script with more steps at its end.
func (s script) then(steps ...step) script { return slices.Concat(s, steps) }

// times returns the steps n times over.
func times(n int, steps ...step) script { return slices.Repeat(steps, n) }

// everyPE makes each PE's script from its rank and the next PE's.
func everyPE(of func(me, next int) script) (all scripts) {
	for me := range all {
		all[me] = of(me, (me+1)%pes)
	}
	return all
}
