package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/pkg/shmem"
)

// streams keeps the members of a team in step, when each has a stream's collective queued and calls
// another from the host. On the world, where allocation and the end of the job meet unasked, streams
// have a twin to themselves. Places for teams are few, so on the others the host waits.
type streams struct {
	used   atomic.Bool
	world  *shmem.Team // nil without a GPU
	queued sync.Map    // by *shmem.Team, an *atomic.Int64: its collectives on streams, outside graphs
}

// twinWorld is collective.
func (p *process) twinWorld() (err error) {
	if p.Heaps[shmem.Device].Size != 0 {
		p.streams.world, err = p.pe.World().SplitStrided(background, 0, 1, p.pe.Size())
	}
	return err
}

//export goStreamCollective
func goStreamCollective(call *C.char, stream C.uintptr_t, c *C.warprail_collective) C.int {
	s, t := on(call, stream), self.teams.all[c.team]
	if c.team == C.WARPRAIL_WORLD && s.streams.world != nil {
		t = s.streams.world
	}
	described, err := s.collective(t, c)
	if err != nil {
		return status(err)
	}
	return s.post(inside.Post{Descriptors: []shmem.Descriptor{shmem.OnTeam(t, described)}, Queued: func() (ended func()) {
		entry, _ := s.streams.queued.LoadOrStore(t, new(atomic.Int64))
		count := entry.(*atomic.Int64)
		count.Add(1)
		return func() {
			if count.Add(-1) == 0 {
				s.Engine.Nudge()
			}
		}
	}}, destOf(c), sourceOf(c))
}

// awaitStreams returns once the host may call the team with that number.
func (p *process) awaitStreams(number C.int) error {
	if !p.streams.used.Load() {
		return nil
	}
	entry, ok := p.streams.queued.Load(p.teams.all[number])
	if !ok {
		return nil
	}
	count := entry.(*atomic.Int64)
	return p.Engine.Wait(background, false, func() (bool, error) { return count.Load() == 0, nil }, func() string {
		return fmt.Sprintf("wait for %d of the team's collectives on streams", count.Load())
	})
}

//export goDrainStreams
func goDrainStreams() {
	if self.streams.used.Load() && self.driver != nil {
		if err := self.driver.Synchronize(); err != nil {
			self.Engine.Fail(err)
		}
	}
}
