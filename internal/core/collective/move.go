package collective

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// Buffer is bytes of host or device memory.
type Buffer struct {
	Host      []byte // unless it is on the device
	Device    uint64 // its address there; zero for host memory
	Len       int
	Symmetric bool   // it lies in a heap
	Heap      uint64 // its offset there, with ring.DeviceBit for the device heap
}

func hostBuffer(b []byte) Buffer { return Buffer{Host: b, Len: len(b)} }

// part returns up to n bytes from at on.
func (b Buffer) part(at, n int) Buffer {
	at = min(at, b.Len)
	b.Len, b.Heap = min(n, b.Len-at), b.Heap+uint64(at)
	if b.Device != 0 {
		b.Device += uint64(at)
	} else {
		b.Host = b.Host[at:][:b.Len]
	}
	return b
}

// Address is where the buffer starts. Host and device memory share one address space.
func (b *Buffer) Address() uint64 {
	if b.Device != 0 {
		return b.Device
	}
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b.Host))))
}

// mover holds the copies that are under way.
type mover struct {
	fetches [2]proxy.Fetches
	batch   int         // the one that reads go into
	asked   int         // its bytes
	copies  [][2]Buffer // for the GPU to make after the fetches: to, and from
	landed  int         // bytes of the first landing that those take from
}

// near returns a member's heaps, or nil if they are not mapped.
func (t *Team) near(member int) *ipc.Peer {
	switch {
	case member == t.Me:
		return t.Self
	case t.Mapped == nil:
		return nil
	}
	return t.Mapped[t.Ranks[member]]
}

func inHeap(p *ipc.Peer, address uint64, n int) Buffer {
	b := Buffer{Len: n, Symmetric: true, Heap: address}
	if address&ring.DeviceBit != 0 {
		b.Device = p.Device + address&^ring.DeviceBit
	} else {
		b.Host = p.Host.Bytes[address:][:n]
	}
	return b
}

// move copies between buffers of one length that this member can reach. It is complete after settle.
func (t *Team) move(dst, src Buffer) {
	// A copy to the caller's memory is never cancelled, so that none outlives the call.
	switch {
	case t.err != nil || dst.Len == 0 || dst.Address() == src.Address():
	case dst.Device == 0 && src.Device == 0:
		copy(dst.Host, src.Host)
	case dst.Device == 0 && !dst.Symmetric:
		t.copied(t.Memory.CopyOut(context.Background(), dst.Host, src.Device))
	case src.Device == 0 && !src.Symmetric:
		t.copied(t.Memory.CopyIn(context.Background(), dst.Device, src.Host))
	default:
		t.copies = append(t.copies, [2]Buffer{dst, src})
	}
}

func (t *Team) copied(err error) {
	if err != nil {
		t.err = fmt.Errorf("%s: %w", t.meeting.Name, err)
	}
}

// pull fills dst from an address in a member's heaps. It is complete after settle.
func (t *Team) pull(dst Buffer, member int, address uint64) {
	if t.err != nil || dst.Len == 0 {
		return
	}
	if near := t.near(member); near != nil {
		t.move(dst, inHeap(near, address, dst.Len))
		return
	}
	if dst.Device == 0 || dst.Symmetric {
		t.read(dst, member, address)
		return
	}
	// The engine's copy to the caller's GPU buffer could outlive an interrupted call.
	for at := 0; at < dst.Len && t.err == nil; {
		if t.landed == t.quarter() {
			t.settle()
		}
		stop := t.landing(0).part(t.landed, dst.Len-at)
		t.read(stop, member, address+uint64(at))
		t.move(dst.part(at, stop.Len), stop)
		at, t.landed = at+stop.Len, t.landed+stop.Len
	}
}

// read fetches by two batches in turn, of up to a stride each.
func (t *Team) read(dst Buffer, member int, address uint64) {
	stride := t.Engine.Stride()
	for at := 0; at < dst.Len && t.err == nil; {
		if t.asked == stride {
			t.batch, t.asked = 1-t.batch, 0
			t.collect(t.batch)
		}
		part := dst.part(at, stride-t.asked)
		t.fetch(t.batch, part, member, address+uint64(at))
		at, t.asked = at+part.Len, t.asked+part.Len
	}
}

func (t *Team) fetch(batch int, dst Buffer, member int, address uint64) {
	c := proxy.Transfer{Rank: t.Ranks[member], Remote: address, Length: uint64(dst.Len), Data: dst.Host}
	if dst.Symmetric {
		c.Local = proxy.InHeap(dst.Heap)
	}
	if t.err == nil {
		t.err = t.Circle.Fetch(t.ctx, t.meeting.Name, &t.fetches[batch], &c)
	}
}

func (t *Team) collect(batch int) {
	if t.err == nil {
		t.err = t.Circle.Collect(t.ctx, t.meeting.Name, &t.fetches[batch])
	}
}

// settle completes the moves and pulls.
func (t *Team) settle() {
	t.collect(1 - t.batch)
	if t.collect(t.batch); len(t.copies) > 0 && t.err == nil {
		t.copied(t.Memory.Batch(context.Background(), func(q *device.Queue) {
			for _, c := range t.copies {
				switch dst, src := c[0], c[1]; {
				case src.Device == 0:
					q.CopyIn(dst.Device, src.Host)
				case dst.Device == 0:
					q.CopyOut(dst.Host, src.Device)
				default:
					q.Copy(dst.Device, src.Device, uint64(dst.Len))
				}
			}
		}))
	}
	t.copies, t.landed, t.asked = t.copies[:0], 0, 0
}

func (t *Team) abandon() {
	t.copies, t.landed, t.asked = t.copies[:0], 0, 0
	for i := range t.fetches {
		t.Engine.Abandon(&t.fetches[i])
	}
}
