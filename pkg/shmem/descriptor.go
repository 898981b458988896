package shmem

import (
	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/stream"
)

// Descriptor is one operation of a [List]. Making one does nothing and checks nothing.
//
// Put, PutSignal, Get, WriteValue, Send and Receive only start their transfer: leave its local memory
// alone until a later [Complete] or [Quiet]. The other descriptors hold up what follows them.
type Descriptor struct{ untyped stream.Descriptor }

// localEnd is a span as this PE's end of a transfer. It is invalid if T holds pointers.
func localEnd[T any](s Span[T]) memref.Ref {
	local := memref.Ref(s)
	if err := elementOf[T]().Err(); err != nil {
		return memref.Invalid(local.Count(), err)
	}
	return local
}

// Put describes a copy of src to the elements of dst from index on, on the PE with that rank.
func Put[T any](dst *Array[T], rank, index int, src Span[T]) Descriptor {
	return Descriptor{stream.Descriptor{Verb: stream.Put, Rank: rank, Remote: dst.elements(), Index: index, Local: localEnd(src)}}
}

// PutSignal describes a Put, and a signal that the target sees only after all of the data.
// With an empty src it sends the signal alone.
func PutSignal[T any](dst *Array[T], rank, index int, src Span[T], signal Signal) Descriptor {
	d := Put(dst, rank, index, src)
	d.untyped.Verb, d.untyped.Signal, d.untyped.Value = stream.PutSignal, signal.core(), signal.Value
	return d
}

// Get describes filling dst with the elements of src from index on, of the PE with that rank.
func Get[T any](dst Span[T], src *Array[T], rank, index int) Descriptor {
	return Descriptor{stream.Descriptor{Verb: stream.Get, Rank: rank, Remote: src.elements(), Index: index, Local: localEnd(dst)}}
}

// Send describes a message to the PE with that rank, which may be this one. The messages from one PE
// to another match that PE's receives in the order in which both start. A send completes once it
// has been received. If the two differ in their number of bytes, nothing is written and both fail
// with ErrMismatch.
func Send[T any](rank int, src Span[T]) Descriptor {
	return Descriptor{stream.Descriptor{Verb: stream.Send, Rank: rank, Local: localEnd(src)}}
}

// Receive describes filling dst with the next message from the PE with that rank. See [Send].
func Receive[T any](rank int, dst Span[T]) Descriptor {
	return Descriptor{stream.Descriptor{Verb: stream.Receive, Rank: rank, Local: localEnd(dst)}}
}

// WriteValue describes a store to an element on the PE with that rank, which may be this one. It takes
// effect after the stream's earlier puts and stores to that PE, as if a Fence came first. In a job
// with no network, call [PE.Fence] before launching a graph whose write must follow puts from Go.
func WriteValue[T Integer](a *Array[T], rank, index int, value T) Descriptor {
	return Descriptor{stream.Descriptor{Verb: stream.WriteValue, Rank: rank, Remote: a.elements(), Index: index, Value: uint64(value)}}
}

// WaitValue describes a wait until this PE's element compares to value as cmp says, as in [WaitUntil].
func WaitValue[T Integer](a *Array[T], index int, cmp Cmp, value T) Descriptor {
	return Descriptor{stream.Descriptor{
		Verb: stream.WaitValue, Remote: a.elements(), Index: index, Cmp: core.Cmp(cmp), Value: uint64(value), Signed: isSigned[T](),
	}}
}

// Complete describes a wait for the transfers that were posted earlier to the same stream, or that were
// run earlier from the CPU. After it their sources may change and their destinations on this PE are
// filled. A put may still be on its way. On a stream it also waits for the transfers that any graph has
// started, and in a graph for those of all the PE's lists. In a job with no network, prepare those
// lists before the capture.
func Complete() Descriptor { return Descriptor{stream.Descriptor{Verb: stream.Complete}} }

// Quiet describes a wait until all of the PE's earlier puts, gets, atomics, sends and receives are
// complete, as in [PE.Quiet].
func Quiet() Descriptor { return Descriptor{stream.Descriptor{Verb: stream.Quiet}} }

// OnTeam describes a Complete, and then a collective call, as by [Team.Do]. The call takes its place
// among the team's when the list gets to it. A barrier is OnTeam(pe.World(), Barrier()).
func OnTeam(t *Team, c Collective) Descriptor {
	return Descriptor{stream.Descriptor{Verb: stream.OnTeam, Team: t.core(), Collective: &c.untyped}}
}

// Advancing returns a WaitValue, WriteValue or PutSignal whose value grows by step with each run of its
// list, so that every replay of a graph has a value of its own. Each List counts for itself. A run counts
// even if the descriptor fails or is skipped in it, so the values of a list stay together.
func (d Descriptor) Advancing(step uint64) Descriptor {
	d.untyped.Step = step
	return d
}
