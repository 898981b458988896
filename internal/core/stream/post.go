package stream

import (
	"context"
	"slices"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Post queues the list on a stream, on the terms of shmem.List.Post. handle tells the stream from others.
func (l *List) Post(to trigger.Stream, handle uintptr) error {
	return l.post(to, to, scope(handle), l.steps)
}

// Steps returns what Post would queue now on a stream that is not capturing.
func (l *List) Steps(handle uintptr) []trigger.Step { return l.steps(scope(handle)) }

// post queues steps, which include the list's, on a stream that key stands for.
func (l *List) post(to trigger.Stream, key any, s scope, steps func(scope) []trigger.Step) error {
	if err := l.Check(); err != nil {
		return err
	}
	if err := l.pe.Engine().Errors.StreamErr(); err != nil {
		return err
	}
	board, err := l.state.triggerBoard()
	if err != nil {
		return err
	}
	if capturing, err := to.Capturing(); err != nil {
		return err
	} else if capturing {
		s = graphScope
	}
	return board.Post(to, key, steps(s))
}

// steps cuts the list into what the stream does itself, and runs of entries for the host.
func (l *List) steps(s scope) (steps []trigger.Step) {
	// A stream cannot skip its copies, so those that follow something that can fail are the host's.
	copies := true
	onGPU := func(e *entry) bool { return (copies || e.Local.Len() == 0) && e.runsOnGPU(l.pe, s) }
	for first := 0; first < len(l.entries); {
		if e := &l.entries[first]; onGPU(e) {
			steps = e.appendSteps(l.pe, steps)
			first++
			continue
		}
		copies = false
		end, probe := first+1, l.entries[first].probe(l.pe)
		for probe.Size == 0 && end < len(l.entries) && !onGPU(&l.entries[end]) && l.entries[end].probe(l.pe).Size == 0 {
			end++
		}
		steps = append(steps, trigger.Step{Work: l.hostWork(s, first, end), Unless: probe})
		first = end
	}
	return steps
}

// hostWork is what the host does for a run of entries, while the stream waits.
func (l *List) hostWork(s scope, first, end int) func() {
	pe, fence := l.pe, false
	for i := first; i < end; i++ {
		e := &l.entries[i]
		fence = fence || (e.Verb == PutSignal || e.Verb == Put || e.Verb == WriteValue) && needsFence(pe, e.Rank)
	}
	return func() {
		err := l.run(context.Background(), s, first, end, pe.Engine().Errors.StreamErr())
		if err == nil && fence {
			err = pe.RMA().Fence()
		}
		if err != nil {
			pe.Engine().Errors.Fail(err)
		}
	}
}

// needsFence reports whether the host must fence once it has stored to these PEs for a stream. It must if one is
// mapped, since a later store by the stream or by one of its kernels could overtake the proxy's.
func needsFence(pe *core.PE, ranks ...int) bool {
	mapped := pe.Heaps().Mapped
	isMapped := func(rank int) bool { return uint(rank) < uint(len(mapped)) && mapped[rank] != nil }
	return pe.AllMapped() || slices.ContainsFunc(ranks, isMapped)
}

// runsOnGPU reports whether the stream can do an entry itself: by a copy between device memory and a
// mapped peer's device heap, and by storing constants there.
func (e *entry) runsOnGPU(pe *core.PE, s scope) bool {
	if e.Verb > WriteValue || e.Step != 0 || !pe.AllMapped() || !e.Remote.OnDevice() {
		return false
	}
	// A write must not overtake what is in the proxy. That says nothing of the time when a graph runs.
	if pe.Engine().Reachable(e.Rank, e.Verb == WriteValue && s != graphScope) == nil {
		return false
	}
	if e.Verb == PutSignal && (e.Signal.Add || !e.Signal.Word.OnDevice()) {
		return false
	}
	// On this PE the two ends might overlap.
	return e.Local.Len() == 0 || e.Local.OnDevice() && e.Rank != pe.Rank()
}

// appendSteps appends the stream operations of an entry that runs on the GPU.
func (e *entry) appendSteps(pe *core.PE, steps []trigger.Step) []trigger.Step {
	peerHeap := pe.Heaps().Mapped[e.Rank].Device
	store := func(words *memref.Ref, index int) trigger.Step {
		return trigger.Step{Store: device.Word{Addr: peerHeap + words.Offset(index), Value: e.Value, Size: uint32(words.ElementSize()), Ordered: true}}
	}
	if e.Verb == WriteValue {
		return append(steps, store(e.Remote, e.Index))
	}
	if e.Local.Len() != 0 {
		step := trigger.Step{Dst: peerHeap + e.Remote.Offset(e.Index), Src: e.Local.Address(), Length: uint64(e.Local.Len())}
		if e.Verb == Get {
			step.Dst, step.Src = step.Src, step.Dst
		}
		steps = append(steps, step)
	}
	if e.Verb == PutSignal {
		steps = append(steps, store(e.Signal.Word, e.Signal.Index))
	}
	return steps
}

// acceptedOrders has, for each comparison, how a word may lie to the value.
var acceptedOrders = [...]uint64{
	core.Equal: cudrv.Same, core.NotEqual: cudrv.Below | cudrv.Above, core.Greater: cudrv.Above,
	core.GreaterEqual: cudrv.Same | cudrv.Above, core.Less: cudrv.Below, core.LessEqual: cudrv.Below | cudrv.Same,
}

// probe lets the GPU watch a device word that mapped peers store to, which the host could see only by
// copying. It is zero for other entries, and in a job with a network, where waits take no SM.
func (e *entry) probe(pe *core.PE) (p device.Probe) {
	if e.Verb != WaitValue || e.Step != 0 || !pe.AllMapped() || !e.Remote.OnDevice() {
		return p
	}
	size := uint64(e.Remote.ElementSize())
	sign := uint64(1) << (8*size - 1)
	p = device.Probe{Addr: pe.Heaps().Device.Base + e.Remote.Offset(e.Index), Size: size, Value: e.Value & (sign<<1 - 1), Accept: acceptedOrders[e.Cmp]}
	if e.Signed {
		p.Flip = sign
	}
	return p
}
