package shmem

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/mem/amo"
)

// Integer is the element types that have every atomic, and that can be waited for.
type Integer interface {
	~int32 | ~uint32 | ~int64 | ~uint64 | ~int | ~uint
}

// Word is the element types that can be fetched, set and swapped atomically.
type Word interface{ Integer | ~float32 | ~float64 }

// Addable is the element types that can be added to atomically.
type Addable interface{ Word | Float16 }

// Atomics on one element are atomic against each other and against signals, whichever PEs and
// kernels make them. Those that return a value wait for it. The others are complete after a Quiet.

// AtomicFetch returns an element of the PE with that rank.
func AtomicFetch[T Word](ctx context.Context, a *Array[T], rank, index int) (T, error) {
	return fetching(ctx, a, rank, index, amo.Fetch, 0, 0)
}

// AtomicSet stores value in an element.
func AtomicSet[T Word](a *Array[T], rank, index int, value T) error {
	return updating(a, rank, index, amo.Swap, value)
}

// AtomicSwap stores value in an element, and returns what it held.
func AtomicSwap[T Word](ctx context.Context, a *Array[T], rank, index int, value T) (T, error) {
	return fetching(ctx, a, rank, index, amo.Swap, value, 0)
}

// AtomicCompareSwap stores value in an element if that equals old, and returns what it held.
func AtomicCompareSwap[T Integer](ctx context.Context, a *Array[T], rank, index int, old, value T) (T, error) {
	return fetching(ctx, a, rank, index, amo.CompareSwap, value, old)
}

// AtomicAdd adds value to an element. A floating-point sum is rounded to the nearest, so the result of several adds
// depends on their order. In the device heap, a subnormal float32 may count as zero.
func AtomicAdd[T Addable](a *Array[T], rank, index int, value T) error {
	return updating(a, rank, index, addOf[T](), value)
}

// AtomicInc adds 1 to an element.
func AtomicInc[T Integer](a *Array[T], rank, index int) error { return AtomicAdd(a, rank, index, 1) }

// AtomicAnd clears the bits of an element that are clear in value.
func AtomicAnd[T Integer](a *Array[T], rank, index int, value T) error {
	return updating(a, rank, index, amo.And, value)
}

// AtomicOr sets the bits of an element that are set in value.
func AtomicOr[T Integer](a *Array[T], rank, index int, value T) error {
	return updating(a, rank, index, amo.Or, value)
}

// AtomicXor flips the bits of an element that are set in value.
func AtomicXor[T Integer](a *Array[T], rank, index int, value T) error {
	return updating(a, rank, index, amo.Xor, value)
}

// AtomicFetchAdd is AtomicAdd, and returns what the element held.
func AtomicFetchAdd[T Addable](ctx context.Context, a *Array[T], rank, index int, value T) (T, error) {
	return fetching(ctx, a, rank, index, addOf[T](), value, 0)
}

// AtomicFetchInc is AtomicInc, and returns what the element held.
func AtomicFetchInc[T Integer](ctx context.Context, a *Array[T], rank, index int) (T, error) {
	return AtomicFetchAdd(ctx, a, rank, index, 1)
}

// AtomicFetchAnd is AtomicAnd, and returns what the element held.
func AtomicFetchAnd[T Integer](ctx context.Context, a *Array[T], rank, index int, value T) (T, error) {
	return fetching(ctx, a, rank, index, amo.And, value, 0)
}

// AtomicFetchOr is AtomicOr, and returns what the element held.
func AtomicFetchOr[T Integer](ctx context.Context, a *Array[T], rank, index int, value T) (T, error) {
	return fetching(ctx, a, rank, index, amo.Or, value, 0)
}

// AtomicFetchXor is AtomicXor, and returns what the element held.
func AtomicFetchXor[T Integer](ctx context.Context, a *Array[T], rank, index int, value T) (T, error) {
	return fetching(ctx, a, rank, index, amo.Xor, value, 0)
}

func addOf[T Addable]() amo.Kind {
	if one := T(1); unsafe.Sizeof(one) == 2 || one/2 != 0 {
		return amo.FloatAdd
	}
	return amo.Add
}

// bitsOf puts a value in the low end of a word.
func bitsOf[T Addable](value T) (bits uint64) {
	*(*T)(unsafe.Pointer(&bits)) = value
	return bits
}

func updating[T Addable](a *Array[T], rank, index int, kind amo.Kind, value T) error {
	if a == nil {
		return fmt.Errorf("atomic on PE %d: %w", rank, core.ErrNoArray)
	}
	_, err := a.rma().Atomic(context.Background(), rank, a.elements(), index, amo.Op{Kind: kind, Operand: bitsOf(value)}, false)
	return err
}

func fetching[T Addable](ctx context.Context, a *Array[T], rank, index int, kind amo.Kind, value, old T) (T, error) {
	if a == nil {
		return 0, fmt.Errorf("atomic on PE %d: %w", rank, core.ErrNoArray)
	}
	bits, err := a.rma().Atomic(ctx, rank, a.elements(), index, amo.Op{Kind: kind, Operand: bitsOf(value), Comparand: bitsOf(old)}, true)
	return *(*T)(unsafe.Pointer(&bits)), err
}
