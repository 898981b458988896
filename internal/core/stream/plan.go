package stream

import (
	"context"
	"slices"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/core/teamgpu"
	"github.com/warprail/warprail/internal/core/trigger"
)

// planner cuts one post of a list into steps: launches of kernels, and runs of entries for the host.
type planner struct {
	list *List
	to   destination
	run  run
	call *postedCall // nil unless the list is a call of the C library

	steps       []trigger.Step
	effect      effect  // of the host's entries so far
	spareLaunch *launch // if not nil, zeroed memory for the next launch

	// At most one of these is unfinished.
	launch             *launch
	hostFirst, hostEnd int
}

// plan makes the steps. The list must have been checked.
func (p *planner) plan() error {
	for i := range p.list.entries {
		if err := p.add(i); err != nil {
			return err
		}
	}
	return p.finishStep()
}

// add decides who does an entry.
func (p *planner) add(i int) error {
	st, e := p.list.state, &p.list.entries[i]
	switch e.Verb {
	case OnTeam:
		return p.addCollective(i)
	case Complete:
		if !p.needsComplete() {
			return nil // a launch has completed its transfers when it ends
		}
	case Quiet:
		if st.launches && st.pe.AllMapped() && p.hostEnd == 0 && !st.started.messages.Load() && !p.needsComplete() {
			return p.addToLaunch(e)
		}
	default:
		if st.fitsKernel(&e.Descriptor) && p.reaches(e) {
			return p.addToLaunch(e)
		}
	}
	return p.addToHost(i)
}

// addCollective has kernels make the call of an OnTeam entry if they can, and otherwise the host. A barrier's kernel
// does not wait for messages, so the host does that first.
func (p *planner) addCollective(i int) error {
	st, e := p.list.state, &p.list.entries[i]
	by := teamgpu.Caller{Binding: p.call == nil, Capturing: p.to.capturing}
	by.FailedCall, by.Number = p.failedCall()
	launches := e.Team.Launches(e.Collective, by)
	if launches == nil {
		return p.addToHost(i)
	}
	awaitsMessages := e.Collective.Form == team.Barrier && st.started.messages.Load()
	// Until some list has left a transfer pending, a graph's collective need not ask the host.
	completes := awaitsMessages || p.needsComplete() && (p.effect == leavesPending || st.started.anywhere.Load())
	if err := p.finishStep(); err != nil {
		return err
	}
	if completes {
		p.steps, p.effect = append(p.steps, trigger.Step{Work: p.list.completion(p.to.scope(), i, awaitsMessages)}), completesAll
	}
	for _, l := range launches {
		p.steps = append(p.steps, trigger.Step{Launch: l})
	}
	return nil
}

// completion is the host's work ahead of the kernels of the OnTeam entry i.
func (l *List) completion(s scope, i int, awaitsMessages bool) func() {
	return func() {
		if l.pe.Engine().Errors.StreamErr() != nil {
			return
		}
		err := l.state.complete(context.Background(), s, false)
		if err == nil && awaitsMessages {
			err = l.state.AwaitMessages(context.Background(), false)
		}
		if err != nil {
			l.state.fail(l.entryError(i, err))
		}
	}
}

// failedCall returns the arguments with which a kernel that fails holds the stream, or zeros if it is not to.
func (p *planner) failedCall() (word uint64, number uint32) {
	if p.call == nil || !p.call.EndsJob {
		return 0, 0
	}
	heaps := p.list.pe.Heaps()
	return heaps.Host.Address + heaps.Layout[memref.Host].Reserve + failedCallAt, p.call.number
}

// needsComplete is state.needsComplete for the point in the list that the plan has come to.
func (p *planner) needsComplete() bool {
	if p.effect == noEffect {
		return p.list.state.needsComplete(&p.to)
	}
	return p.effect == leavesPending
}

// reaches reports whether a kernel may do an entry now. The host has the error for a peer that is gone. And a
// write, or in a job with a network a signal, must not overtake what Go has left in the proxy, which says nothing
// of the time when a graph runs.
func (p *planner) reaches(e *entry) bool {
	pe := p.list.pe
	ordered := e.Verb == WriteValue || e.Verb == PutSignal && !pe.AllMapped()
	return e.Verb == WaitValue || pe.Engine().Reachable(e.Rank, ordered && !p.to.capturing) != nil
}

// addToHost adds an entry to the host's unfinished run, or begins one.
func (p *planner) addToHost(i int) error {
	if p.hostEnd == 0 {
		if err := p.finishStep(); err != nil {
			return err
		}
		p.hostFirst = i
	}
	p.hostEnd, p.effect = i+1, p.list.effectAfter(p.effect, i)
	return nil
}

// finishStep appends the unfinished step, if there is one.
func (p *planner) finishStep() error {
	if p.hostEnd != 0 {
		p.steps = append(p.steps, trigger.Step{Work: p.list.hostWork(p.to.scope(), p.run, p.hostFirst, p.hostEnd)})
		p.hostEnd = 0
	}
	if p.launch != nil {
		return p.finishLaunch()
	}
	return nil
}

// hostWork is what the host does for a run of entries, while the stream waits.
func (l *List) hostWork(s scope, r run, first, end int) func() {
	pe, fence := l.pe, false
	for i := first; i < end; i++ {
		e := &l.entries[i]
		fence = fence || (e.Verb == PutSignal || e.Verb == Put || e.Verb == WriteValue) && needsFence(pe, e.Rank)
	}
	return func() {
		err := l.runEntries(context.Background(), s, r, first, end, pe.Engine().Errors.StreamErr())
		if err == nil && fence {
			err = pe.RMA().Fence()
		}
		if err != nil {
			l.state.fail(err)
		}
	}
}

// needsFence reports whether the host must fence once it has stored to these PEs for a stream. It must if one is
// mapped, since a later store by the stream or by one of its kernels could overtake the proxy's.
func needsFence(pe *core.PE, ranks ...int) bool {
	return pe.AllMapped() || slices.ContainsFunc(ranks, func(rank int) bool { return isMapped(pe, rank) })
}

func isMapped(pe *core.PE, rank int) bool {
	mapped := pe.Heaps().Mapped
	return uint(rank) < uint(len(mapped)) && mapped[rank] != nil
}
