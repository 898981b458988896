package standin

import (
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// task is a copy if src is set, and otherwise a store.
type task struct {
	dst, src []byte
	word     device.Word
}

type stream struct {
	gpu     *GPU
	tasks   chan task
	pending atomic.Int64
	ended   chan struct{}
}

// Stream implements device.GPU.
func (g *GPU) Stream() (device.Stream, error) {
	s := &stream{gpu: g, tasks: make(chan task, 4096), ended: make(chan struct{})}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.streams++
	go s.run()
	return s, nil
}

func (s *stream) run() {
	defer close(s.ended)
	var late []task // stores that no barrier has yet followed
	for t := range s.tasks {
		switch {
		case t.src != nil:
			copy(t.dst, t.src)
		case t.word.Ordered:
			late = land(late)
			store(t)
		default:
			late = append(late, t)
		}
		if len(s.tasks) == 0 {
			late = land(late)
		}
		s.pending.Add(-1)
	}
}

func land(late []task) []task {
	for _, t := range late {
		store(t)
	}
	return slices.Delete(late, 0, len(late))
}

func store(t task) {
	if at := unsafe.Pointer(&t.dst[0]); t.word.Size == 8 {
		atomic.StoreUint64((*uint64)(at), t.word.Value)
	} else {
		atomic.StoreUint32((*uint32)(at), uint32(t.word.Value))
	}
}

func (s *stream) queue(t task) {
	s.gpu.Driver.RLock()
	defer s.gpu.Driver.RUnlock()
	s.pending.Add(1)
	s.tasks <- t
}

func (s *stream) copy(host []byte, at uint64, in bool) error {
	g := s.gpu
	pinned, memory := g.find(&g.pinned, address(host), len(host)), g.find(&g.memory, at, len(host))
	if pinned == nil || memory == nil {
		return fmt.Errorf("copy %d bytes at %#x: not pinned, or not device memory", len(host), at)
	}
	g.Copies.Add(1)
	if in {
		s.queue(task{dst: memory, src: pinned})
	} else {
		s.queue(task{dst: pinned, src: memory})
	}
	return nil
}

func (s *stream) CopyIn(dst uint64, src []byte) error  { return s.copy(src, dst, true) }
func (s *stream) CopyOut(dst []byte, src uint64) error { return s.copy(dst, src, false) }

func (s *stream) Store(words []device.Word) error {
	g := s.gpu
	for _, w := range words {
		dst := g.find(&g.memory, w.Addr, int(w.Size))
		if dst == nil {
			dst = g.find(&g.pinned, w.Addr, int(w.Size))
		}
		if dst == nil || w.Addr%uint64(w.Size) != 0 {
			return fmt.Errorf("store %d bytes at %#x: not mapped, or not aligned", w.Size, w.Addr)
		}
		g.Stores.Add(1)
		s.queue(task{dst: dst, word: w})
	}
	return nil
}

func (s *stream) Query() (bool, error) { return s.pending.Load() == 0, nil }

func (s *stream) Close() error {
	close(s.tasks)
	<-s.ended
	s.gpu.mu.Lock()
	defer s.gpu.mu.Unlock()
	s.gpu.streams--
	return nil
}
