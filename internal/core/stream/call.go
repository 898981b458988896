package stream

import (
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Call is one call of the C library on a stream. It has a descriptor or work. Enqueue copies what it keeps of a
// Call, the bytes of its Name too, so a Call can lie on the stack.
type Call struct {
	Name string

	// Descriptor has no Verb if the call has Work. The three fields after it stand in for its pointers to the same.
	Descriptor         Descriptor
	Remote, SignalWord memref.Ref
	Collective         team.Collective
	Blocking           bool // the descriptor is a put or a get, after which the stream needs its local end

	// Work runs on the host while the stream waits, unless an error sticks to the PE. Its own sticks.
	Work func() error
	// Targets are the PEs that Work leaves puts or signals under way to.
	Targets []int
	// Failed hears of an error that sticks once the host has done its part, before the stream goes on.
	Failed func(name string, err error)
	// EndsJob has a kernel that fails hold the stream until the job ends. FailedCall then gives the Name.
	EndsJob bool
	// Queued is for a collective, and may be nil. If the host has a part and the stream is not capturing, it is
	// called first, and its result once the host has done that part, or the post has failed.
	Queued func(t *team.Team) (ended func())
}

// postedCall is a Call with all the memory that its post takes. The driver copies a launch's argument, so a call that
// is only launches, outside a graph, leaves that memory to the next call.
type postedCall struct {
	Call
	number  uint32 // of its name
	list    List
	entries [1]entry
	launch  launch
	steps   [2]trigger.Step
}

var postedCalls = sync.Pool{New: func() any { return new(postedCall) }}

// Enqueue posts a call to a CUstream. That may be the calling thread's own default stream, if the goroutine
// is locked to the thread.
func Enqueue(pe *core.PE, handle uintptr, c *Call) error {
	s, capturing, err := adopt(pe, handle)
	if err != nil {
		return err
	}
	return c.post(pe, destination{stream: s, capturing: capturing, unidentified: s})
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

// IdentifiedStream is a stream with a number that no other ever has. See cudrv.Stream.
type IdentifiedStream interface {
	trigger.Stream
	ID() (uint64, error)
}

// Post is Enqueue for any kind of stream.
func (c *Call) Post(pe *core.PE, to IdentifiedStream) error {
	capturing, err := to.Capturing()
	if err != nil {
		return err
	}
	return c.post(pe, destination{stream: to, capturing: capturing, unidentified: to})
}

func (c *Call) post(pe *core.PE, to destination) error {
	posted := postedCalls.Get().(*postedCall)
	posted.init(pe, c)
	p := planner{list: &posted.list, to: to, call: posted, steps: posted.steps[:0], spareLaunch: &posted.launch}
	err := p.post()
	if err == nil && !to.capturing && !trigger.HasWork(p.steps) {
		*posted = postedCall{}
		postedCalls.Put(posted)
	}
	return err
}

// init makes c, which is zero, the post of a call.
func (c *postedCall) init(pe *core.PE, call *Call) {
	c.Call = *call
	entries := c.entries[:0]
	if c.Work == nil {
		entries = c.entries[:]
		d := &entries[0].Descriptor
		*d = c.Descriptor
		d.Remote, d.Signal.Word, d.Collective = &c.Remote, &c.SignalWord, &c.Collective
	}
	c.list.init(pe, entries, c.Blocking)
	c.Name, c.number = c.list.state.calls.intern(c.Name)
}

// addWork adds the call's own work to the steps of its descriptor, and has all work report its failure. If the
// steps are not queued after all, ended must be called unless it is nil.
func (c *postedCall) addWork(steps []trigger.Step, capturing bool) (all []trigger.Step, ended func()) {
	if c.Work != nil {
		steps = append(steps, trigger.Step{Work: func() { c.runWork(c.list.state) }})
	}
	for i := range steps {
		work := steps[i].Work
		if work == nil {
			continue
		}
		if ended == nil && c.Queued != nil && !capturing {
			ended = sync.OnceFunc(c.Queued(c.Descriptor.Team))
		}
		steps[i].Work = c.reporting(c.list.pe, work, ended)
	}
	return steps, ended
}

// reporting follows work with Failed if an error sticks, and with ended unless that is nil.
func (c *Call) reporting(pe *core.PE, work, ended func()) func() {
	return func() {
		work()
		if err := pe.Engine().Errors.Err(); err != nil && !pe.Heaps().Closed() {
			c.Failed(c.Name, err)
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
