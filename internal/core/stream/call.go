package stream

import (
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Call is one call of the C library on a stream. It has descriptors or work.
type Call struct {
	Name        string
	Descriptors []Descriptor
	Blocking    bool // the only descriptor is a put or a get, after which the stream needs its local end

	// Work runs on the host while the stream waits, unless an error sticks to the PE. Its own sticks.
	Work func() error
	// Targets are the PEs that Work leaves puts or signals under way to.
	Targets []int
	// Failed hears of an error that sticks once the host has done its part, before the stream goes on.
	Failed func(error)
	// EndsJob has a kernel that fails hold the stream until the job ends. FailedCall then gives the Name.
	EndsJob bool
	// Queued is for a collective, and may be nil. If the host has a part and the stream is not capturing, it is
	// called first, and its result once the host has done that part, or the post has failed.
	Queued func() (ended func())
}

// Enqueue posts a call to a CUstream. That may be the calling thread's own default stream, if the goroutine
// is locked to the thread.
func Enqueue(pe *core.PE, handle uintptr, c Call) error {
	s, capturing, err := adopt(pe, handle)
	if err != nil {
		return err
	}
	var id uint64 // a handle can be used again, and the per-thread one stands for many streams
	if !capturing {
		id, err = s.ID()
		if err != nil {
			return err
		}
	}
	return c.post(pe, s, streamScope(id, capturing))
}

// Synchronize waits for a CUstream, on the terms of Enqueue.
func Synchronize(pe *core.PE, handle uintptr) error {
	s, capturing, err := adopt(pe, handle)
	if err != nil {
		return err
	} else if capturing {
		return fmt.Errorf("%w: it waits for its stream, which is capturing a graph", errs.ErrNotSupported)
	}
	return s.Synchronize()
}

func adopt(pe *core.PE, handle uintptr) (s *cudrv.Stream, capturing bool, err error) {
	if err := pe.Heaps().CheckGPU(); err != nil {
		return nil, false, err
	}
	s, err = device.Driver(pe.Heaps().Memory.GPU()).AdoptStream(handle)
	if err == nil {
		capturing, err = s.Capturing()
	}
	return s, capturing, err
}

// Post is Enqueue for any kind of stream, which has that id.
func (c Call) Post(pe *core.PE, to trigger.Stream, id uint64) error {
	capturing, err := to.Capturing()
	if err != nil {
		return err
	}
	return c.post(pe, to, streamScope(id, capturing))
}

func (c *Call) post(pe *core.PE, to trigger.Stream, s scope) error {
	return newList(pe, c.Descriptors, c.Blocking).post(destination{to, s, s}, c)
}

// queue gives the stream the steps of the call's descriptors, and its work.
func (c *Call) queue(l *List, board *trigger.Board, to destination, steps []trigger.Step) error {
	if c.Work != nil {
		steps = append(steps, trigger.Step{Work: func() { c.runWork(l.state) }})
	}
	var ended func()
	for i := range steps {
		work := steps[i].Work
		if work == nil {
			continue
		}
		if ended == nil && c.Queued != nil && to.scope != graphScope {
			ended = sync.OnceFunc(c.Queued())
		}
		steps[i].Work = c.reporting(l.pe, work, ended)
	}
	err := to.queue(board, steps, l)
	if err != nil && ended != nil {
		ended()
	}
	return err
}

// reporting follows work with Failed if an error sticks, and with ended unless that is nil.
func (c *Call) reporting(pe *core.PE, work, ended func()) func() {
	return func() {
		work()
		if err := pe.Engine().Errors.Err(); err != nil && !pe.Heaps().Closed() {
			c.Failed(err)
		}
		if ended != nil {
			ended()
		}
	}
}

func (c *Call) runWork(st *state) {
	pe := st.pe
	err := pe.Engine().Errors.StreamErr()
	if err == nil {
		err = c.Work()
	}
	if err == nil && needsFence(pe, c.Targets...) {
		err = pe.RMA().Fence()
	}
	if err != nil {
		st.fail(err)
	}
}
