package proxy

import (
	"cmp"
	"context"
	"encoding/binary"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Transfer is a host caller's put or get, whose rank and ranges have been checked.
type Transfer struct {
	Rank     int
	Remote   uint64 // a heap offset, with ring.DeviceBit for the device heap
	Length   uint64
	Data     []byte // the local end, unless Local is in a region
	Local    rma.Ref
	Blocking bool // return only when a put's source may change, or a get's data is there
	Copied   bool // a put copies Data even if that lies in a region
	Held     bool // a put for a PE that is not mapped is left for the next step to send

	// More counts further elements of Length bytes, each Stride bytes past the last at the peer and
	// DataStride in Data.
	More               int
	Stride, DataStride uint64
}

// usesGPU reports whether either end may be device memory.
func (t *Transfer) usesGPU() bool { return rma.OnDevice(t.Remote) || t.Local.Region > rma.HostHeap }

// next moves on to the following element, if there is one.
func (t *Transfer) next() bool {
	if t.More == 0 {
		return false
	}
	t.More--
	t.Remote += t.Stride
	t.Data = t.Data[t.DataStride:]
	return true
}

// admitWords admits some of a packed put's further elements if they are words, moves on to the last of those, and
// reports whether there were any.
func (t *Transfer) admitWords(p *rma.Peer) bool {
	if t.More == 0 || t.Length != 4 && t.Length != 8 {
		return false
	}
	n := p.AdmitElements(&rma.Elements{
		To: t.Remote + t.Stride, Size: t.Length, N: uint64(t.More), Stride: t.Stride, DataStride: t.DataStride, Data: t.Data[t.DataStride:],
	})
	t.More -= int(n)
	t.Remote += n * t.Stride
	t.Data = t.Data[n*t.DataStride:]
	return n > 0
}

// pages is what remains of a paged put's lists.
type pages struct{ to, from []int }

// take removes the first page, and those that continue it at both ends, and returns their put.
func (l *pages) take(t *Transfer) rma.Put {
	to, from, n := l.to[0], l.from[0], 1
	for n < len(l.to) && l.to[n] == to+n && l.from[n] == from+n {
		n++
	}
	l.to, l.from = l.to[n:], l.from[n:]
	return rma.Put{
		To: t.Remote + uint64(to)*t.Length, Length: uint64(n) * t.Length,
		From: rma.Ref{Region: t.Local.Region, Offset: t.Local.Offset + uint64(from)*t.Length},
	}
}

// Reachable returns a PE whose host heap a caller may load from and store to, or nil if the call must
// go through the engine. ordered is for a signal or an atomic, which must not overtake another.
func (e *Engine) Reachable(rank int, ordered bool) *ipc.Peer {
	peer := e.RMA.Reachable(rank)
	if peer == nil || e.Shared.HasError.Load() || peer.Closed() || ordered && e.Shared.Proxied.Load() != 0 {
		return nil
	}
	return peer
}

// Begin enters the loop for an operation on a peer. proxied says that the operation involves a GPU, and
// may not be complete when its call returns. Unless Begin fails, the caller must unlock the loop.
func (e *Engine) Begin(rank int, proxied bool) (p *rma.Peer, err error) {
	if err := e.Loop.Enter(); err != nil {
		return nil, err
	}
	e.commands.DrainHost()
	e.noteIssued()
	p = e.RMA.Peer(rank)
	if p.Mapped != nil && p.Mapped.Closed() {
		p.On(channel.Close, rma.ErrPeerClosed)
	}
	if proxied && p.Mapped != nil && p.Err() == nil {
		err = e.kernels.announce(p)
	}
	err = cmp.Or(err, p.Err())
	if err == nil && e.commands.Dropping() { // this operation might pass what was dropped
		err = e.Async.Report()
	}
	if err != nil {
		e.Loop.Unlock()
	}
	return p, err
}

// completion is a host caller's, with room for a word that the call fetches.
type completion struct {
	rma.Completion
	word [8]byte
}

// call is a host caller's operation, from Begin to its return.
type call struct {
	e      *Engine
	peer   *rma.Peer
	blocks *completion // nil if the call returns once the operation is admitted
}

// block makes the call wait for its operation to complete.
func (c *call) block() {
	spare := &c.e.spare
	if last := len(*spare) - 1; last >= 0 {
		c.blocks, *spare = (*spare)[last], (*spare)[:last]
	} else {
		c.blocks = new(completion)
	}
}

func (c *call) completion() *rma.Completion {
	if c.blocks == nil {
		return nil
	}
	return &c.blocks.Completion
}

// progressUntil calls admit, and drives progress until that has returned true and the completion, if any,
// is no longer pending. Only the peer's own going ends it, so that the others can still be reached.
func (c *call) progressUntil(ctx context.Context, name string, admit func() bool) error {
	e, p, done := c.e, c.peer, c.completion()
	err := e.Loop.Await(ctx, name, p.Rank, func() (bool, error) {
		admitted := admit()
		if done.Pending() && p.Mapped != nil && !p.Failed() { // even if it has closed, the copies go on
			return false, nil
		}
		if admitted && !done.Pending() {
			return true, nil
		}
		return false, p.Err()
	})
	e.noteIssued() // again, as a quiet may have ended meanwhile
	if err == nil && done != nil && done.Failed {
		err = p.Err()
	}
	switch {
	case err != nil && done != nil:
		done.Abandoned = true
		fallthrough
	case err != nil:
		return e.Diag.WaitError(err, name, p)
	case done != nil:
		e.spare = append(e.spare, c.blocks)
	}
	return nil
}

// dispatch ends a call that does not wait for its peer, and that has queued work for the heap of that
// address. What a mapped PE's host heap can take is applied now. proxied says that the rest waits for a GPU.
func (c *call) dispatch(address uint64, packed, proxied bool) {
	e, p := c.e, c.peer
	e.send(p, address, packed)
	if p.Mapped == nil {
		return
	}
	for !proxied && p.Scheduled() && e.RMA.Flush() {
	}
	if proxied || p.Load(wire.Host).Pending { // a kernel's quiet may have come while the call waited
		if err := e.kernels.announce(p); err != nil && e.Async.Stopped() == nil {
			e.Async.Stick(err, true) // the operation is queued, so the call must not fail
		}
	}
}

// Put queues a put, and then the signal unless that is nil. It waits while there is no room, and a
// source outside the regions is copied.
func (e *Engine) Put(t *Transfer, signal *rma.Signal) error { return e.put(t, pages{}, signal) }

// PutPages is Put for pages of t.Length bytes: page from[i], counted from t.Local, goes to page
// to[i], counted from t.Remote. There is at least one.
func (e *Engine) PutPages(t *Transfer, to, from []int, signal *rma.Signal) error {
	return e.put(t, pages{to, from}, signal)
}

func (e *Engine) put(t *Transfer, list pages, signal *rma.Signal) error {
	proxied := t.usesGPU() || signal != nil && rma.OnDevice(signal.Word)
	p, err := e.Begin(t.Rank, proxied)
	if err != nil {
		return err
	}
	defer e.Loop.Unlock()
	if signal != nil && p.Mapped == nil && e.commands.Host.Pending() {
		if err := e.followHostQueue(context.Background(), "put"); err != nil {
			return err
		}
	}
	var put rma.Put
	put.To, put.Length, put.Data, put.From = t.Remote, t.Length, t.Data, t.Local
	if len(list.to) > 0 {
		put = list.take(t)
	} else if t.More == 0 && !t.Copied {
		put.From = e.RMA.Locate(t.Data, t.Local, t.Length)
	}
	if signal != nil && len(list.to) == 0 && t.More == 0 {
		put.Precede(p, *signal)
	}
	e.RMA.Regions.Hold(put.From.Region)
	defer e.RMA.Regions.Unhold(put.From.Region)
	after, deferred := put.Plan(p), p.Load(wire.Deferred).Issued
	p.Counters.AddPuts(uint64(t.More), t.Length)
	c := call{e: e, peer: p}
	if t.Blocking && (put.From.Region != rma.NoRegion || len(list.to) > 0) {
		c.block()
	}
	signalled := signal == nil
	err = c.progressUntil(context.Background(), "put", func() bool {
		if p.Err() != nil && (!put.Admitted() || !signalled || p.LostWork()) {
			return false
		}
		for put.Admit(p, c.completion()) {
			switch {
			case len(list.to) > 0:
				put = list.take(t)
				after |= put.Plan(p)
			case put.Packed() && t.admitWords(p):
			case t.next():
				put.To, put.Length, put.Data = t.Remote, t.Length, t.Data
			default:
				signalled = signalled || p.AdmitSignal(*signal, after)
				return signalled
			}
		}
		return false
	})
	if err != nil || t.Held && p.Mapped == nil {
		return err
	}
	signals := p.Load(wire.Deferred)
	c.dispatch(t.Remote, put.Packed(), proxied || signals.Issued != deferred && signals.Pending)
	return nil
}

// Get queues a get. It keeps t.Data until that is filled, or until a blocking get has returned.
func (e *Engine) Get(ctx context.Context, t *Transfer) error {
	p, err := e.Begin(t.Rank, t.usesGPU() && !t.Blocking)
	if err != nil {
		return err
	}
	defer e.Loop.Unlock()
	c := call{e: e, peer: p}
	if t.Blocking {
		c.block()
	}
	return c.get(ctx, t)
}

// GetWord is a blocking get of up to 8 bytes, which come in the low end of the result.
func (e *Engine) GetWord(ctx context.Context, rank int, remote, length uint64) (uint64, error) {
	p, err := e.Begin(rank, false)
	if err != nil {
		return 0, err
	}
	defer e.Loop.Unlock()
	c := call{e: e, peer: p}
	c.block()
	if err := c.get(ctx, &Transfer{Remote: remote, Length: length, Data: c.blocks.word[:]}); err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint64(c.blocks.word[:]), nil
}

func (c *call) get(ctx context.Context, t *Transfer) error {
	layer, p := c.e.RMA, c.peer
	get := rma.Get{From: t.Remote, Length: t.Length, To: t.Local, Data: t.Data, OneOfMany: t.More > 0}
	if t.More == 0 {
		get.To = layer.Locate(t.Data, t.Local, t.Length)
	}
	layer.Regions.Hold(get.To.Region)
	defer layer.Regions.Unhold(get.To.Region)
	get.Plan(p)
	p.Counters.AddGets(uint64(t.More), t.Length)
	err := c.progressUntil(ctx, "get", func() bool {
		for (p.Err() == nil || get.Length == 0) && get.Admit(p, c.completion()) {
			if !t.next() {
				return true
			}
			get.From, get.Length, get.Data = t.Remote, t.Length, t.Data
		}
		return false
	})
	if err != nil || c.blocks != nil {
		c.e.Loop.EndBurst()
		return err
	}
	c.dispatch(t.Remote, get.Packed(), t.usesGPU())
	return nil
}

// Atomic queues an atomic. With fetch, it waits for the old value, which comes in the low end of the result.
func (e *Engine) Atomic(ctx context.Context, rank int, word uint64, op amo.Op, fetch bool) (uint64, error) {
	p, err := e.Begin(rank, rma.OnDevice(word) && !fetch)
	if err != nil {
		return 0, err
	}
	defer e.Loop.Unlock()
	if p.Mapped == nil && e.commands.Host.Pending() {
		if err := e.followHostQueue(ctx, "atomic"); err != nil {
			return 0, err
		}
	}
	c := call{e: e, peer: p}
	if !fetch && p.Err() == nil && p.AdmitAtomic(word, op, nil, nil) {
		e.noteIssued()
		c.dispatch(word, true, rma.OnDevice(word))
		return 0, nil
	}
	var old []byte
	if fetch {
		c.block()
		old = c.blocks.word[:op.Kind.Size()]
		e.Loop.EndBurst()
	}
	admitted := false
	err = c.progressUntil(ctx, "atomic", func() bool {
		admitted = admitted || p.Err() == nil && p.AdmitAtomic(word, op, old, c.completion())
		return admitted
	})
	if err != nil {
		return 0, err
	}
	if fetch {
		return binary.LittleEndian.Uint64(c.blocks.word[:]), nil
	}
	c.dispatch(word, true, rma.OnDevice(word))
	return 0, nil
}
