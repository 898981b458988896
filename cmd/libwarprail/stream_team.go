package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/core/team"
)

// streams keeps a team's members in the same order of calls, when the host is to make a collective for a stream, and
// makes another for the program: the program's waits. Package teamgpu does the same for the calls that kernels make.
type streams struct {
	used   atomic.Bool
	queued sync.Map // by *team.Team, an *atomic.Int64: the collectives that the host has yet to make for streams, outside graphs
}

// count counts a collective as queued on a team, until ended is called.
func (s *streams) count(pe *core.PE, t *team.Team) (ended func()) {
	entry, _ := s.queued.LoadOrStore(t, new(atomic.Int64))
	count := entry.(*atomic.Int64)
	count.Add(1)
	return func() {
		if count.Add(-1) == 0 {
			pe.Engine().Waits.Wake()
		}
	}
}

// await returns once no stream has a collective queued on the team.
func (s *streams) await(pe *core.PE, t *team.Team) error {
	if !s.used.Load() {
		return nil
	}
	entry, ok := s.queued.Load(t)
	if !ok {
		return nil
	}
	count := entry.(*atomic.Int64)
	return pe.Engine().Waits.Until(background, false, func() (bool, error) { return count.Load() == 0, nil }, func() string {
		return fmt.Sprintf("wait for %d of the team's collectives on streams", count.Load())
	})
}

//export goStreamCollective
func goStreamCollective(name *C.char, handle C.uintptr_t, c *C.warprail_collective) C.int {
	p, t := self, self.teams.byNumber[c.team]
	call := p.collectiveCall(t, c)
	var described team.Collective
	if err := call.describe(&described); err != nil {
		return status(err)
	}
	return enqueue(name, handle, &stream.Call{
		Descriptor: stream.Descriptor{Verb: stream.OnTeam, Team: t}, Collective: described, Queued: countQueued,
	})
}

func countQueued(t *team.Team) (ended func()) { return self.streams.count(self.pe, t) }

//export goDrainStreams
func goDrainStreams() {
	if self.streams.used.Load() && self.memory.driver != nil {
		if err := self.memory.driver.Synchronize(); err != nil {
			self.pe.Engine().Errors.Fail(err)
		}
	}
}
