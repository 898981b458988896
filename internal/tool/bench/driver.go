package bench

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/pkg/rdma"
)

// port is the data path of an rdma.Endpoint.
type port interface {
	Post(ops []rdma.Op) (int, error)
	Poll(out []rdma.Completion) (int, error)
}

// driver makes a rawfabric.Loop's exchanges through pkg/rdma, call for call as loop.c does in C.
type driver struct {
	rawfabric.Loop
	port    port
	blank   rdma.Op // what every operation shares: the two memory regions
	ctx     context.Context
	stopped atomic.Bool

	arrived, inFlight, emptyPolls int
	ops                           []rdma.Op
	done                          [64]rdma.Completion
}

func drive(ctx context.Context, l rawfabric.Loop, p port, local *rdma.Region, remote rdma.Key) (time.Duration, error) {
	d := &driver{Loop: l, port: p, ctx: ctx, blank: rdma.Op{Local: local, Remote: remote}}
	d.ops = make([]rdma.Op, l.Receives())
	for i := range d.ops {
		d.ops[i] = d.blank
	}
	defer context.AfterFunc(ctx, func() { d.stopped.Store(true) })()
	switch {
	case l.Bounce:
		return d.bounce()
	case l.Leads:
		return d.stream()
	}
	return 0, d.sink()
}

// place gives payload i's offset and length. Payloads count from 1, and any other number stands
// for an empty one, which marks a start or an end.
func (d *driver) place(i int) (offset, length uint64) {
	if i < 1 || i > d.Count {
		return 0, 0
	}
	return uint64((i - 1) * d.Size), uint64(d.Size)
}

// outgoing makes op send payload i, or write it with immediate data.
func (d *driver) outgoing(op *rdma.Op, i int) {
	op.Kind, op.Flags = rdma.WriteImm, 0
	if d.Sends {
		op.Kind = rdma.Send
	}
	op.Offset, op.Length = d.place(i)
	op.RemoteOffset = uint64(d.RecvOffset) + op.Offset
}

func (d *driver) incoming(op *rdma.Op, i int) {
	op.Kind, op.Flags = rdma.Recv, 0
	op.Offset, op.Length = d.place(i)
	op.Offset += uint64(d.RecvOffset)
}

func (d *driver) poll() error {
	n, err := d.port.Poll(d.done[:])
	for i := range n {
		switch c := &d.done[i]; {
		case c.Err != nil:
			return c.Err
		case c.Kind == rdma.Recv || c.Kind == rdma.Notice:
			d.arrived++
		default:
			d.inFlight--
		}
	}
	d.emptyPolls++
	if n > 0 {
		d.emptyPolls = 0
	} else if d.emptyPolls == d.YieldAfter {
		d.emptyPolls = 0
		if d.YieldAfter == 1 { // the peer's goroutine may have no thread
			runtime.Gosched()
		}
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // never fails
	}
	if d.stopped.Load() {
		return context.Cause(d.ctx)
	}
	return err
}

// post starts the first count of d.ops, of which that many are outgoing.
func (d *driver) post(count, outgoing int) error {
	d.inFlight += outgoing
	for ops := d.ops[:count]; len(ops) > 0; {
		n, err := d.port.Post(ops)
		ops = ops[n:]
		if err == nil && len(ops) > 0 {
			err = d.poll()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mark sends an empty payload, and expectMark prepares for the peer's.
func (d *driver) mark() error {
	d.outgoing(&d.ops[0], 0)
	return d.post(1, 1)
}

func (d *driver) expectMark() error {
	if !d.Sends {
		return nil
	}
	d.incoming(&d.ops[0], 0)
	return d.post(1, 0)
}

func (d *driver) await(arrivals int) (err error) {
	for err == nil && d.arrived < arrivals {
		err = d.poll()
	}
	return err
}

func (d *driver) drain() (err error) {
	for err == nil && d.inFlight > 0 {
		err = d.poll()
	}
	return err
}

// inSequence calls each step until one fails.
func inSequence(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) awaiting(arrivals int) func() error {
	return func() error { return d.await(arrivals) }
}

func (d *driver) bounce() (elapsed time.Duration, err error) {
	ahead := 0 // how far a receive's payload is ahead of the one that is sent with it
	if !d.Leads {
		ahead = 1
		if err := d.expectMark(); err != nil {
			return 0, err
		}
	}
	var start time.Time
	for i := range d.Count + 2 {
		count := 1
		d.outgoing(&d.ops[0], i)
		if d.Sends && i+ahead <= d.Count+1 {
			d.incoming(&d.ops[1], i+ahead)
			count++
		}
		if err := d.await(i + ahead); err != nil {
			return 0, err
		}
		switch i {
		case 1:
			start = time.Now()
		case d.Count + 1:
			elapsed = time.Since(start)
		}
		if err := d.post(count, 1); err != nil {
			return 0, err
		}
	}
	return elapsed, inSequence(d.awaiting(d.Count+2), d.drain)
}

func (d *driver) stream() (time.Duration, error) {
	if err := inSequence(d.expectMark, d.mark, d.awaiting(1), d.expectMark, d.drain); err != nil {
		return 0, err
	}
	start := time.Now()
	for sent := 0; sent < d.Count; {
		count := min(d.Window-d.inFlight, d.Count-sent)
		for i := range count {
			d.outgoing(&d.ops[i], sent+i+1)
			if !d.Sends {
				d.ops[i].Kind, d.ops[i].Flags = rdma.Write, rdma.Delivered
			}
		}
		sent += count
		if err := d.post(count, count); err != nil {
			return 0, err
		}
		if err := d.poll(); err != nil {
			return 0, err
		}
	}
	if d.Sends { // only the receiver knows when a message has arrived
		err := inSequence(d.drain, d.awaiting(2))
		return time.Since(start), err
	}
	if err := d.drain(); err != nil {
		return 0, err
	}
	return time.Since(start), inSequence(d.mark, d.drain)
}

func (d *driver) sink() error {
	if !d.Sends {
		return inSequence(d.awaiting(1), d.mark, d.awaiting(2), d.drain)
	}
	posted := 0
	refill := func() error {
		count := min(d.Receives()-(posted+1-d.arrived), d.Count-posted)
		for i := range count {
			d.incoming(&d.ops[i], posted+i+1)
		}
		posted += count
		return d.post(count, 0)
	}
	err := inSequence(d.expectMark, d.awaiting(1), refill, d.mark)
	for err == nil && d.arrived <= d.Count {
		if err = d.poll(); err == nil {
			err = refill()
		}
	}
	if err != nil {
		return err
	}
	return inSequence(d.mark, d.drain)
}
