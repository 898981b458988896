package shmem

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// Cmp is a comparison of a word, on the left, with a value.
type Cmp int

// The comparisons.
const (
	Equal Cmp = iota
	NotEqual
	Greater
	GreaterEqual
	Less
	LessEqual
)

var cmpSigns = [...]string{"==", "!=", ">", ">=", "<", "<="}

// String returns the comparison's sign in Go.
func (c Cmp) String() string {
	if uint(c) >= uint(len(cmpSigns)) {
		return fmt.Sprintf("Cmp(%d)", int(c))
	}
	return cmpSigns[c]
}

func compare[T Integer](word T, c Cmp, value T) bool {
	switch c {
	case Equal:
		return word == value
	case NotEqual:
		return word != value
	case Greater:
		return word > value
	case GreaterEqual:
		return word >= value
	case Less:
		return word < value
	}
	return word <= value
}

// SignalWait waits until this PE's element of word compares to value as cmp says, and returns the
// element. The data of the put that set it is then visible.
func (pe *PE) SignalWait(ctx context.Context, word *Array[uint64], index int, cmp Cmp, value uint64) (uint64, error) {
	if err := owned(pe, word, index, 1); err != nil {
		return 0, fmt.Errorf("signal wait: %w", err)
	}
	return waitUntil(ctx, "signal wait", word, index, cmp, value)
}

// SignalFetch returns this PE's element of word, with the guarantee of SignalWait.
func (pe *PE) SignalFetch(ctx context.Context, word *Array[uint64], index int) (seen uint64, err error) {
	if err = owned(pe, word, index, 1); err == nil {
		seen, err = look(ctx, word, index)
	}
	if err != nil {
		return 0, fmt.Errorf("signal fetch: %w", errs.Timeout(err))
	}
	raceAcquire()
	return seen, nil
}

// WaitUntil waits until this PE's element compares to value as cmp says, and returns the element.
// What a Fence ordered before the put or atomic that set it is then visible.
func WaitUntil[T Integer](ctx context.Context, a *Array[T], index int, cmp Cmp, value T) (T, error) {
	return waitUntil(ctx, "wait", a, index, cmp, value)
}

// Test is WaitUntil without the waiting. Where that would end with the PE's sticky error, so does this.
func Test[T Integer](a *Array[T], index int, cmp Cmp, value T) (bool, error) {
	return Condition[T]{Array: a, Index: index, N: 1, Cmp: cmp, Value: value}.TestAll()
}

func checkWait[T Integer](a *Array[T], index, n int, cmp Cmp) error {
	switch {
	case a == nil:
		return errNoArray
	case !a.b.holds(index, n):
		return a.b.refuse(index, n)
	case uint(cmp) >= uint(len(cmpSigns)):
		return fmt.Errorf("%w: %v is not a comparison", ErrOutOfRange, cmp)
	}
	return nil
}

func waitUntil[T Integer](ctx context.Context, name string, a *Array[T], index int, cmp Cmp, value T) (seen T, err error) {
	if err := checkWait(a, index, 1, cmp); err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	b := &a.b
	check := func() (bool, error) {
		seen = load[T](b, index)
		return compare(seen, cmp, value), nil
	}
	if b.memory == Device {
		check = func() (_ bool, err error) {
			seen, err = look(ctx, a, index)
			return err == nil && compare(seen, cmp, value), err
		}
	}
	err = b.wait(ctx, 1, check, func() string {
		return fmt.Sprintf("%s for element %d %v %d, last seen as %d", name, index, cmp, value, seen)
	})
	if err != nil {
		return 0, err
	}
	return seen, nil
}

// load reads an element of the host heap, which the caller keeps mapped.
func load[T Integer](b *block, index int) T {
	at := unsafe.Pointer(&b.pe.hostHeap.Bytes[b.at(index)])
	if b.size == 4 {
		return T(atomic.LoadUint32((*uint32)(at)))
	}
	return T(atomic.LoadUint64((*uint64)(at)))
}

// look reads an element of either heap.
func look[T Integer](ctx context.Context, a *Array[T], index int) (T, error) {
	var seen [1]T
	var err error
	if b := &a.b; b.memory == Device {
		err = b.fromDevice(ctx, bytesOf(seen[:]), index)
	} else {
		err = b.pe.withHostHeap(func([]byte) { seen[0] = load[T](b, index) })
	}
	return seen[0], err
}

// spinChecks is how often a wait looks at its words before it turns to the engine.
const spinChecks = 4096

// wait returns once check, which reads n of the elements, says so.
func (b *block) wait(ctx context.Context, n int, check func() (bool, error), describe func() string) (err error) {
	pe, done := b.pe, false
	if pe.engine.Settled() && pe.engine.Policy().Spin != 0 { // no progress is needed, and a core is free
		_ = pe.withHostHeap(func([]byte) { // the engine reports a closed PE
			for i := 0; i < spinChecks && !done; i += max(1, n) {
				done, _ = check()
			}
		})
	}
	if !done {
		err = pe.engine.WaitForWords(ctx, b.memory == Device, check, describe)
	}
	raceAcquire()
	return err
}
