package stream

import (
	"slices"
	"structs"

	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// This file turns entries into launches of the stream kernel, whose protocol is in cudrv's kernels/stream.cu.

const (
	// blockCopy is the longest copy that one block makes alone. Counting blocks would cost a shorter one more than it saves.
	blockCopy = 32 << 10
	// A longer copy gets a block for each bytesPerBlock, up to maxBlocks.
	bytesPerBlock, maxBlocks = 16 << 10, 256
	// minThreads is two warps: one looks for errors while the other advances the values.
	minThreads = 64
)

// launch is one launch of the stream kernel.
type launch struct {
	cudrv.Launch
	argument struct {
		_       structs.HostLayout
		context ring.Context
		cudrv.StreamOps
	}
	copies int  // the first ops are this many copies, which may run at the same time
	sealed bool // a later copy cannot join those, since an op orders it
}

// fitsKernel reports whether the stream kernel can do a descriptor, which need not be valid. That takes device
// memory at every end, and a mapped peer. In a job with a network, the host does more: the owner's proxy
// applies adds, a write must follow what is in the proxy, and a wait, which may be for any PE, takes no SM.
func (st *state) fitsKernel(d *Descriptor) bool {
	if !st.launches || d.Remote == nil {
		return false
	}
	pe := st.pe
	switch d.Verb {
	case WaitValue:
		return pe.AllMapped() && d.Remote.OnDevice()
	case WriteValue:
		return pe.AllMapped() && isMapped(pe, d.Rank) && d.Remote.OnDevice()
	case PutSignal:
		if d.Signal.Word == nil || !d.Signal.Word.OnDevice() || d.Signal.Add && !pe.AllMapped() {
			return false
		}
	case Put, Get:
	default:
		return false
	}
	if !isMapped(pe, d.Rank) {
		return false
	}
	if d.Local.Len() == 0 {
		return true
	}
	op := st.copyOp(d)
	return d.Remote.OnDevice() && d.Local.OnDevice() && !overlap(op.To, op.Value, op.From, op.Value)
}

func overlap(a, aLength, b, bLength uint64) bool { return a < b+bLength && b < a+aLength }

// copyOp is the copy of a put or a get.
func (st *state) copyOp(d *Descriptor) cudrv.StreamOp {
	remote := st.pe.Heaps().Mapped[d.Rank].Device + d.Remote.Offset(d.Index)
	op := cudrv.StreamOp{Kind: cudrv.StreamPut, To: remote, From: d.Local.Address(), Value: uint64(d.Local.Len()), PE: int32(d.Rank)}
	if d.Verb == Get {
		op.Kind, op.To, op.From = cudrv.StreamGet, op.From, op.To
	}
	return op
}

// wordOp is the signal, the write or the wait of an entry.
func (p *planner) wordOp(e *entry) cudrv.StreamOp {
	op := cudrv.StreamOp{Kind: cudrv.StreamSet, Value: e.Value + p.run.number*e.Step, PE: int32(e.Rank)}
	if !p.run.numbered {
		op.Step, op.RunCounter = e.Step, p.list.state.counters.address(e.runCounter)
	}
	words, index := e.Remote, e.Index
	if e.Verb == PutSignal {
		words, index = e.Signal.Word, e.Signal.Index
	}
	op.To, op.Size = words.HeapAddress(index), uint8(words.ElementSize())
	if e.Verb == WaitValue {
		op.Kind, op.From, op.Cmp, op.Signed = cudrv.StreamWait, p.list.pe.Heaps().Device.Base+words.Offset(index), uint8(e.Cmp), e.Signed
	} else if e.Signal.Add {
		op.Kind = cudrv.StreamAdd
	}
	return op
}

// addToLaunch adds an entry to the unfinished launch, or begins one.
func (p *planner) addToLaunch(e *entry) error {
	if e.Verb == Quiet {
		return p.addOp(cudrv.StreamOp{Kind: cudrv.StreamQuiet}, true)
	}
	if e.Local.Len() != 0 {
		if err := p.addOp(p.list.state.copyOp(&e.Descriptor), false); err != nil {
			return err
		}
	}
	if e.Verb == Put || e.Verb == Get {
		return nil
	}
	return p.addOp(p.wordOp(e), e.Verb != PutSignal)
}

// addOp adds an op. seals says that later copies must follow it, as they need not follow another put's signal.
func (p *planner) addOp(op cudrv.StreamOp, seals bool) error {
	if p.launch == nil || !p.launch.takes(&op) {
		if err := p.finishStep(); err != nil {
			return err
		}
		p.launch, p.spareLaunch = p.spareLaunch, nil
		if p.launch == nil {
			p.launch = new(launch)
		}
	}
	l := p.launch
	ops, at := l.argument.Ops[:l.argument.Count], int(l.argument.Count)
	if isCopy(&op) && l.joins(&op) {
		at = l.copies
		l.copies++
	} else if seals || isCopy(&op) {
		l.sealed = true
	}
	l.argument.Count = uint8(len(slices.Insert(ops, at, op))) // in place, since there is room
	return nil
}

func isCopy(op *cudrv.StreamOp) bool { return op.Kind == cudrv.StreamPut || op.Kind == cudrv.StreamGet }

// takes reports whether an op can go into the launch. Only its first copies have all of its blocks.
func (l *launch) takes(op *cudrv.StreamOp) bool {
	return l.argument.Count < cudrv.MaxStreamOps && (!isCopy(op) || op.Value <= blockCopy || l.joins(op))
}

// joins reports whether a copy may run at the same time as the launch's first copies.
func (l *launch) joins(op *cudrv.StreamOp) bool {
	return !l.sealed && !slices.ContainsFunc(l.argument.Ops[:l.copies], func(other cudrv.StreamOp) bool {
		return overlap(op.To, op.Value, other.To, other.Value) || overlap(op.To, op.Value, other.From, other.Value) ||
			overlap(op.From, op.Value, other.To, other.Value)
	})
}

// finishLaunch gives the unfinished launch its shape, and appends it to the steps.
func (p *planner) finishLaunch() (err error) {
	st, l := p.list.state, p.launch
	p.launch = nil
	a, heaps := &l.argument, st.pe.Heaps()
	var longest uint64
	a.WithinGPU = true
	for i := range a.Ops[:a.Count] {
		if op := &a.Ops[i]; isCopy(op) {
			longest = max(longest, op.Value)
			a.WithinGPU = a.WithinGPU && op.Kind == cudrv.StreamPut && heaps.Mapped[op.PE].SameGPU
		}
	}
	const vector, warp = 16, 32
	threads := min(max((longest/vector+warp-1)/warp*warp, minThreads), cudrv.StreamThreads)
	l.Launch = cudrv.Launch{Kernel: cudrv.StreamKernel, Blocks: 1, Threads: int(threads), Argument: cudrv.ArgumentOf(a)}
	if longest > blockCopy {
		l.Blocks, a.Spread = int(min((longest+bytesPerBlock-1)/bytesPerBlock, maxBlocks)), uint8(l.copies)
		a.BlockCounter, err = st.counters.forBlocks(&p.to, l)
	}
	a.context = st.pe.Engine().Context()
	a.FailedCall, a.Call = p.failedCall()
	p.steps = append(p.steps, trigger.Step{Launch: &l.Launch})
	return err
}
