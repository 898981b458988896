package main

// #include "calls.h"
import "C"

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// teams are the PE's teams by number. A number's entry is the caller's to guard once it is taken.
type teams struct {
	mu     sync.Mutex
	all    [C.WARPRAIL_MAX_TEAMS]*shmem.Team
	shared [C.WARPRAIL_MAX_TEAMS]shared
}

// makeTeams is collective. A PE shares memory with its node if all there map each other, or else only
// with itself.
func (p *process) makeTeams() error {
	sharing, err := p.pe.Node().SplitStrided(background, 0, 1, p.pe.Node().Size())
	if err != nil {
		return err
	}
	if !C.wr.whole {
		alone, all, err := p.pe.World().Split2D(background, 1)
		if err != nil {
			return err
		}
		_, node := p.Team(sharing)
		if slices.ContainsFunc(node, func(rank int) bool { return p.Islands[rank] != p.Islands[p.pe.Rank()] }) {
			sharing, alone = alone, sharing
		}
		if err := errors.Join(alone.Close(background), all.Close(background)); err != nil {
			return err
		}
	}
	p.seat(C.WARPRAIL_WORLD, p.pe.World())
	p.seat(C.WARPRAIL_SHARED, sharing)
	p.seat(C.WARPRAIL_NODE, p.pe.Node())
	return p.twinWorld()
}

func ints(s *shared, values []int) *C.int {
	all, first := allot[C.int](s, len(values))
	for i, value := range values {
		all[i] = C.int(value)
	}
	return first
}

// seat gives a team its number, and describes it to C.
func (p *process) seat(number int, t *shmem.Team) {
	s := &p.teams.shared[number]
	circle, ranks := p.Team(t)
	out := C.wr_team{size: C.int(t.Size()), rank: C.int(t.Rank()), ranks: ints(s, ranks)}
	if short, ok := circle.Shortcut(&s.pinner); ok {
		out.finished, out.side, out.upset = (*C.uint64_t)(short.Finished), (*C.uint64_t)(short.Side), (*C.uint32_t)(short.Upset)
		boxes := func(rank, stage int) C.wr_boxes {
			sides := p.Near[rank].Boxes(short.Slot, stage)
			return C.wr_boxes{sides: [2]*C.wr_box{(*C.wr_box)(sides[0]), (*C.wr_box)(sides[1])}}
		}
		var steps []C.wr_step
		steps, out.steps = allot[C.wr_step](s, len(short.Steps))
		out.step_count = C.int(len(steps))
		for i, step := range short.Steps {
			from, first := allot[C.wr_boxes](s, len(step.From))
			for j, rank := range step.From {
				if rank != p.pe.Rank() {
					from[j] = boxes(rank, step.Stage)
				}
			}
			steps[i] = C.wr_step{
				mine: boxes(p.pe.Rank(), step.Stage), to_count: C.int(len(step.To)), to: ints(s, step.To),
				from_count: C.int(len(from)), from: first,
			}
		}
	}
	p.teams.all[number], C.wr.teams[number] = t, out
}

// admit numbers a team that a split has made, which may be nil. There are more numbers than teams.
func (p *process) admit(t *shmem.Team) C.int {
	if t == nil {
		return C.WARPRAIL_NO_TEAM
	}
	p.teams.mu.Lock()
	defer p.teams.mu.Unlock()
	number := C.WARPRAIL_FIRST_SPLIT + slices.Index(p.teams.all[C.WARPRAIL_FIRST_SPLIT:], nil)
	p.seat(number, t)
	return C.int(number)
}

func (p *process) forgetTeam(number int) {
	p.teams.mu.Lock()
	defer p.teams.mu.Unlock()
	p.streams.queued.Delete(p.teams.all[number])
	p.teams.all[number], C.wr.teams[number] = nil, C.wr_team{}
	p.teams.shared[number].release()
}

func (p *process) splitStatus(err error, refusal *C.int) C.int {
	if p.refused(err) {
		*refusal, err = codeOf(err), nil
	}
	return status(err)
}

//export goSplit
func goSplit(parent, start, stride, size C.int, team, refusal *C.int) C.int {
	if err := self.awaitStreams(parent); err != nil {
		return status(err)
	}
	t, err := self.teams.all[parent].SplitStrided(background, int(start), int(stride), int(size))
	*team = self.admit(t)
	return self.splitStatus(err, refusal)
}

//export goSplit2D
func goSplit2D(parent, width C.int, row, column, refusal *C.int) C.int {
	if err := self.awaitStreams(parent); err != nil {
		return status(err)
	}
	r, c, err := self.teams.all[parent].Split2D(background, int(width))
	*row, *column = self.admit(r), self.admit(c)
	return self.splitStatus(err, refusal)
}

//export goDestroyTeam
func goDestroyTeam(team C.int) C.int {
	if err := self.awaitStreams(team); err != nil {
		return status(err)
	}
	err := self.teams.all[team].Close(background)
	if !errors.Is(err, shmem.ErrMismatch) {
		self.forgetTeam(int(team))
	}
	return status(err)
}

// describe fills out with a launch argument.
func describe[T any](p *process, arg gpu.Arg, out *T) error {
	if p.wasReset() {
		return cudrv.ErrReset
	}
	bytes, err := arg.KernelArg(p.gpu)
	if err == nil {
		noteForeign()
		copy(unsafe.Slice((*byte)(unsafe.Pointer(out)), unsafe.Sizeof(*out)), bytes)
	}
	return err
}

func (p *process) wasReset() bool { return p.driver != nil && p.driver.WasReset() }

//export goWasReset
func goWasReset() C.bool { return C.bool(self.wasReset()) }

//export goKernelContext
func goKernelContext(context *C.warprail_context) C.int {
	return status(describe(self, self.pe.Context(), context))
}

//export goKernelTeam
func goKernelTeam(team C.int, out *C.warprail_team) C.int {
	return status(describe(self, self.teams.all[team], out))
}

//export goDescribe
func goDescribe(context *C.warprail_context, teams *C.warprail_team) C.int {
	self.teams.mu.Lock()
	defer self.teams.mu.Unlock()
	out := unsafe.Slice(teams, len(self.teams.all))
	for number, t := range self.teams.all {
		if t != nil {
			_ = describe(self, t, &out[number]) // one that another thread is closing stays zero
		}
	}
	return status(describe(self, self.pe.Context(), context))
}
