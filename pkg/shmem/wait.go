package shmem

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"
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

func (c Cmp) holds(word, value uint64) bool {
	return [...]bool{word == value, word != value, word > value, word >= value, word < value, word <= value}[c]
}

// SignalWait waits until this PE's element of word compares to value as cmp says, and returns the
// element. The data of the put that set it is then visible.
func (pe *PE) SignalWait(ctx context.Context, word *Array[uint64], index int, cmp Cmp, value uint64) (uint64, error) {
	if err := owned(pe, word, index, 1); err != nil {
		return 0, fmt.Errorf("signal wait: %w", err)
	}
	if uint(cmp) >= uint(len(cmpSigns)) {
		return 0, fmt.Errorf("signal wait: %w: %v is not a comparison", ErrOutOfRange, cmp)
	}
	var seen [1]uint64
	at, onDevice := word.b.at(index), word.b.memory == Device
	err := pe.engine.Wait(ctx, onDevice, func() (bool, error) {
		var err error
		if onDevice {
			err = pe.memory.CopyOut(ctx, bytesOf(seen[:]), pe.deviceHeap.Base+at)
		} else {
			seen[0] = atomic.LoadUint64((*uint64)(unsafe.Pointer(&pe.hostHeap.Bytes[at])))
		}
		return err == nil && cmp.holds(seen[0], value), err
	}, func() string {
		return fmt.Sprintf("signal wait for element %d %v %d, last seen as %d", index, cmp, value, seen[0])
	})
	if err != nil {
		return 0, err
	}
	raceAcquire()
	return seen[0], nil
}
