package reorder

import (
	"bytes"
	"fmt"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

const (
	maxFragment  = 1 << 20 // also the longest source that is copied for an early completion
	bytesPerPoll = 4 << 20 // bounds how long one Poll holds the network's lock
	maxEarly     = 32      // copies of sources that one endpoint keeps at a time
)

// flight is one operation, from Post until it has both ended and been reported.
type flight struct {
	op   transport.Op
	from *endpoint
	link *link
	err  error

	// A transfer lands in fragments, starting from any one and going either way round.
	fragmentSize, fragments, next, step, left uint64

	early           bool   // its completion was queued at Post
	copied          []byte // the source, once the caller has been told that it may reuse it
	ended, reported bool
}

func (n *Network) newFlight(from *endpoint, op *transport.Op) *flight {
	var f *flight
	if last := len(n.free) - 1; last >= 0 {
		f, n.free = n.free[last], n.free[:last]
	} else {
		f = new(flight)
	}
	f.op, f.from = *op, from
	return f
}

// launch puts an operation other than a Recv on its way, and may queue its completion ahead of its data.
func (f *flight) launch(l *link) {
	e, n, op := f.from, f.from.net, &f.op
	f.link = l
	l.underWay++
	err := l.to.lost
	if err == nil && op.Kind != transport.Send {
		_, err = f.remote()
	}
	if err != nil {
		f.finish(err)
		return
	}
	f.plan()
	var wait time.Duration
	if (op.Kind == transport.Write || op.Kind == transport.WriteImm) && op.Length >= LargeWrite {
		wait = n.opt.LargeWriteDelay
	}
	n.schedule(&l.to.inbound, f, wait, n.opt.MaxDelay)
	l.to.updateBusy()

	mayBeEarly := op.Kind == transport.Send || op.Kind != transport.Read && op.Flags&transport.Delivered == 0
	if n.shuffle && mayBeEarly && op.Length <= maxFragment && e.early < maxEarly && n.rng.IntN(4) > 0 {
		f.early = true
		e.early++
		n.schedule(&e.done, f, 0, n.opt.MaxDelay/2)
		e.updateBusy()
	}
}

// plan divides a transfer into fragments.
func (f *flight) plan() {
	n := f.from.net
	f.fragmentSize, f.step = maxFragment, 1
	if n.shuffle {
		f.fragmentSize = min(maxFragment, (f.op.Length/(1+n.rng.Uint64N(4)))&^7+8)
	}
	f.fragments = f.op.Length/f.fragmentSize + 1
	f.left = f.fragments
	if n.shuffle {
		f.next = n.rng.Uint64N(f.fragments)
		if n.rng.IntN(2) == 0 {
			f.step = f.fragments - 1
		}
	}
}

// local returns the operation's local bytes, or the copy of them once its completion has been reported.
func (f *flight) local() ([]byte, error) {
	if f.op.Length == 0 || f.reported {
		return f.copied, nil
	}
	registered := f.op.Local.(*region).Handle.bytes
	if registered == nil {
		return nil, opcheck.ErrClosedRegion
	}
	return registered[f.op.Offset:][:f.op.Length], nil
}

func (f *flight) remote() ([]byte, error) {
	op, to := &f.op, f.link.to
	m := to.exposed[op.Remote.Token]
	if m == nil {
		return nil, fmt.Errorf("endpoint %d has no region with key %#x", to.index, op.Remote.Token)
	}
	offset := op.Remote.Base + op.RemoteOffset - m.base
	if !span.Within(offset, op.Length, uint64(len(m.bytes))) {
		return nil, fmt.Errorf("%w: %d bytes at offset %d of endpoint %d's region of %d bytes",
			errs.ErrOutOfRange, op.Length, offset, to.index, uint64(len(m.bytes)))
	}
	return m.bytes[offset:][:op.Length], nil
}

// advance takes the earliest inbound operation one step further, and returns the bytes moved.
func (e *endpoint) advance() uint64 {
	n, f := e.net, e.inbound[0].flight
	if f.op.Kind == transport.Send {
		e.waiting = append(e.waiting, e.inbound.pop())
		e.match()
		return 0
	}
	moved, err := f.landFragment()
	switch {
	case err != nil || f.left == 0:
		e.inbound.pop()
		if err == nil && f.op.Kind == transport.WriteImm {
			n.newFlight(e, &transport.Op{Kind: transport.Notice, Imm: f.op.Imm}).finish(nil)
		}
		f.finish(err)
	case n.shuffle && f.fragmentSize < maxFragment: // a huge transfer has too many fragments to delay each
		n.schedule(&e.inbound, e.inbound.pop(), 0, n.opt.MaxDelay/4)
	}
	return moved
}

func (f *flight) landFragment() (uint64, error) {
	src, err := f.local()
	if err != nil {
		return 0, err
	}
	dst, err := f.remote()
	if err != nil {
		return 0, err
	}
	onGPU := f.link.to.exposed[f.op.Remote.Token].onGPU
	if f.op.Kind == transport.Read {
		local, _ := f.op.Local.(*region) // an empty read may have none
		src, dst, onGPU = dst, src, local != nil && local.Handle.onGPU
	}
	// Fragments meet between the destination's words, as packets do on real hardware.
	skew := -uint64(uintptr(unsafe.Pointer(unsafe.SliceData(dst)))) & 7
	lo, hi := min(f.next*f.fragmentSize+skew, f.op.Length), min((f.next+1)*f.fragmentSize+skew, f.op.Length)
	if f.next == 0 {
		lo = 0
	}
	// Not storing what is already there keeps a huge sparse mapping sparse.
	if onGPU {
		f.from.net.opt.GPU.Land(dst[lo:hi], src[lo:hi])
	} else if f.op.Length <= maxFragment || !bytes.Equal(dst[lo:hi], src[lo:hi]) {
		copy(dst[lo:hi], src[lo:hi])
	}
	f.next = (f.next + f.step) % f.fragments
	f.left--
	return hi - lo, nil
}

// match pairs waiting sends with posted buffers.
func (e *endpoint) match() {
	for len(e.waiting) > 0 && len(e.recvs) > 0 {
		send := e.net.take(&e.waiting)
		src, err := send.local()
		if err == nil {
			e.net.take(&e.recvs).receive(src)
		}
		send.finish(err)
	}
}

func (f *flight) receive(message []byte) {
	dst, err := f.local()
	if err == nil && len(message) > len(dst) {
		err = fmt.Errorf("%w: a message of %d bytes for a buffer of %d", errs.ErrOutOfRange, len(message), len(dst))
	}
	f.op.Length = uint64(copy(dst, message))
	f.finish(err)
}

// finish ends the flight's work on memory, and queues its completion unless that went ahead.
func (f *flight) finish(err error) {
	e := f.from
	f.ended, f.err = true, err
	if f.link != nil {
		f.link.underWay--
	}
	switch {
	case e.closed:
	case f.reported:
		f.recycle()
	case !f.early:
		e.net.schedule(&e.done, f, 0, e.net.opt.MaxDelay)
		e.updateBusy()
	}
}

// report gives the completion. A flight still under way goes on with a copy of its source.
func (f *flight) report() transport.Completion {
	e := f.from
	c := transport.Completion{Kind: f.op.Kind, ID: f.op.ID, Err: f.err}
	switch c.Kind {
	case transport.Recv:
		c.Length = f.op.Length
	case transport.Notice:
		c.Imm = f.op.Imm
	}
	if f.ended {
		f.recycle()
		return c
	}
	src, err := f.local()
	if err != nil {
		c.Err, f.op.Length = err, 0
	}
	if last := len(e.copies) - 1; last >= 0 {
		f.copied, e.copies = e.copies[last], e.copies[:last]
	}
	f.copied, f.reported = append(f.copied, src...), true
	return c
}

func (f *flight) recycle() {
	e := f.from
	if f.early {
		e.early--
	}
	if f.copied != nil {
		e.copies = append(e.copies, f.copied[:0])
	}
	*f = flight{}
	e.net.free = append(e.net.free, f)
}
