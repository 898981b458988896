package proxy

import (
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// watch is a wait for a word of the device heap. It must end on time even if the driver is blocked by the
// very stream that waits, so the waiting caller never enters the driver.
type watch struct {
	offset, size uint64
	accepts      func(word uint64) bool
	after        uint64        // copy jobs up to this one may be older than the wait
	changed      chan struct{} // the word may have changed
	met, over    atomic.Bool
	last         atomic.Uint64
	err          atomic.Pointer[error]
	start        time.Duration
}

// delivered is the word with which the network has met the latest watch. A kernel may have changed it since, so it
// never meets a wait: it only says when to look.
type delivered struct {
	offset, size, value uint64
	jobs                uint64 // the copy jobs up to the one that stored it
}

// The pauses between the copies of a watched word.
const shortestPause, longestPause = 500 * time.Microsecond, 10 * time.Millisecond

// see takes a value of the word.
func (w *watch) see(word []byte) {
	var wide [8]byte
	copy(wide[:], word[:w.size])
	value := binary.LittleEndian.Uint64(wide[:])
	w.last.Store(value)
	if w.accepts(value) {
		w.met.Store(true)
	}
}

// ForDeviceWord is ForWords for a word of 4 or 8 bytes at that offset of the device heap. What the network
// stores there is seen as it is applied, without a copy from the GPU. accepts may be called from any
// goroutine, also after the return.
func (s *Waits) ForDeviceWord(ctx context.Context, offset, size uint64, accepts func(word uint64) bool, describe func(last uint64) string) error {
	w := &watch{offset: offset, size: size, accepts: accepts, start: idle.Now(), changed: make(chan struct{}, 1)}
	started, copying := false, false
	var firstCopy time.Duration
	err := s.ForWords(ctx, false, func() (bool, error) {
		if !started {
			started, firstCopy = true, s.addWatch(w)
		}
		if !copying && !w.met.Load() && (len(w.changed) > 0 || idle.Now() >= firstCopy) {
			copying = true
			go s.copyWord(w)
		}
		if err := w.err.Load(); err != nil {
			return false, *err
		}
		return w.met.Load(), nil
	}, func() string { return describe(w.last.Load()) })
	w.over.Store(true)
	s.e.Loop.Lock()
	defer s.e.Loop.Unlock()
	s.watches = slices.DeleteFunc(s.watches, func(other *watch) bool { return other == w })
	return err
}

// addWatch begins a watch, and returns when its word is first to be copied. That is at once, unless the network has
// met the last watch on the same word with a value that does not meet this one, and has stored nothing since. The next
// value then most likely comes the same way, and a copy would only compete for the driver with the job that stores it.
func (s *Waits) addWatch(w *watch) (firstCopy time.Duration) {
	w.after = s.e.RMA.Copies.ToDevice.Given()
	s.watches = append(s.watches, w)
	last := s.delivered
	s.delivered = delivered{}
	unchanged := last.offset == w.offset && last.size == w.size && last.jobs == w.after
	if !unchanged || w.accepts(last.value) || !s.e.Staged() || s.hasMappedWriters() {
		return 0
	}
	w.last.Store(last.value)
	return idle.Now() + shortestPause
}

// hasMappedWriters reports whether another PE is mapped, or there is no network.
func (s *Waits) hasMappedWriters() bool {
	cfg := &s.e.cfg
	for rank, peer := range cfg.Mapped {
		if peer != nil && rank != cfg.Rank {
			return true
		}
	}
	return cfg.Endpoint == nil
}

// copyWord keeps copying a watched word from the GPU, since kernels and mapped PEs store unseen. It does so
// without a pause at first if there is such a PE, and otherwise seldom.
func (s *Waits) copyWord(w *watch) {
	const part = 16
	cfg, awake, eager := &s.e.cfg, s.e.Policy().Awake, s.hasMappedWriters()
	word := make([]byte, w.size)
	for !w.over.Load() {
		if err := cfg.Memory.CopyOut(context.Background(), word, cfg.Heaps.Device.Base+w.offset); err != nil {
			w.err.Store(&err)
		} else {
			w.see(word)
		}
		waited := idle.Now() - w.start
		switch {
		case w.over.Load():
		case w.met.Load() || w.err.Load() != nil:
			if waited > awake/2 { // the caller may have gone to sleep
				s.Wake()
			}
			return
		case !eager || waited > awake:
			select {
			case <-w.changed:
			case <-time.After(min(max(waited/part, shortestPause), longestPause)):
			}
		}
	}
}

// tellWatches follows the copy job that has just applied a peer's records to the device heap.
func (s *Waits) tellWatches(records wire.Records) {
	for _, w := range s.watches {
		jobs, met := s.e.RMA.Copies.ToDevice.Done(), w.met.Load()
		for r := range records.All {
			w.tell(r, jobs > w.after)
		}
		if !met && w.met.Load() {
			s.delivered = delivered{w.offset, w.size, w.last.Load(), jobs}
		}
	}
}

// tell shows the watch a record. fresh says that it was queued after the wait began.
func (w *watch) tell(r wire.Record, fresh bool) {
	hasValue := fresh && (r.Kind == wire.Data || r.Kind == wire.Set)
	for offset, length := range r.Spans {
		switch {
		case r.Kind == wire.Get || w.offset >= offset+length || offset >= w.offset+w.size:
		case hasValue && offset <= w.offset && w.offset+w.size <= offset+length:
			w.see(r.Body[w.offset-offset:])
		default:
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	}
}
