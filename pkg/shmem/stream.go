package shmem

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
)

// streams is a PE's state for lists. Nothing of it exists until it is used.
type streams struct {
	making   sync.Once
	board    *trigger.Board // nil if the PE closed first
	ledger   ledger
	messages messages
}

// scope is where a transfer was started: on a stream, by its handle, in a graph, or from the CPU.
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

// Post is [List.Post] for descriptors that are used once.
func (pe *PE) Post(s *gpu.Stream, descriptors ...Descriptor) error {
	return pe.listOf(descriptors).Post(s)
}

// Post queues the list on a stream of the PE's GPU, and returns. The descriptors run after the stream's
// earlier work and ahead of its later work. If one has become invalid, or an error sticks to the PE,
// none is queued. The stream may be capturing a graph, which then runs the list at each launch.
//
// The stream is never left waiting. If a descriptor fails or times out, the error sticks to the PE and
// the stream goes on, as do later ones until Acknowledge, or for good once the PE is closed. So after
// synchronising the stream, call [PE.Quiet] to learn whether all went well. Meanwhile the stream sends
// no signal and writes no value, and a collective that it skips makes that team's later calls fail.
//
// The list's memory must stay allocated for as long as a stream or a graph may run it.
func (l *List) Post(s *gpu.Stream) error {
	if s == nil {
		return errors.New("post a list: the stream is nil")
	}
	if err := l.pe.usableOn(s.Device()); err != nil {
		return fmt.Errorf("post a list: %w", err)
	}
	err := cudrv.Borrow(s, func(raw *cudrv.Stream) error { return l.post(raw, scope(raw.Handle())) })
	if err != nil {
		return fmt.Errorf("post a list: %w", err)
	}
	return nil
}

func (l *List) post(to trigger.Stream, s scope) error { return l.postSteps(to, to, s, l.steps) }

// postSteps is post for a stream that key stands for, and for steps that include the list's.
func (l *List) postSteps(to trigger.Stream, key any, s scope, steps func(scope) []trigger.Step) error {
	pe, state := l.pe, &l.pe.streams
	if err := l.check(); err != nil {
		return err
	}
	if err := pe.engine.StreamTrouble(); err != nil {
		return err
	}
	for i := range l.entries {
		if c := l.entries[i].call; c != nil && c.mayCopyOnGPU() {
			if err := pe.memory.PrepareBatch(); err != nil {
				return err
			}
		}
	}
	state.making.Do(func() {
		at := pe.layout[Host].Reserve + boardAt
		state.board = trigger.New(pe.hostHeap.Bytes[at:], pe.hostHeap.Address+at, pe.engine.Policy())
		pe.engine.Mirror(state.board.Halt())
	})
	if state.board == nil {
		return ErrClosed
	}
	if capturing, err := to.Capturing(); err != nil {
		return err
	} else if capturing {
		s = graphScope
	}
	return state.board.Post(to, key, steps(s))
}

// steps cuts the list into what the stream does itself, and runs of entries for the host.
func (l *List) steps(s scope) (steps []trigger.Step) {
	// A stream cannot skip its copies, so those that follow something that can fail are the host's.
	copies := true
	direct := func(e *entry) bool { return (copies || e.local.total == 0) && e.direct(l.pe, s) }
	for first := 0; first < len(l.entries); {
		if e := &l.entries[first]; direct(e) {
			steps = e.appendSteps(l.pe, steps)
			first++
			continue
		}
		copies = false
		end, probe := first+1, l.entries[first].probe(l.pe)
		for probe.Size == 0 && end < len(l.entries) && !direct(&l.entries[end]) && l.entries[end].probe(l.pe).Size == 0 {
			end++
		}
		steps = append(steps, trigger.Step{Work: l.work(s, first, end), Unless: probe})
		first = end
	}
	return steps
}

// work is what the host does for a run of entries, while the stream waits.
func (l *List) work(s scope, first, end int) func() {
	pe, fence := l.pe, false
	for i := first; i < end && pe.whole(); i++ { // the stream's own stores could overtake the proxy's
		e := &l.entries[i]
		fence = fence || e.kind == verbPutSignal || e.kind == verbPut || e.kind == verbWrite
	}
	return func() {
		err := l.run(context.Background(), s, first, end, pe.engine.StreamTrouble())
		if err == nil && fence {
			err = pe.Fence()
		}
		if err != nil {
			pe.engine.Fail(err)
		}
	}
}

// whole reports whether every PE maps every other, so that GPUs are the agent for device heaps.
func (pe *PE) whole() bool { return pe.fabric.Transport == backend.IPC }

// direct reports whether the stream can do an entry itself: by a copy between device memory and a
// mapped PE's device heap, and by storing constants there.
func (e *entry) direct(pe *PE, s scope) bool {
	if e.kind > verbWrite || e.step != 0 || !pe.whole() || e.array.memory != Device {
		return false
	}
	// A write must not overtake what is in the proxy. That says nothing of the time when a graph runs.
	if pe.engine.Nearby(e.rank, e.kind == verbWrite && s != graphScope) == nil {
		return false
	}
	if e.kind == verbPutSignal && (e.signal.Add || e.signal.Word.b.memory != Device) {
		return false
	}
	// On this PE the two ends might overlap.
	return e.local.total == 0 || e.local.deviceAddress() != 0 && e.rank != pe.rank
}

var orders = [...]uint64{
	Equal: cudrv.Same, NotEqual: cudrv.Below | cudrv.Above, Greater: cudrv.Above,
	GreaterEqual: cudrv.Same | cudrv.Above, Less: cudrv.Below, LessEqual: cudrv.Below | cudrv.Same,
}

// probe lets the GPU watch a device word that mapped PEs store to, which the host could see only by
// copying. It is zero for other entries, and in a job with a network, where waits take no SM.
func (e *entry) probe(pe *PE) (p device.Probe) {
	if e.kind != verbWait || e.step != 0 || !pe.whole() || e.array.memory != Device {
		return p
	}
	sign := uint64(1) << (8*e.array.size - 1)
	p = device.Probe{Addr: pe.deviceHeap.Base + e.array.at(e.index), Size: e.array.size, Value: e.value & (sign<<1 - 1), Accept: orders[e.cmp]}
	if e.signed {
		p.Flip = sign
	}
	return p
}

func (e *entry) appendSteps(pe *PE, steps []trigger.Step) []trigger.Step {
	heap := pe.near[e.rank].Device
	store := func(b *block, index int) trigger.Step {
		return trigger.Step{Store: device.Word{Addr: heap + b.at(index), Value: e.value, Size: uint32(b.size), Ordered: true}}
	}
	if e.kind == verbWrite {
		return append(steps, store(e.array, e.index))
	}
	if e.local.total != 0 {
		step := trigger.Step{Dst: heap + e.array.at(e.index), Src: e.local.deviceAddress(), Length: e.local.total}
		if e.kind == verbGet {
			step.Dst, step.Src = step.Src, step.Dst
		}
		steps = append(steps, step)
	}
	if e.kind == verbPutSignal {
		steps = append(steps, store(&e.signal.Word.b, e.signal.Index))
	}
	return steps
}

// closeStreams releases every stream for good. The engine has been shut, so all work is ending.
func (pe *PE) closeStreams() (err error) {
	state := &pe.streams
	if state.making.Do(func() {}); state.board != nil {
		pe.engine.Mirror(nil) // which leaves the board halted
		err = state.board.Close(pe.memory.GPU())
	}
	state.messages.stop()
	return errors.Join(err, state.ledger.unreported())
}
