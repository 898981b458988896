package stream

import (
	"fmt"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
)

// Verb is the operation of a Descriptor. shmem's constructors of the same names document each.
type Verb int

// The verbs.
const (
	Put        Verb = iota + 1 // Local to Remote on the PE Rank
	PutSignal                  // a Put, and then Signal with the descriptor's Value
	Get                        // Remote on the PE Rank to Local
	WriteValue                 // Value to an element of Remote, of up to 8 bytes, on the PE Rank; with Signal.Add, added to one of 8
	Send                       // Local to the PE Rank
	Receive                    // from the PE Rank to Local
	WaitValue                  // for this PE's element of Remote, of 4 or 8 bytes, to compare to Value
	Complete
	Quiet
	OnTeam // Collective on Team
)

var verbNames = [...]string{"empty", "put", "put with signal", "get", "write-value", "send", "receive", "wait-value", "complete", "quiet", "collective"}

// Descriptor is one operation of a List. It is checked each time it is posted or run.
type Descriptor struct {
	Verb   Verb
	Rank   int
	Remote *memref.Ref // symmetric; nil is refused
	Index  int         // in Remote
	Local  memref.Ref  // with elements of Remote's size
	Signal core.Signal
	Value  uint64
	Step   uint64 // what Value grows by with each run
	Cmp    core.Cmp
	Signed bool

	Team       *team.Team
	Collective *team.Collective
}

// check reports why the PE cannot run the descriptor now.
func (d *Descriptor) check(pe *core.PE) error {
	if d.Step != 0 && d.Verb != WaitValue && d.Verb != WriteValue && d.Verb != PutSignal {
		return fmt.Errorf("%w: it has no value to advance", errs.ErrOutOfRange)
	}
	heaps, n := pe.Heaps(), 1
	switch d.Verb {
	case Complete, Quiet:
		return nil
	case OnTeam:
		return pe.Teams().Check(d.Team, d.Collective)
	case WaitValue:
		if err := d.Cmp.Check(); err != nil {
			return err
		}
	case WriteValue:
	case PutSignal:
		if err := heaps.CheckRange(d.Signal.Word, d.Signal.Index, 1); err != nil {
			return fmt.Errorf("signal: %w", err)
		}
		fallthrough
	case Put, Get, Send, Receive:
		if err := heaps.Check(&d.Local); err != nil {
			return fmt.Errorf("local end: %w", err)
		}
		n = d.Local.Count()
	default:
		return fmt.Errorf("%w: it is the zero Descriptor", errs.ErrOutOfRange)
	}
	if err := heaps.CheckRank(d.Rank); err != nil || d.Verb == Send || d.Verb == Receive {
		return err
	}
	return heaps.CheckRange(d.Remote, d.Index, n)
}
