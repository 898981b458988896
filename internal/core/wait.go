package core

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
)

// Quantifier says how many of a Condition's words must meet it.
type Quantifier uint8

// The quantifiers.
const (
	All  Quantifier = iota // every word has been seen to, though perhaps not all at once
	Any                    // one does; no word that stays so hides the others from repeated calls
	Some                   // one does, and the result lists all that do
)

// Condition compares each of N words of this PE with a value. It is what every wait and test on the host takes.
type Condition struct {
	Name     string      // of the call, for errors and stall reports
	Words    *memref.Ref // symmetric, with aligned elements of 2, 4 or 8 bytes; nil is refused
	Index, N int
	Want     Quantifier
	Signed   bool
	Cmp      Cmp
	Value    uint64 // in its low end

	Values   []byte // if not nil, N values of the words' size, in place of Value
	Skip     []byte // if not nil, N flags of SkipSize bytes; one that is not zero leaves its word out
	SkipSize int
	Found    []int // memory for Result.Found; may be nil

	// OnStream says that a GPU stream is waiting for the call, which must therefore stay out of the driver.
	// It is for a wait on one word of 4 or 8 bytes.
	OnStream bool
}

// Result is what a wait or a test has found. Indices count from Condition.Index.
type Result struct {
	Met   bool   // as it is if every word is left out
	Seen  uint64 // the word that was read last
	Index int    // for Any: that of a word that meets the condition, or -1
	Found []int  // for Some: those of all such words, in order
}

// nothing is the Result that comes with an error.
var nothing = Result{Index: -1}

// ErrNoArray is the error for a nil array.
var ErrNoArray = fmt.Errorf("%w: the array is nil", errs.ErrOutOfRange)

func (c *Condition) check() error {
	if c.Words == nil {
		return ErrNoArray
	}
	if !c.Words.Holds(c.Index, c.N) {
		return c.Words.RangeError(c.Index, c.N)
	}
	if err := c.Cmp.Check(); err != nil {
		return err
	}
	if size := c.Words.ElementSize(); c.Skip != nil && len(c.Skip) != c.N*c.SkipSize || c.Values != nil && len(c.Values) != c.N*size {
		return fmt.Errorf("%w: %d flags and %d values for %d elements", errs.ErrOutOfRange, len(c.Skip)/max(c.SkipSize, 1), len(c.Values)/size, c.N)
	}
	return nil
}

// spinChecks is how many words a wait reads before it turns to the proxy.
const spinChecks = 4096

// Wait returns once the condition is met. It ends with an error on the loss of a peer, on Close, at the
// timeout, or when no other PE is left to write the words.
func (pe *PE) Wait(ctx context.Context, c *Condition) (Result, error) {
	var s search
	if err := s.begin(c); err != nil {
		return nothing, err
	}
	var err error
	switch {
	case c.OnStream && c.Words.OnDevice():
		err = pe.waitOnStream(ctx, c.Name, c.Words, c.Index, s.comparison, c.Value)
		s.Met = true
	case c.Words.OnDevice():
		snapshot := make([]byte, c.N*c.Words.ElementSize())
		err = pe.engine.Waits.ForWords(ctx, true, func() (bool, error) {
			err := pe.heaps.CopyOut(ctx, snapshot, c.Words, c.Index)
			return err == nil && s.look(c, snapshot), err
		}, func() string { return s.describe(c) })
	default:
		words := c.hostWords()
		// With no progress to make and a core to itself, the caller need not involve the proxy at first.
		if pe.engine.QuietIsFree() && pe.engine.Policy().Spin != 0 && pe.heaps.Enter() {
			for read := 0; read < spinChecks && !s.look(c, words); {
				read += max(1, c.N)
			}
			pe.heaps.Leave()
		}
		if !s.Met {
			err = pe.engine.Waits.ForWords(ctx, false, func() (bool, error) { return s.look(c, words), nil }, func() string { return s.describe(c) })
		}
	}
	race.Acquire()
	if err != nil {
		return nothing, err
	}
	return s.Result, nil
}

// waitOnStream waits for one word of the device heap. The proxy watches it, and copies it on a goroutine of its own.
func (pe *PE) waitOnStream(ctx context.Context, name string, words *memref.Ref, index int, c comparison, value uint64) error {
	return pe.engine.Waits.ForDeviceWord(ctx, words.Offset(index), uint64(words.ElementSize()),
		func(word uint64) bool { return c.accepts(word, value) },
		func(last uint64) string { return describeWord(name, index, c, value, last) })
}

// Test reads the words once. If the condition is not met, it makes progress, and returns the error that would
// end a Wait.
func (pe *PE) Test(ctx context.Context, c *Condition) (Result, error) {
	var s search
	if err := s.begin(c); err != nil {
		return nothing, err
	}
	err := pe.lookOnce(ctx, c, &s)
	if err == nil && !s.Met {
		err = pe.engine.Waits.Poll()
	}
	if err != nil {
		return nothing, fmt.Errorf("test: %w", err)
	}
	race.Acquire()
	return s.Result, nil
}

func (pe *PE) lookOnce(ctx context.Context, c *Condition, s *search) error {
	if c.Words.OnDevice() {
		snapshot := make([]byte, c.N*c.Words.ElementSize())
		if err := pe.heaps.CopyOut(ctx, snapshot, c.Words, c.Index); err != nil {
			return err
		}
		s.look(c, snapshot)
		return nil
	}
	if !pe.heaps.Enter() {
		return errs.ErrClosed
	}
	s.look(c, c.hostWords())
	pe.heaps.Leave()
	return nil
}

// Peek is the quick first look of a wait or a test on one word of 4 or 8 bytes, which it returns in the low end.
// It does not read a word of the device heap, nor one for which Wait or Test has an error.
func (pe *PE) Peek(words *memref.Ref, index int) (seen uint64, read bool) {
	if !words.Holds(index, 1) || words.OnDevice() {
		return 0, false
	}
	size := words.ElementSize()
	word := unsafe.Add(unsafe.Pointer(unsafe.SliceData(words.Bytes())), index*size)
	pe.heaps.Pin()
	read = !pe.heaps.Closed()
	if read && size == 8 {
		seen = atomic.LoadUint64((*uint64)(word))
	} else if read {
		seen = uint64(atomic.LoadUint32((*uint32)(word)))
	}
	pe.heaps.Unpin()
	race.Acquire()
	return seen, read
}

// Load reads one of this PE's words, which the caller has checked, with the guarantee of a Wait that it meets.
func (pe *PE) Load(ctx context.Context, words *memref.Ref, index int) (uint64, error) {
	c := Condition{Words: words, Index: index, N: 1}
	var s search
	if err := pe.lookOnce(ctx, &c, &s); err != nil {
		return 0, errs.Timeout(err)
	}
	race.Acquire()
	return s.Seen, nil
}

func (c *Condition) hostWords() []byte { return c.Words.Bytes()[c.Index*c.Words.ElementSize():] }

func (c *Condition) skips(i int) bool {
	return c.Skip != nil && plainWord(c.Skip, i, c.SkipSize) != 0
}

func (c *Condition) value(i int) uint64 {
	if c.Values != nil {
		return plainWord(c.Values, i, c.Words.ElementSize())
	}
	return c.Value
}

// plainWord reads element i, of that size, of memory that does not change.
func plainWord(elements []byte, i, size int) uint64 {
	var word [8]byte
	copy(word[:], elements[i*size:][:size])
	return binary.LittleEndian.Uint64(word[:])
}

// atomicWord reads element i, of that size, of memory that others may be writing.
func atomicWord(elements []byte, i, size int) uint64 {
	at := unsafe.Pointer(&elements[i*size])
	switch size {
	case 8:
		return atomic.LoadUint64((*uint64)(at))
	case 4:
		return uint64(atomic.LoadUint32((*uint32)(at)))
	}
	skew := uintptr(at) % 4 // Go has no atomic load of 2 bytes, so this reads the aligned 4 around them
	return uint64(uint16(atomic.LoadUint32((*uint32)(unsafe.Add(at, -int(skew)))) >> (8 * skew)))
}

// search is the progress of one wait or test.
type search struct {
	Result
	comparison comparison
	next       int // for All, the first word that has yet to meet the condition; for Any, where each look begins
}

func (s *search) begin(c *Condition) error {
	if err := c.check(); err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	s.comparison = comparison{cmp: c.Cmp, unused: uint8(64 - 8*c.Words.ElementSize()), signed: c.Signed}
	s.Index = -1
	if c.Want == Any && c.N > 1 {
		s.next = rand.IntN(c.N)
	}
	return nil
}

// look reads the words once, and reports whether the condition is met.
func (s *search) look(c *Condition, words []byte) bool {
	if c.Want == All {
		for s.next < c.N && (c.skips(s.next) || s.meets(c, words, s.next)) {
			s.next++
		}
		s.Met = s.next == c.N
		return s.Met
	}
	found, allSkipped := c.Found[:0], true
	for k := 0; k < c.N && s.Index < 0; k++ {
		i := (s.next + k) % c.N
		if c.skips(i) {
			continue
		}
		allSkipped = false
		switch {
		case !s.meets(c, words, i):
		case c.Want == Any:
			s.Index = i
		default:
			found = append(found, i)
		}
	}
	s.Found, s.Met = found, allSkipped || s.Index >= 0 || len(found) > 0
	return s.Met
}

func (s *search) meets(c *Condition, words []byte, i int) bool {
	s.Seen = atomicWord(words, i, c.Words.ElementSize())
	return s.comparison.accepts(s.Seen, c.value(i))
}

// describe says what the search is waiting for.
func (s *search) describe(c *Condition) string {
	switch {
	case c.N == 1:
		return describeWord(c.Name, c.Index, s.comparison, c.value(0), s.Seen)
	case c.Want == All && s.next < c.N:
		return fmt.Sprintf("wait for all of %d elements, of which element %d is not %v %d", c.N, c.Index+s.next, c.Cmp, s.comparison.show(c.value(s.next)))
	}
	return fmt.Sprintf("wait for one of the %d elements from %d on", c.N, c.Index)
}

func describeWord(name string, index int, c comparison, value, seen uint64) string {
	return fmt.Sprintf("%s for element %d %v %d, last seen as %d", name, index, c.cmp, c.show(value), c.show(seen))
}
