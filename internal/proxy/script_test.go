package proxy_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// thread plays one script on a PE, and tells the model what each call promises.
type thread struct {
	*pe
	name    string
	effects []*effect // since the last quiet
	fenced  []*effect // those of them that precede a fence
	words   map[wordKey]*word
}

type wordKey struct {
	target         int
	device, atomic bool
}

// word is a signal word or an atomic's. Each update adds one bit.
type word struct {
	offset int
	value  uint64
	last   *effect
}

func (t *thread) play(script []op) {
	for i, o := range script {
		t.name = fmt.Sprintf("PE %d's %s (step %d)", t.rank, opNames[o.Kind], i)
		t.check(t.perform(o))
		t.process.Wake()
		if t.job.stopping {
			return
		}
		if t.job.world.Rand.IntN(4) == 0 {
			t.process.Yield()
		}
	}
}

// check fails the run unless err is nil, or blames a PE that this one may rightly have lost.
func (t *thread) check(err error) {
	if err == nil || t.job.stopping {
		return
	}
	var peer *errs.PeerError
	if !errors.Is(err, errs.ErrPeerLost) || !errors.As(err, &peer) || !t.job.mayLose(t.rank, peer.Rank) {
		t.job.fail("%s: %v", t.name, err)
	}
	t.toldOfLoss = true
}

func (t *thread) perform(o op) error {
	switch o.Kind {
	case opPut, opPutSignal:
		return t.put(o)
	case opPages:
		return t.putPages(o)
	case opStore:
		return t.store(o)
	case opGet:
		return t.get(o)
	case opAtomic:
		return t.atomic(o)
	case opFence:
		err := t.engine.Fence()
		if err == nil {
			t.fenced = slices.Clone(t.effects)
		}
		return err
	case opQuiet:
		return t.quiet()
	default:
		t.process.Sleep(time.Duration(o.Length) * 2 * peerTimeout / maxLength)
		return nil
	}
}

// expect enters an effect on a PE. Unless it is a get, it follows what was fenced to that PE.
func (t *thread) expect(e *effect, target int) *effect {
	e.name, e.target = t.name, target
	for _, earlier := range t.fenced {
		if earlier.target == target && !earlier.isGet && !e.isGet {
			e.after = append(e.after, earlier)
		}
	}
	if len(e.after) > 0 {
		t.job.ordered = append(t.job.ordered, e)
	}
	t.effects = append(t.effects, e)
	return e
}

// expectBytes finds room for data in a heap of the target, and returns its address.
func (t *thread) expectBytes(o op, data []byte) (uint64, *effect) {
	heap := t.job.pes[o.Target].heap(o.Device)
	offset := heap.take(len(data), o.Skew)
	copy(heap.allowed[offset:], data)
	e := bytesEffect(heap.memory[offset:][:len(data)], data)
	e.address, e.data = heapAddress(offset, o.Device), data
	return e.address, t.expect(e, o.Target)
}

// nextBit enters the next update of one of the thread's words, which follows the effects in after.
func (t *thread) nextBit(key wordKey, after ...*effect) (w *word, bit uint64) {
	heap := t.job.pes[key.target].heap(key.device)
	if t.words[key] == nil {
		t.words[key] = &word{offset: heap.takeWord()}
	}
	w = t.words[key]
	bit = w.value + 1
	w.value |= bit
	binary.LittleEndian.PutUint64(heap.allowed[w.offset:], w.value)
	e := bitEffect(heap.memory[w.offset:], bit)
	e.after = after
	if w.last != nil && !key.atomic { // one thread's signals to a word keep their order
		e.after = append(e.after, w.last)
	}
	w.last = t.expect(e, key.target)
	return w, bit
}

func (t *thread) signal(o op, data ...*effect) *rma.Signal {
	w, bit := t.nextBit(wordKey{target: o.Target, device: o.SignalDevice}, data...)
	signal := &rma.Signal{Word: heapAddress(w.offset, o.SignalDevice), Value: w.value, Add: o.Adds}
	if o.Adds {
		signal.Value = bit
	}
	return signal
}

// localEnd gives a transfer length bytes of the PE's own memory, which may come to hold any value.
func (t *thread) localEnd(c *proxy.Transfer, kind, length, skew int) []byte {
	if kind == inSlice {
		c.Data = make([]byte, length)
		return c.Data
	}
	a := t.arenas[kind]
	offset := a.take(length, skew)
	for i := range length {
		a.allowed[offset+i] = 0xff
	}
	memory := a.memory[offset:][:length]
	switch kind {
	case inHostHeap, inDeviceHeap:
		c.Local = rma.InHeap(heapAddress(offset, kind == inDeviceHeap))
	case inDeviceMemory:
		c.Local = rma.Ref{Region: rma.AnyDevice, Offset: t.gpu.Base + heapSize + uint64(offset)}
	default:
		c.Data = memory
	}
	return memory
}

// release overwrites a put's source as soon as the put allows that.
func release(c *proxy.Transfer, e *effect, source []byte) {
	if c.Blocking {
		clear(source)
	} else {
		e.source = source
	}
}

func (t *thread) put(o op) error {
	c := &proxy.Transfer{Rank: o.Target, Length: uint64(o.Length), Blocking: o.Blocking}
	data, source := t.job.pattern(o.Length), t.localEnd(c, o.Local, o.Length, o.Skew)
	copy(source, data)
	var e *effect
	c.Remote, e = t.expectBytes(o, data)
	var signal *rma.Signal
	if o.Kind == opPutSignal {
		signal = t.signal(o, e)
	}
	err := t.engine.Put(c, signal)
	if err == nil {
		release(c, e, source)
	}
	return err
}

// putPages puts three pages in reverse order.
func (t *thread) putPages(o op) error {
	page := (o.Length/3 + 8) &^ 7
	c := &proxy.Transfer{Rank: o.Target, Length: uint64(page), Blocking: o.Blocking}
	data, source := t.job.pattern(3*page), t.localEnd(c, []int{inHostHeap, inDeviceHeap}[o.Local%2], 3*page, o.Skew)
	copy(source, slices.Concat(data[2*page:], data[page:2*page], data[:page]))
	var e *effect
	c.Remote, e = t.expectBytes(o, data)
	err := t.engine.PutPages(c, []int{0, 1, 2}, []int{2, 1, 0}, t.signal(o, e))
	if err == nil {
		release(c, e, source)
	}
	return err
}

func (t *thread) store(o op) error {
	data := t.job.pattern(1 << (o.Length % 4))
	address, _ := t.expectBytes(o, data)
	value := binary.LittleEndian.Uint64(append(slices.Clone(data), make([]byte, 8)...))
	t.hostQueue.Slots[*t.hostQueue.Head] = ring.Slot{Header: uint64(len(data))<<56 | uint64(o.Target)<<40 | address, Value: value}
	*t.hostQueue.Head++
	if o.Blocking {
		return t.engine.Push()
	}
	return nil
}

// readable returns the address and the value of bytes for a get: those of a put that a fence has ordered
// ahead of it, or else some that the model writes itself.
func (t *thread) readable(o op) (address uint64, data []byte) {
	for _, e := range slices.Backward(t.fenced) {
		if o.Adds && e.target == o.Target && e.data != nil {
			return e.address, e.data
		}
	}
	heap, data := t.job.pes[o.Target].heap(o.Device), t.job.pattern(o.Length)
	offset := heap.take(o.Length, o.Skew)
	copy(heap.memory[offset:], data)
	copy(heap.allowed[offset:], data)
	return heapAddress(offset, o.Device), data
}

func (t *thread) get(o op) error {
	address, data := t.readable(o)
	c := &proxy.Transfer{Rank: o.Target, Remote: address, Length: uint64(len(data)), Blocking: o.Blocking}
	e := bytesEffect(t.localEnd(c, o.Local, len(data), o.Skew/2), data)
	e.isGet = true
	t.expect(e, o.Target)
	err := t.engine.Get(context.Background(), c)
	if err == nil && o.Blocking && !e.isComplete() {
		t.job.fail("%s has returned without its data", t.name)
	}
	return err
}

func (t *thread) atomic(o op) error {
	w, bit := t.nextBit(wordKey{target: o.Target, device: o.Device, atomic: true})
	add := amo.Op{Kind: amo.Add | amo.Wide, Operand: bit}
	old, err := t.engine.Atomic(context.Background(), o.Target, heapAddress(w.offset, o.Device), add, o.Adds)
	if err == nil && o.Adds && (old >= bit || !w.last.isComplete()) {
		t.job.fail("%s has fetched %#x for bit %#x", t.name, old, bit)
	}
	return err
}

func (t *thread) quiet() error {
	for {
		err := t.engine.Quiet(context.Background())
		if err == nil {
			t.checkComplete()
			return nil
		}
		t.check(err)
		if t.job.stopping || t.job.failure != nil {
			return nil
		}
		t.check(t.engine.Errors.Acknowledge())
	}
}

// checkComplete follows a call that promises that all the thread's operations are complete. Those to
// a PE that is gone need not be, once some call has reported a loss.
func (t *thread) checkComplete() {
	for _, e := range t.effects {
		if e.isComplete() {
			clear(e.source)
		} else if !t.toldOfLoss || !t.job.mayLose(t.rank, e.target) {
			t.job.fail("%s has succeeded, and %s is not complete", t.name, e.name)
		}
	}
	t.effects, t.fenced = nil, nil
}
