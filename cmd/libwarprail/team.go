package main

// #include "calls.h"
import "C"

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

const _ = uint(C.WARPRAIL_MAX_TEAMS - C.WARPRAIL_FIRST_SPLIT - ipc.Slots) // every live team has a number

// teamTable numbers the PE's teams for C. Calls read an entry without the mutex: a program may not use a
// team while it destroys that.
type teamTable struct {
	mu       sync.Mutex
	byNumber [C.WARPRAIL_MAX_TEAMS]*team.Team
	shared   [C.WARPRAIL_MAX_TEAMS]sharedMemory
}

// addPredefined numbers the world, the node and the team of the PEs that share memory. It is collective.
func (table *teamTable) addPredefined(pe *core.PE) error {
	sharing, err := splitSharing(pe)
	if err != nil {
		return err
	}
	table.set(pe, C.WARPRAIL_WORLD, pe.Teams().World())
	table.set(pe, C.WARPRAIL_SHARED, sharing)
	table.set(pe, C.WARPRAIL_NODE, pe.Teams().Node())
	return nil
}

// splitSharing makes SHMEM_TEAM_SHARED: the PE's node if all there map each other, or else the PE alone.
// Nodes can differ in that, so unless the whole job is mapped, every PE makes both teams and keeps one.
func splitSharing(pe *core.PE) (*team.Team, error) {
	node, domains := pe.Teams().Node(), pe.Heaps().Domains
	sharing, err := node.SplitStrided(background, 0, 1, node.Size())
	if err != nil || bool(C.wr.engine.all_mapped) {
		return sharing, err
	}
	spare, column, err := pe.Teams().World().Split2D(background, 1)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(node.Ranks(), func(rank int) bool { return domains[rank] != domains[pe.Rank()] }) {
		sharing, spare = spare, sharing
	}
	return sharing, errors.Join(spare.Close(background), column.Close(background))
}

// set gives a team its number, and describes it to C.
func (table *teamTable) set(pe *core.PE, number int, t *team.Team) {
	s := &table.shared[number]
	table.byNumber[number] = t
	C.wr.teams[number] = C.wr_team{size: C.int(t.Size()), rank: C.int(t.Rank()), ranks: s.ints(t.Ranks()), sync: s.syncState(pe, t)}
}

// add numbers a team that a split has made, which may be nil. There are more numbers than a PE can have teams.
func (table *teamTable) add(pe *core.PE, t *team.Team) C.int {
	if t == nil {
		return C.WARPRAIL_NO_TEAM
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	number := C.WARPRAIL_FIRST_SPLIT + slices.Index(table.byNumber[C.WARPRAIL_FIRST_SPLIT:], nil)
	table.set(pe, number, t)
	return C.int(number)
}

func (table *teamTable) remove(number int) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.byNumber[number], C.wr.teams[number] = nil, C.wr_team{}
	table.shared[number].release()
}

// teamForHost returns the team with that number, once the collectives that streams have queued on it are over.
func (p *process) teamForHost(number C.int) (*team.Team, error) {
	t := p.teams.byNumber[number]
	return t, p.streams.await(p.pe, t)
}

// splitStatus is status, except that an error which the program is left to handle goes to refusal.
func (p *process) splitStatus(err error, refusal *C.int) C.int {
	if p.refused(err) {
		*refusal, err = codeOf(err), nil
	}
	return status(err)
}

//export goSplit
func goSplit(parent, start, stride, size C.int, number, refusal *C.int) C.int {
	from, err := self.teamForHost(parent)
	if err != nil {
		return status(err)
	}
	t, err := from.SplitStrided(background, int(start), int(stride), int(size))
	*number = self.teams.add(self.pe, t)
	return self.splitStatus(err, refusal)
}

//export goSplit2D
func goSplit2D(parent, width C.int, row, column, refusal *C.int) C.int {
	from, err := self.teamForHost(parent)
	if err != nil {
		return status(err)
	}
	r, c, err := from.Split2D(background, int(width))
	*row, *column = self.teams.add(self.pe, r), self.teams.add(self.pe, c)
	return self.splitStatus(err, refusal)
}

//export goDestroyTeam
func goDestroyTeam(number C.int) C.int {
	t, err := self.teamForHost(number)
	if err != nil {
		return status(err)
	}
	err = t.Close(background)
	if !errors.Is(err, errs.ErrMismatch) {
		self.streams.queued.Delete(t)
		self.teams.remove(int(number))
	}
	return status(err)
}

// giveToKernels fills out with the launch argument of a PE or a team.
func giveToKernels[T any](p *process, kernelArg func() ([]byte, error), out *T) error {
	if p.memory.wasReset() {
		return cudrv.ErrReset
	}
	bytes, err := kernelArg()
	if err == nil {
		noteGPUIssues()
		copy(unsafe.Slice((*byte)(unsafe.Pointer(out)), unsafe.Sizeof(*out)), bytes)
	}
	return err
}

//export goWasReset
func goWasReset() C.bool { return C.bool(self.memory.wasReset()) }

//export goKernelContext
func goKernelContext(context *C.warprail_context) C.int {
	return status(giveToKernels(self, self.pe.KernelArg, context))
}

//export goKernelTeam
func goKernelTeam(number C.int, out *C.warprail_team) C.int {
	return status(giveToKernels(self, self.teams.byNumber[number].KernelArg, out))
}

// goDescribe stores the table of teams for kernels, and gives the watchers their arguments.
//
//export goDescribe
func goDescribe(context *C.warprail_context, world *C.warprail_team) C.int {
	self.teams.mu.Lock()
	defer self.teams.mu.Unlock()
	var table [C.WARPRAIL_MAX_TEAMS]C.warprail_team
	for number, t := range self.teams.byNumber {
		if t != nil {
			_ = giveToKernels(self, t.KernelArg, &table[number]) // one that another thread is closing stays zero
		}
	}
	*world = table[C.WARPRAIL_WORLD]
	if err := giveToKernels(self, self.pe.KernelArg, context); err != nil {
		return status(err)
	}
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&table)), unsafe.Sizeof(table))
	return status(self.pe.Engine().Context().SetTeams(background, self.pe.Heaps().Memory, bytes))
}
