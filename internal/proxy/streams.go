package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// This file has what work that is ordered by a stream needs: it has no caller to return an error to,
// and must end on time even if the driver is blocked by that very stream.

// Fail makes an error stick to the PE, unless it comes from one that does.
func (e *Engine) Fail(err error) {
	if e.enter() != nil {
		return
	}
	defer e.mu.Unlock()
	if f := &e.failures; f.sticky != nil && errors.Is(err, f.sticky) {
		f.unreported = true
		return
	}
	e.stick(err, true)
}

// Trouble returns the error that sticks to the PE or has stopped it, or nil.
func (e *Engine) Trouble() error {
	if !e.troubled.Load() {
		return nil
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	return e.failures.sticky
}

// StreamTrouble is Trouble for a stream's work, which may follow a kernel whose error the proxy has
// yet to see. It must return before Free is called.
func (e *Engine) StreamTrouble() error {
	if r := e.kernels.ring; r != nil && !e.troubled.Load() && r.Halted() && e.enter() == nil {
		e.noticeFault()
		e.mu.Unlock()
	}
	return e.Trouble()
}

// Mirror keeps a word of the host heap at 1 while Trouble would return an error, and otherwise at 0. Nil ends that.
func (e *Engine) Mirror(word *uint64) {
	e.lock()
	defer e.mu.Unlock()
	e.mirror = word
	if r := e.kernels.ring; r != nil && word != nil && !e.closed {
		offset := uintptr(unsafe.Pointer(word)) - uintptr(unsafe.Pointer(&e.cfg.HostHeap.Bytes[0]))
		r.SetStreamHalt(e.cfg.HostHeap.Address + uint64(offset))
	}
	e.setTroubled(e.troubled.Load())
	if word != nil && !e.closed {
		e.noticeFault() // of a kernel that halted before it could know of the word
	}
}

func (e *Engine) setTroubled(troubled bool) {
	if e.mirror != nil {
		var word uint64
		if troubled {
			word = 1
		}
		atomic.StoreUint64(e.mirror, word)
	}
	e.troubled.Store(troubled)
}

// Nudge has sleeping waits check again.
func (e *Engine) Nudge() {
	e.lock()
	defer e.mu.Unlock()
	e.unpark()
}

// WaitFrom is Wait for something that only the PE with that rank can do, and so ends if that PE closes.
func (e *Engine) WaitFrom(ctx context.Context, rank int, check func() bool, describe func() string) error {
	return e.Wait(ctx, false, func() (bool, error) {
		if check() {
			return true, nil
		}
		return false, e.peer(rank).gone
	}, describe)
}

// watch is a wait for a word of the device heap.
type watch struct {
	offset, size uint64
	accepts      func(word uint64) bool
	after        uint64        // inbound jobs up to this one may be older than the wait
	again        chan struct{} // the word may have changed
	met, over    atomic.Bool
	last         atomic.Uint64
	err          atomic.Pointer[error]
}

func (w *watch) see(word []byte) {
	var wide [8]byte
	copy(wide[:], word[:w.size])
	value := binary.LittleEndian.Uint64(wide[:])
	if w.last.Store(value); w.accepts(value) {
		w.met.Store(true)
	}
}

func (w *watch) doubt() {
	select {
	case w.again <- struct{}{}:
	default:
	}
}

// WaitDevice is WaitForWords for a word of 4 or 8 bytes at that offset of the device heap. What the network
// stores there is seen as it is applied, without a copy from the GPU. The caller never enters the
// driver. accepts may be called from any goroutine, also after the return.
func (e *Engine) WaitDevice(ctx context.Context, offset, size uint64, accepts func(word uint64) bool, describe func(last uint64) string) error {
	w := &watch{offset: offset, size: size, accepts: accepts, again: make(chan struct{}, 1)}
	started := false
	err := e.WaitForWords(ctx, false, func() (bool, error) {
		if !started {
			started, w.after = true, e.copies.in.given
			e.copies.watches = append(e.copies.watches, w)
			go e.look(w)
		}
		if err := w.err.Load(); err != nil {
			return false, *err
		}
		return w.met.Load(), nil
	}, func() string { return describe(w.last.Load()) })
	w.over.Store(true)
	e.lock()
	defer e.mu.Unlock()
	e.copies.watches = slices.DeleteFunc(e.copies.watches, func(other *watch) bool { return other == w })
	return err
}

// look copies a watched word from the GPU, since kernels and mapped PEs store unseen. It does so without
// a pause at first if there is such a PE, and otherwise seldom.
func (e *Engine) look(w *watch) {
	const shortest, longest, part = 500 * time.Microsecond, 10 * time.Millisecond, 16
	eager := e.whole()
	for rank, near := range e.cfg.Mapped {
		if eager = eager || near != nil && rank != e.cfg.Rank; eager {
			break
		}
	}
	word := make([]byte, w.size)
	for start := idle.Now(); !w.over.Load(); {
		if err := e.cfg.Memory.CopyOut(context.Background(), word, e.cfg.DeviceHeap.Base+w.offset); err != nil {
			w.err.Store(&err)
		} else {
			w.see(word)
		}
		waited := idle.Now() - start
		switch {
		case w.over.Load():
		case w.met.Load() || w.err.Load() != nil:
			if waited > e.pace.Awake/2 { // the caller may have gone to sleep
				e.Nudge()
			}
			return
		case !eager || waited > e.pace.Awake:
			select {
			case <-w.again:
			case <-time.After(min(max(waited/part, shortest), longest)):
			}
		}
	}
}

// tellWatches follows the inbound worker's latest job, which applied a peer's records.
func (e *Engine) tellWatches(records []byte) {
	for len(records) > 0 && len(e.copies.watches) > 0 {
		r, rest, err := wire.Next(records, e.heapSize[1])
		if err != nil { // they were checked on arrival
			return
		}
		records = rest
		for _, w := range e.copies.watches {
			stores, span := r.Kind == wire.Data || r.Kind == wire.Set, uint64(8)
			switch r.Kind {
			case wire.Data:
				span = uint64(len(r.Body))
			case wire.Pull:
				span = r.Word(2)
			case wire.Parts:
				for offset, n := range r.Parts {
					if w.offset < offset+n && offset < w.offset+w.size {
						w.doubt()
					}
				}
				continue
			case wire.Set, wire.Add, wire.Atomic:
			default:
				continue
			}
			switch {
			case w.offset >= r.Offset+span || r.Offset >= w.offset+w.size:
			case stores && e.copies.in.done > w.after && r.Offset <= w.offset && w.offset+w.size <= r.Offset+span:
				w.see(r.Body[w.offset-r.Offset:])
			default:
				w.doubt()
			}
		}
	}
}
