// Package stream runs lists of operations in the order of a GPU stream, or from the CPU, and has the sends
// and receives that only lists can start. What a stream can do itself, such as a copy to a mapped peer,
// becomes a stream operation. For the rest, package trigger has the stream wait while the host does it.
package stream

import (
	"errors"
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/errs"
)

// state is what this package adds to a PE. It implements core.Streams.
type state struct {
	pe       *core.PE
	making   sync.Once
	board    *trigger.Board // made at the first post; nil if the PE closed first
	pending  pending
	messages messages
}

func stateOf(pe *core.PE) *state {
	return pe.Streams(func(pe *core.PE) core.Streams { return &state{pe: pe} }).(*state)
}

// triggerBoard returns the PE's board, and makes it at first use.
func (st *state) triggerBoard() (*trigger.Board, error) {
	st.making.Do(func() {
		heaps, engine := st.pe.Heaps(), st.pe.Engine()
		memory := heaps.Reserve(memref.Host, boardAt, trigger.Size)
		st.board = trigger.New(memory.Bytes(), heaps.Host.Address+memory.Offset(0), engine.Policy())
		engine.Errors.Mirror(st.board.Halt())
	})
	if st.board == nil {
		return nil, errs.ErrClosed
	}
	return st.board, nil
}

// Close implements core.Streams. The proxy has been shut, so all work is ending.
func (st *state) Close() (err error) {
	st.making.Do(func() {}) // no board is made after this
	if st.board != nil {
		st.pe.Engine().Errors.Mirror(nil) // which leaves the board halted
		err = st.board.Close(st.pe.Heaps().Memory.GPU())
	}
	st.messages.stop()
	return errors.Join(err, st.pending.unreported())
}

// scope is where a transfer was started: on a stream, by its handle or its id, in a graph, or from the CPU.
type scope uintptr

const (
	cpuScope   = ^scope(0)
	graphScope = ^scope(1) // of all graphs, since each may be launched on any stream
)

// covers reports whether a Complete in s waits for the transfers of other.
func (s scope) covers(other scope) bool {
	return s == other || s == graphScope || s != cpuScope && other == graphScope
}

func (s scope) String() string {
	switch s {
	case cpuScope:
		return "list"
	case graphScope:
		return "graph"
	}
	return fmt.Sprintf("stream %#x", uintptr(s))
}

// waitName is what stall reports call a wait in s.
func (s scope) waitName() string {
	switch s { // constants, so that these do not allocate
	case cpuScope:
		return "list: wait"
	case graphScope:
		return "graph: wait"
	}
	return s.String() + ": wait"
}
