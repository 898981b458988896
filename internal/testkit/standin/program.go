package standin

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
)

// UserStream is a stream as an application has it: it also runs kernels, waits for words and captures
// graphs. It holds the GPU until it is closed. One goroutine at a time may use it.
type UserStream struct {
	raw     *stream
	capture *Graph
}

// Graph is captured work.
type Graph struct {
	tasks []task
	ends  []*uint64
	runs  sync.WaitGroup
}

// NewUserStream returns a stream, which must be closed.
func (g *GPU) NewUserStream() *UserStream {
	g.Hold()
	return &UserStream{raw: g.newStream()}
}

func (s *UserStream) queue(t task) {
	if s.capture != nil {
		s.capture.tasks = append(s.capture.tasks, t)
	} else {
		s.raw.queue(t)
	}
}

// Launch queues a function that plays a kernel.
func (s *UserStream) Launch(kernel func()) { s.queue(task{run: kernel}) }

// CheckKernel implements device.GPU.
func (g *GPU) CheckKernel(name string) error {
	if !g.contexts.kernelsLoaded.Load() || g.NoHostPointers {
		return fmt.Errorf("%w: the kernel %s is not loaded, or the CPU cannot play it", errs.ErrNotSupported, name)
	}
	return nil
}

// Run is as in cudrv.Stream.
func (s *UserStream) Run(l *device.Launch) error {
	g := s.raw.gpu
	kernel, err := g.builtin(l)
	if err != nil {
		return err
	}
	s.Launch(func() {
		g.SMs.RLock()
		defer g.SMs.RUnlock()
		kernel()
	})
	return nil
}

// StoreAndWait is as in cudrv.Stream. A wait on memory that has been freed panics.
func (s *UserStream) StoreAndWait(words []device.Word, gate, least uint64) error {
	g := s.raw.gpu
	if err := s.raw.storeWords(words, s.queue); err != nil || gate == 0 {
		return err
	}
	s.Launch(func() {
		word := g.host(gate, 8)
		if word == nil {
			panic(fmt.Sprintf("a stream waits at %#x, which is not pinned", gate))
		}
		for backoff := (idle.Backoff{Policy: idle.Policy{Awake: time.Millisecond}}); int64(atomic.LoadUint64((*uint64)(unsafe.Pointer(&word[0])))-least) < 0; {
			if !backoff.Pause() {
				time.Sleep(200 * time.Microsecond)
			}
		}
	})
	return nil
}

// Capturing is as in cudrv.Stream.
func (s *UserStream) Capturing() (bool, error) { return s.capture != nil, nil }

// NotifyEnd is as in cudrv.Stream.
func (s *UserStream) NotifyEnd(word *uint64) error {
	if s.capture == nil {
		return errors.New("the stream is not capturing")
	}
	s.capture.ends = append(s.capture.ends, word)
	return nil
}

// Capture returns what record queues.
func (s *UserStream) Capture(record func()) *Graph {
	s.capture = &Graph{}
	defer func() { s.capture = nil }()
	record()
	return s.capture
}

// Replay queues a graph.
func (s *UserStream) Replay(g *Graph) {
	g.runs.Add(1)
	for _, t := range g.tasks {
		s.queue(t)
	}
	s.Launch(g.runs.Done)
}

// Close destroys the graph once its launches have run.
func (g *Graph) Close() {
	g.runs.Wait()
	for _, word := range g.ends {
		atomic.AddUint64(word, 1)
	}
	g.ends = nil
}

// Query is as in cudrv.Stream.
func (s *UserStream) Query() (bool, error) { return s.raw.Query() }

// Close waits for the stream's work.
func (s *UserStream) Close() error { return errors.Join(s.raw.Close(), s.raw.gpu.Release()) }

// Pointer returns device memory for a function that plays a kernel.
func (g *GPU) Pointer(at uint64) unsafe.Pointer { return unsafe.Pointer(&g.reach(at, 1)[0]) }
