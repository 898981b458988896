package standin

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// task is one step of a stream. It calls run if that is set, copies if src
// is set, and otherwise stores word at dst.
type task struct {
	run      func()
	dst, src []byte
	word     device.Word
}

type stream struct {
	gpu     *GPU
	tasks   chan task
	pending atomic.Int64
	ended   chan struct{}
}

// CopyStream implements device.GPU.
func (g *GPU) CopyStream() (device.CopyStream, error) {
	g.contexts.hasPrivate.Store(true)
	return g.newStream(), nil
}

func (g *GPU) newStream() *stream {
	s := &stream{gpu: g, tasks: make(chan task, 4096), ended: make(chan struct{})}
	g.streams.open.Add(1)
	go s.run()
	return s
}

func (s *stream) run() {
	defer close(s.ended)
	var late []task // stores that no barrier has yet followed
	for t := range s.tasks {
		switch {
		case t.run != nil:
			late = land(late)
			t.run()
		case t.src != nil:
			copyWords(t.dst, t.src)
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
		s.gpu.streams.pending.Add(-1)
	}
}

// copyWords is copy, but loads a source of one aligned word atomically, since a kernel may be storing it.
func copyWords(dst, src []byte) {
	if len(src) == 8 && address(src)%8 == 0 {
		binary.NativeEndian.PutUint64(dst, atomic.LoadUint64((*uint64)(unsafe.Pointer(&src[0]))))
	} else {
		copy(dst, src)
	}
}

// land makes the delayed stores visible, and returns the emptied list.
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
	s.gpu.streams.pending.Add(1)
	s.pending.Add(1)
	s.tasks <- t
}

func (s *stream) copy(host []byte, at uint64, in bool) error {
	s.gpu.Copies.Add(1)
	return s.move(host, at, in)
}

func (s *stream) move(host []byte, at uint64, in bool) error {
	g := s.gpu
	pinned, _ := g.pinned(address(host), len(host))
	memory := g.reach(at, len(host))
	if pinned == nil || memory == nil {
		return fmt.Errorf("copy %d bytes at %#x: not pinned, or not device memory", len(host), at)
	}
	if !g.IsReserved(at) {
		g.Primary.RLock()
		defer g.Primary.RUnlock()
	}
	if in {
		s.queue(task{dst: memory, src: pinned})
	} else {
		s.queue(task{dst: pinned, src: memory})
	}
	return nil
}

func (s *stream) CopyIn(dst uint64, src []byte) error  { return s.copy(src, dst, true) }
func (s *stream) CopyOut(dst []byte, src uint64) error { return s.copy(dst, src, false) }

// CopyParts counts as one copy, and goes backwards, since the driver promises no order.
func (s *stream) CopyParts(host []byte, base uint64, parts []device.Part, in bool) error {
	s.gpu.Copies.Add(1)
	for _, part := range slices.Backward(parts) {
		rest := len(host) - int(part.Length)
		if err := s.move(host[rest:], base+part.Offset, in); err != nil {
			return err
		}
		host = host[:rest]
	}
	return nil
}

func (s *stream) CopyRows(dst, src, n uint64) error {
	host := s.gpu.host(src, int(n))
	if host == nil || n%2 != 0 || (dst+n/2)%8 != 0 {
		return fmt.Errorf("copy %d bytes to %#x as two rows: not pinned, or the rows split a word", n, dst)
	}
	return s.CopyIn(dst, host)
}

func (s *stream) Store(words []device.Word) error { return s.storeWords(words, s.queue) }

// storeWords checks each store, and gives its task to queue.
func (s *stream) storeWords(words []device.Word, queue func(task)) error {
	g := s.gpu
	for _, w := range words {
		dst := g.reach(w.Addr, int(w.Size))
		if dst == nil {
			dst = g.host(w.Addr, int(w.Size))
		}
		if dst == nil || w.Addr%uint64(w.Size) != 0 {
			return fmt.Errorf("store %d bytes at %#x: not mapped, or not aligned", w.Size, w.Addr)
		}
		g.Stores.Add(1)
		if w.Ordered {
			g.Barriers.Add(1)
		}
		queue(task{dst: dst, word: w})
	}
	return nil
}

func (s *stream) Query() (bool, error) { return s.pending.Load() == 0, nil }

func (s *stream) Close() error {
	close(s.tasks)
	<-s.ended
	s.gpu.streams.open.Add(-1)
	return nil
}
