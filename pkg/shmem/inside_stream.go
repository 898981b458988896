package shmem

import (
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

func init() {
	inside.Enqueue = func(pe any, stream uintptr, p inside.Post) error {
		s, capturing, err := pe.(*PE).adopt(stream)
		if err != nil {
			return err
		}
		var id uint64 // a handle can be used again, and the per-thread one stands for many streams
		if !capturing {
			if id, err = s.ID(); err != nil {
				return err
			}
		}
		return pe.(*PE).enqueue(s, scope(id), p)
	}
	inside.Synchronize = func(pe any, stream uintptr) error {
		s, capturing, err := pe.(*PE).adopt(stream)
		if err != nil {
			return err
		} else if capturing {
			return fmt.Errorf("%w: it waits for its stream, which is capturing a graph", ErrNotSupported)
		}
		return s.Synchronize()
	}
}

func (pe *PE) adopt(handle uintptr) (s *cudrv.Stream, capturing bool, err error) {
	if err := pe.usableOn(pe.device); err != nil {
		return nil, false, err
	}
	s, err = device.Driver(pe.memory.GPU()).AdoptStream(handle)
	if err == nil {
		capturing, err = s.Capturing()
	}
	return s, capturing, err
}

// enqueue posts a call of the C library to the stream that has that number.
func (pe *PE) enqueue(to trigger.Stream, id scope, p inside.Post) error {
	descriptors, _ := p.Descriptors.([]Descriptor)
	l := pe.listOf(descriptors)
	ended := func() {}
	err := l.postSteps(to, id, id, func(s scope) []trigger.Step {
		if p.Queued != nil && s != graphScope {
			ended = sync.OnceFunc(p.Queued())
		}
		if p.Blocking && !l.entries[0].direct(pe, s) {
			l = pe.listOf([]Descriptor{descriptors[0], Complete()})
		}
		steps := l.steps(s)
		if p.Work != nil {
			steps = append(steps, trigger.Step{Work: func() { pe.workForStream(p.Work) }})
		}
		for i := range steps {
			if work := steps[i].Work; work != nil {
				steps[i].Work = func() {
					work()
					if err := pe.engine.Trouble(); err != nil && !pe.closed.Load() {
						p.Failed(err)
					}
					ended()
				}
			}
		}
		return steps
	})
	if err != nil {
		ended()
	}
	return err
}

func (pe *PE) workForStream(work func() error) {
	err := pe.engine.StreamTrouble()
	if err == nil {
		err = work()
	}
	if err == nil && pe.whole() { // the stream's own stores could overtake the proxy's
		err = pe.Fence()
	}
	if err != nil {
		pe.engine.Fail(err)
	}
}
