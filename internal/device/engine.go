package device

import (
	"context"
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// engine is a stream of the private context. It gathers word stores into batches, and is waited for without the
// driver: the GPU stores a count in pinned memory.
type engine struct {
	stream CopyStream
	mps    bool
	state  Mapping
	count  uint64
	busy   bool // it has work that no wait has covered

	words     []Word
	ordered   bool // the next write must follow all earlier ones
	unfenced  bool // words were stored since the last barrier
	mustFlush bool // a barrier lies among or after the words not yet flushed
	edges     span // covers the parts of copies that have gone as words since the last barrier
}

// The words of an engine's pinned state.
const (
	countAt   = 0
	scratchAt = 64
	loadedAt  = 128
)

// maxWords is how many stores an engine holds back.
const maxWords = 1024

func newEngine(m *Memory) (*engine, error) {
	stream, err := m.gpu.CopyStream()
	if err != nil {
		return nil, err
	}
	m.OnFree(stream.Close)
	state, err := m.Map(4096)
	if err != nil {
		return nil, err
	}
	return &engine{stream: stream, mps: m.gpu.MPS(), state: state, words: make([]Word, 0, maxWords)}, nil
}

// do starts a store, or a copy to or from pinned memory.
func (e *engine) do(ctx context.Context, w waiter, o *op) error {
	if o.order == afterWait {
		if err := e.wait(ctx, w); err != nil {
			return err
		}
	}
	if o.order == afterBarrier || o.parts != nil && e.edges.end != 0 || o.writes().meets(e.edges) || o.reads().meets(e.edges) {
		e.barrier()
	}
	e.busy = true
	switch {
	case o.kind == opStore:
		return e.store(o.to, o.from, uint32(o.n))
	case o.kind == opIn && !e.mps && !o.foreign && o.n < shortCopy && o.isWords():
		return e.copyShort(o)
	}
	if err := e.beforeCopy(); err != nil {
		return err
	}
	switch o.kind {
	case opIn:
		return e.stream.CopyIn(o.to, o.host)
	case opOut:
		return e.stream.CopyOut(o.host, o.from)
	case opPartsIn:
		return e.stream.CopyParts(o.host, o.to, o.parts, true)
	default:
		return e.stream.CopyParts(o.host, o.from, o.parts, false)
	}
}

// copyShort copies whole words to the device: most as two rows, which meet between two words of 8 bytes, and the
// ends as stores.
func (e *engine) copyShort(o *op) error {
	head := min(o.to%8, o.n)
	rows := (o.n - head) &^ 15
	if rows > 0 {
		if err := e.beforeCopy(); err != nil {
			return err
		}
		if err := e.stream.CopyRows(o.to+head, o.from+head, rows); err != nil {
			return err
		}
	}
	if err := e.storeBytes(o.to, o.host[:head]); err != nil {
		return err
	}
	return e.storeBytes(o.to+head+rows, o.host[head+rows:])
}

func (e *engine) storeBytes(address uint64, data []byte) (err error) {
	for len(data) > 0 && err == nil {
		value, size := FirstWord(address, data)
		err = e.store(address, value, uint32(size))
		if e.edges.end == 0 {
			e.edges.start = address
		}
		e.edges = span{min(e.edges.start, address), max(e.edges.end, address+uint64(size))}
		address, data = address+uint64(size), data[size:]
	}
	return err
}

// FirstWord returns the widest aligned word that starts data, whose address and length are multiples of 4.
func FirstWord(address uint64, data []byte) (value uint64, size int) {
	if address%8 == 0 && len(data) >= 8 {
		return binary.LittleEndian.Uint64(data), 8
	}
	return uint64(binary.LittleEndian.Uint32(data)), 4
}

func (e *engine) barrier() { e.ordered, e.mustFlush, e.edges = true, true, span{} }

func (e *engine) store(address, value uint64, size uint32) (err error) {
	if len(e.words) == maxWords {
		err = e.flush()
	}
	e.words = append(e.words, Word{Addr: address, Value: value, Size: size, Ordered: e.ordered})
	e.ordered, e.unfenced = false, true
	return err
}

func (e *engine) flush() error {
	words := e.words
	e.words = e.words[:0]
	if len(words) == 0 {
		return nil
	}
	return e.stream.Store(words)
}

// beforeCopy queues the stores that a copy must follow. Only a store can carry a barrier, so a barrier that no
// store has followed gets a dummy one.
func (e *engine) beforeCopy() error {
	if e.ordered && e.unfenced {
		if err := e.store(e.state.Address+scratchAt, 0, 8); err != nil {
			return err
		}
		e.unfenced = false
	}
	if !e.mustFlush {
		return nil
	}
	e.mustFlush = false
	return e.flush()
}

// wait returns once all the engine's work is visible to running kernels and to the host. e may be nil.
func (e *engine) wait(ctx context.Context, w waiter) error {
	if e == nil || !e.busy {
		return nil
	}
	e.count++
	e.barrier()
	if err := e.store(e.state.Address+countAt, e.count, 8); err != nil {
		return err
	}
	if err := e.flush(); err != nil {
		return err
	}
	e.unfenced = false
	err := w.until(ctx, e.caughtUp, func() error {
		_, err := e.stream.Query()
		return err
	})
	e.busy = err != nil
	return err
}

// caughtUp reports whether the GPU has done all that the latest wait covers.
func (e *engine) caughtUp() bool { return atomic.LoadUint64(e.word(countAt)) == e.count }

func (e *engine) word(at int) *uint64 { return (*uint64)(unsafe.Pointer(&e.state.Bytes[at])) }

// storeThenLoad stores one word of device memory, and once that is visible loads another.
func (e *engine) storeThenLoad(ctx context.Context, w waiter, to, value, from uint64) (uint64, error) {
	for _, o := range [...]op{
		{kind: opStore, to: to, from: value, n: 8},
		{kind: opOut, from: from, n: 8, host: e.state.Bytes[loadedAt:][:8], order: afterBarrier},
	} {
		if err := e.do(ctx, w, &o); err != nil {
			return 0, err
		}
	}
	err := e.wait(ctx, w)
	return atomic.LoadUint64(e.word(loadedAt)), err
}
