package gpu

import (
	"errors"
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Graph is a stream's work, recorded once to be launched many times. The memory and the modules that
// it uses must outlive its launches.
type Graph struct {
	dev  *Device
	raw  *cudrv.Graph
	life lifetime
	mu   sync.Mutex // the driver's graphs are not safe for concurrent use
}

// Capture calls record, and returns as a graph what was queued on s meanwhile, by any goroutine or
// library. None of that work runs now, and s cannot be waited for until Capture returns. Another
// stream joins the capture by waiting for an event recorded on s, and s must wait for it in turn.
// If record fails or panics, the work is thrown away and s can be used again.
func (s *Stream) Capture(record func() error) (g *Graph, err error) {
	if record == nil {
		return nil, errors.New("capture a graph: the function is nil")
	}
	if err := s.use((*cudrv.Stream).BeginCapture); err != nil {
		return nil, fmt.Errorf("capture a graph: %w", err)
	}
	recorded := false
	defer func() {
		ended := s.use(func(raw *cudrv.Stream) error {
			graph, err := raw.EndCapture(recorded)
			if graph != nil {
				g = &Graph{dev: s.dev, raw: graph}
			}
			return err
		})
		err = errors.Join(err, ended)
		if err != nil {
			err = fmt.Errorf("capture a graph: %w", err)
		}
	}()
	err = record()
	recorded = err == nil
	return nil, err
}

// Launch queues the graph on any stream of its GPU, and returns. Launches of one graph never overlap.
func (g *Graph) Launch(s *Stream) error {
	if s == nil {
		return errors.New("launch a graph: the stream is nil; make one with Device.NewStream")
	}
	if err := g.dev.owns("stream", s.dev); err != nil {
		return fmt.Errorf("launch a graph: %w", err)
	}
	if err := g.life.enter("graph"); err != nil {
		return err
	}
	defer g.life.leave()
	g.mu.Lock()
	defer g.mu.Unlock()
	return s.use(func(raw *cudrv.Stream) error { return raw.Replay(g.raw) })
}

// Close releases the graph without waiting: launches that are queued still run. It is safe to repeat.
func (g *Graph) Close() error { return g.life.end(g.raw.Close) }

// use calls f unless the stream is closed, and keeps it open meanwhile.
func (s *Stream) use(f func(*cudrv.Stream) error) error {
	if err := s.life.enter("stream"); err != nil {
		return err
	}
	defer s.life.leave()
	return f(s.raw)
}

func init() {
	cudrv.Borrow = func(stream any, use func(*cudrv.Stream) error) error { return stream.(*Stream).use(use) }
}
