package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/proxy"
)

// PE is one member of a job. It is safe for concurrent use. Its fields are unexported because shmem.PE is
// defined as this type, and so a pointer to one converts to a pointer to the other.
type PE struct {
	group      bootstrap.Group
	engine     *proxy.Engine
	syncs      *teamsync.Table
	heaps      memref.Heaps
	rma        RMA
	allocators [2]allocator // by Memory
	growth     growthSettings
	teams      team.Set
	locks      Locks
	reporter   Reporter
	events     events
	routes     routes
	placement  placement
	streams    atomic.Pointer[Streams] // nil until a list is used

	registering sync.Mutex // held while a Registration is made or closed
	logQueue    *logs.Queue
	keepMemory  bool // Close leaves the memory to whoever else in this process may still use it
	closing     sync.Once
	background  sync.WaitGroup // the goroutines that Close waits for
}

func newPE(group bootstrap.Group) *PE {
	pe := &PE{group: group}
	pe.heaps.Init(group.Rank(), group.Size())
	pe.rma.heaps, pe.locks.pe, pe.reporter.pe, pe.events.pe = &pe.heaps, pe, pe, pe
	return pe
}

// Rank is this PE's number, from 0.
func (pe *PE) Rank() int { return pe.heaps.Rank }

// Size is the number of PEs in the job.
func (pe *PE) Size() int { return pe.heaps.Size }

// Group returns the PE's side of the job's out-of-band connections.
func (pe *PE) Group() bootstrap.Group { return pe.group }

// Engine returns the PE's proxy.
func (pe *PE) Engine() *proxy.Engine { return pe.engine }

// Heaps returns the PE's symmetric memory.
func (pe *PE) Heaps() *memref.Heaps { return &pe.heaps }

// RMA returns the PE's puts, gets and atomics.
func (pe *PE) RMA() *RMA { return &pe.rma }

// Teams returns the PE's teams.
func (pe *PE) Teams() *team.Set { return &pe.teams }

// Locks returns the PE's lock calls.
func (pe *PE) Locks() *Locks { return &pe.locks }

// Reporter returns the PE's stall reports.
func (pe *PE) Reporter() *Reporter { return &pe.reporter }

// KernelArg returns the launch argument that a kernel takes as warprail::Context.
func (pe *PE) KernelArg() ([]byte, error) {
	if err := pe.heaps.CheckGPU(); err != nil {
		return nil, err
	}
	return pe.engine.Context().Bytes(), nil
}

// Streams is the state that package stream adds to a PE.
type Streams interface {
	// AwaitMessages waits for the sends and receives that have started, and returns their failures. Unless
	// mismatches is set, it leaves a mismatch of lengths for a later call.
	AwaitMessages(ctx context.Context, mismatches bool) error
	// Acknowledge drops the messages that the sticky error ends, and returns any other failure of theirs.
	Acknowledge() error
	// Close releases every stream for good. The proxy has been shut.
	Close() error
}

// Streams returns the PE's stream state, which create makes at first use. State that is made after Close
// is never closed, so its users must go on to check that the PE is open.
func (pe *PE) Streams(create func(*PE) Streams) Streams {
	if pe.streams.Load() == nil {
		made := create(pe)
		pe.streams.CompareAndSwap(nil, &made)
	}
	return *pe.streams.Load()
}

func (pe *PE) awaitMessages(ctx context.Context, mismatches bool) error {
	if s := pe.streams.Load(); s != nil {
		return (*s).AwaitMessages(ctx, mismatches)
	}
	return nil
}

// Quiet completes every operation that this PE has issued, sends and receives included.
func (pe *PE) Quiet(ctx context.Context) error {
	if err := pe.awaitMessages(ctx, true); err != nil {
		return err
	}
	return pe.rma.Quiet(ctx)
}

// Acknowledge clears the sticky error, and returns it.
func (pe *PE) Acknowledge() error {
	if s := pe.streams.Load(); s != nil {
		if failed := (*s).Acknowledge(); failed != nil {
			return errors.Join(pe.engine.Errors.Acknowledge(), failed)
		}
	}
	return pe.engine.Errors.Acknowledge()
}

// Close delivers what is queued, ends the PE's calls, leaves the job and frees the PE's memory. Repeating
// it does nothing.
func (pe *PE) Close() error { return pe.close(pe.keepMemory, nil) }

// CloseKeepingMemory is Close for a process that is exiting, whose other threads may still use the heaps.
func (pe *PE) CloseKeepingMemory() error { return pe.close(true, nil) }

// close is Close, with the mayLeave of proxy.Engine.Shut.
func (pe *PE) close(keepMemory bool, mayLeave func() bool) (err error) {
	pe.closing.Do(func() {
		if pe.logQueue != nil {
			defer pe.logQueue.Flush()
		}
		pe.heaps.MarkClosed()
		var exitNote []byte
		if pe.engine != nil {
			pe.locks.awaitDraws()
			err = pe.engine.Shut(mayLeave)
			exitNote = pe.events.exitNote()
			pe.locks.handOver()
		}
		if s := pe.streams.Load(); s != nil {
			err = errors.Join(err, (*s).Close())
		}
		err = errors.Join(err, pe.group.Leave(exitNote))
		pe.reporter.stop()
		pe.background.Wait()
		err = errors.Join(err, pe.placement.release())
		pe.heaps.Exclusively(func() {
			if !keepMemory {
				err = errors.Join(err, pe.freeMemory())
			}
		})
	})
	return err
}

func (pe *PE) freeMemory() error {
	switch {
	case pe.engine != nil:
		return pe.engine.Free()
	case pe.heaps.Memory != nil:
		return pe.heaps.Memory.Close()
	}
	return nil
}
