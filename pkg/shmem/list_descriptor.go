package shmem

import (
	"fmt"
	"unsafe"
)

// Descriptor is one operation of a [List]. Making one does nothing and checks nothing.
//
// Put, PutSignal, Get, WriteValue, Send and Receive only start their transfer: leave its local memory
// alone until a later [Complete] or [Quiet]. The other descriptors hold up what follows them.
type Descriptor struct {
	kind   verb
	rank   int
	array  *block // the remote end, or the word waited for; nil if the caller's was
	index  int
	local  localEnd
	signal Signal
	value  uint64
	step   uint64
	cmp    Cmp
	signed bool
	team   *Team
	call   *Collective
}

type verb int

const (
	verbPut verb = iota + 1
	verbPutSignal
	verbGet
	verbWrite
	verbSend
	verbReceive
	verbWait
	verbComplete
	verbQuiet
	verbCollective
)

var verbNames = [...]string{"empty", "put", "put with signal", "get", "write-value", "send", "receive", "wait-value", "complete", "quiet", "collective"}

func blockOf[T any](a *Array[T]) *block {
	if a == nil {
		return nil
	}
	return &a.b
}

// Put describes a copy of src to the elements of dst from index on, on the PE with that rank.
func Put[T any](dst *Array[T], rank, index int, src Span[T]) Descriptor {
	return Descriptor{kind: verbPut, rank: rank, array: blockOf(dst), index: index, local: localEndOf(src)}
}

// PutSignal describes a Put, and a signal that the target sees only after all of the data.
// With an empty src it sends the signal alone.
func PutSignal[T any](dst *Array[T], rank, index int, src Span[T], signal Signal) Descriptor {
	d := Put(dst, rank, index, src)
	d.kind, d.signal, d.value = verbPutSignal, signal, signal.Value
	return d
}

// Get describes filling dst with the elements of src from index on, of the PE with that rank.
func Get[T any](dst Span[T], src *Array[T], rank, index int) Descriptor {
	return Descriptor{kind: verbGet, rank: rank, array: blockOf(src), index: index, local: localEndOf(dst)}
}

// Send describes a message to the PE with that rank, which may be this one. The messages from one PE
// to another match that PE's receives in the order in which both start. A send completes once it
// has been received. If the two differ in their number of bytes, nothing is written and both fail
// with ErrMismatch.
func Send[T any](rank int, src Span[T]) Descriptor {
	return Descriptor{kind: verbSend, rank: rank, local: localEndOf(src)}
}

// Receive describes filling dst with the next message from the PE with that rank. See [Send].
func Receive[T any](rank int, dst Span[T]) Descriptor {
	return Descriptor{kind: verbReceive, rank: rank, local: localEndOf(dst)}
}

// WriteValue describes a store to an element on the PE with that rank, which may be this one. It takes
// effect after the stream's earlier puts and stores to that PE, as if a Fence came first. In a job
// with no network, call [PE.Fence] before launching a graph whose write must follow puts from Go.
func WriteValue[T Integer](a *Array[T], rank, index int, value T) Descriptor {
	return Descriptor{kind: verbWrite, rank: rank, array: blockOf(a), index: index, value: uint64(value)}
}

// WaitValue describes a wait until this PE's element compares to value as cmp says, as in [WaitUntil].
func WaitValue[T Integer](a *Array[T], index int, cmp Cmp, value T) Descriptor {
	return Descriptor{kind: verbWait, array: blockOf(a), index: index, cmp: cmp, value: uint64(value), signed: ^T(0) < 0}
}

// Complete describes a wait for the transfers that were posted earlier to the same stream, or that were
// run earlier from the CPU. After it their sources may change and their destinations on this PE are
// filled. A put may still be on its way. On a stream it also waits for the transfers that any graph has
// started, and in a graph for those of all the PE's lists.
func Complete() Descriptor { return Descriptor{kind: verbComplete} }

// Quiet describes a wait until all of the PE's earlier puts, gets, atomics, sends and receives are
// complete, as in [PE.Quiet].
func Quiet() Descriptor { return Descriptor{kind: verbQuiet} }

// OnTeam describes a Complete, and then a collective call, as by [Team.Do]. The call takes its place
// among the team's when the list gets to it. A barrier is OnTeam(pe.World(), Barrier()).
func OnTeam(t *Team, c Collective) Descriptor {
	return Descriptor{kind: verbCollective, team: t, call: &c}
}

// Advancing returns a WaitValue, WriteValue or PutSignal whose value grows by step with each run of its
// list, so that every replay of a graph has a value of its own. Each List counts for itself. A run counts
// even if the descriptor fails or is skipped in it, so the values of a list stay together.
func (d Descriptor) Advancing(step uint64) Descriptor {
	d.step = step
	return d
}

// check reports why the PE cannot run the descriptor now.
func (d *Descriptor) check(pe *PE) error {
	if d.step != 0 && d.kind != verbWait && d.kind != verbWrite && d.kind != verbPutSignal {
		return fmt.Errorf("%w: it has no value to advance", ErrOutOfRange)
	}
	n := 1
	switch d.kind {
	case verbComplete, verbQuiet:
		return nil
	case verbCollective:
		return checkOnTeam(pe, d.team, d.call)
	case verbWait:
		if uint(d.cmp) >= uint(len(cmpSigns)) {
			return fmt.Errorf("%w: %v is not a comparison", ErrOutOfRange, d.cmp)
		}
	case verbWrite:
	case verbPutSignal:
		if err := owned(pe, d.signal.Word, d.signal.Index, 1); err != nil {
			return fmt.Errorf("signal: %w", err)
		}
		fallthrough
	case verbPut, verbGet, verbSend, verbReceive:
		if err := d.local.check(pe); err != nil {
			return fmt.Errorf("local end: %w", err)
		}
		n = d.local.n
	default:
		return fmt.Errorf("%w: it is the zero Descriptor", ErrOutOfRange)
	}
	switch err := pe.checkRank(d.rank); {
	case err != nil || d.kind == verbSend || d.kind == verbReceive:
		return err
	case d.array == nil || d.array.pe != pe:
		return fmt.Errorf("%w: the array is not one of PE %d's", ErrOutOfRange, pe.rank)
	case !d.array.holds(d.index, n):
		return d.array.refuse(d.index, n)
	}
	return nil
}

// accepts compares the low size bytes of a word with those of a value.
func (d *Descriptor) accepts(word, value uint64) bool {
	unused := 8 * (unsafe.Sizeof(word) - uintptr(d.array.size))
	if d.signed {
		return compare(int64(word<<unused), d.cmp, int64(value<<unused))
	}
	return compare(word<<unused, d.cmp, value<<unused)
}

// show gives a word as the caller's type has it.
func (d *Descriptor) show(word uint64) any {
	unused := 64 - 8*d.array.size
	if d.signed {
		return int64(word<<unused) >> unused
	}
	return word << unused >> unused
}
