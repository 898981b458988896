// Package stream runs lists of operations in the order of a GPU stream, or from the CPU, and has the sends
// and receives that only lists can start. What a stream can do itself, such as a put to a mapped peer,
// becomes a launch of a kernel. For the rest, package trigger has the stream wait while the host does it.
package stream

import (
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// state is what this package adds to a PE. It implements core.Streams.
type state struct {
	pe       *core.PE
	making   sync.Once
	board    *trigger.Board // made at the first post; nil if the PE closed first
	launches bool           // the stream kernel is loaded
	counters *counters
	calls    callNames
	started  started
	pending  pending
	messages messages
}

func stateOf(pe *core.PE) *state {
	return pe.Streams(newState).(*state)
}

func newState(pe *core.PE) core.Streams {
	heaps := pe.Heaps()
	return &state{
		pe: pe, launches: heaps.CheckGPU() == nil && heaps.Memory.GPU().CheckKernel(cudrv.StreamKernel) == nil,
		counters: &counters{heaps: heaps, byStream: map[any]counter{}}, calls: callNames{numbers: map[string]uint32{}},
	}
}

// fail makes the error of a stream's host work stick to the PE. The stream may go on once it has returned.
func (st *state) fail(err error) {
	st.pe.Engine().Errors.Fail(err)
	outlastErrorLease()
}

// outlastErrorLease returns once every stream kernel that starts knows of the errors that have been raised.
func outlastErrorLease() {
	for end := idle.Now() + 2*ring.ErrorLease; idle.Now() < end; { // twice, for a GPU whose clock is coarse
		idle.Yield()
	}
}

// triggerBoard returns the PE's board, and makes it at first use.
func (st *state) triggerBoard() (*trigger.Board, error) {
	st.making.Do(func() {
		heaps := st.pe.Heaps()
		memory := heaps.Reserve(memref.Host, boardAt, trigger.Size)
		st.board = trigger.New(memory.Bytes(), heaps.Host.Address+memory.Offset(0), st.pe.Engine().Loop)
	})
	if st.board == nil {
		return nil, errs.ErrClosed
	}
	return st.board, nil
}

// Close implements core.Streams. The proxy has been shut, so all work is ending.
func (st *state) Close() error {
	st.making.Do(func() {}) // no board is made after this
	if st.board != nil {
		outlastErrorLease()
		st.board.Close(st.pe.Heaps().Memory.GPU())
	}
	st.messages.stop()
	return st.pending.unreported()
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
