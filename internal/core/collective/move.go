package collective

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
)

// pending is the reads and copies that have been started, and that complete has yet to wait for.
type pending struct {
	fetches    [2]teamsync.Fetches // two batches of network reads
	batch      int                 // the one that new reads go into
	batchBytes int
	copies     []gpuCopy // for the GPU to make after the reads
	bounced    int       // bytes of the first bounce buffer that those copies take from
}

type gpuCopy struct{ dst, src memref.Ref }

func (p *pending) reset() { p.copies, p.bounced, p.batchBytes = p.copies[:0], 0, 0 }

// mapped returns a member's heaps, or nil if they are not mapped.
func (r *Runner) mapped(member int) *ipc.Peer {
	switch {
	case member == r.Me:
		return &r.Heaps.Self.Peer
	case r.Heaps.Mapped == nil:
		return nil
	}
	return r.Heaps.Mapped[r.Ranks[member]]
}

// move starts a copy between two references of one length that this member can address.
func (r *Runner) move(dst, src memref.Ref) {
	// A copy to the caller's memory is never cancelled, so that none outlives the call.
	switch {
	case r.err != nil || dst.Len() == 0 || dst.Address() == src.Address():
	case !dst.OnDevice() && !src.OnDevice():
		copy(dst.Bytes(), src.Bytes())
	case !dst.OnDevice() && !dst.Symmetric():
		r.noteCopyError(r.Heaps.Memory.CopyOut(context.Background(), dst.Bytes(), src.Address()))
	case !src.OnDevice() && !src.Symmetric():
		r.noteCopyError(r.Heaps.Memory.CopyIn(context.Background(), dst.Address(), src.Bytes()))
	default:
		r.pending.copies = append(r.pending.copies, gpuCopy{dst, src})
	}
}

func (r *Runner) noteCopyError(err error) {
	if err != nil {
		r.err = fmt.Errorf("%s: %w", r.round.Name, err)
	}
}

// get starts to fill dst from a heap address of a member.
func (r *Runner) get(dst memref.Ref, member int, address uint64) {
	if r.err != nil || dst.Len() == 0 {
		return
	}
	if peer := r.mapped(member); peer != nil {
		r.move(dst, r.Heaps.OfPeer(peer, address, dst.Len()))
		return
	}
	if !dst.OnDevice() || dst.Symmetric() {
		r.read(dst, member, address)
		return
	}
	// The proxy's copy to the caller's GPU buffer could outlive an interrupted call, so the data is bounced.
	for at := 0; at < dst.Len() && r.err == nil; {
		if r.pending.bounced == r.quarter() {
			r.complete()
		}
		bounce := r.bounce(0).Part(r.pending.bounced, dst.Len()-at)
		r.read(bounce, member, address+uint64(at))
		r.move(dst.Part(at, bounce.Len()), bounce)
		at += bounce.Len()
		r.pending.bounced += bounce.Len()
	}
}

// read is get over the network. It fills the two batches in turn, with up to Engine.Stride bytes each.
func (r *Runner) read(dst memref.Ref, member int, address uint64) {
	p, stride := &r.pending, r.Engine.Stride()
	for at := 0; at < dst.Len() && r.err == nil; {
		if p.batchBytes == stride {
			p.batch, p.batchBytes = 1-p.batch, 0
			r.awaitBatch(p.batch)
		}
		part := dst.Part(at, stride-p.batchBytes)
		r.addToBatch(p.batch, part, member, address+uint64(at))
		at += part.Len()
		p.batchBytes += part.Len()
	}
}

func (r *Runner) addToBatch(batch int, dst memref.Ref, member int, address uint64) {
	c := proxy.Transfer{Rank: r.Ranks[member], Remote: address, Length: uint64(dst.Len())}
	c.Data, c.Local = dst.LocalEnd()
	if r.err == nil {
		r.err = r.SyncState.Fetch(r.ctx, r.round.Name, &r.pending.fetches[batch], &c)
	}
}

func (r *Runner) awaitBatch(batch int) {
	if r.err == nil {
		r.err = r.SyncState.Collect(r.ctx, r.round.Name, &r.pending.fetches[batch])
	}
}

// complete waits for what move and get have started.
func (r *Runner) complete() {
	p := &r.pending
	r.awaitBatch(1 - p.batch)
	r.awaitBatch(p.batch)
	if len(p.copies) > 0 && r.err == nil {
		r.noteCopyError(r.Heaps.Memory.Batch(context.Background(), func(q *device.Queue) {
			for i := range p.copies {
				switch dst, src := &p.copies[i].dst, &p.copies[i].src; {
				case !src.OnDevice():
					q.CopyIn(dst.Address(), src.Bytes())
				case !dst.OnDevice():
					q.CopyOut(dst.Bytes(), src.Address())
				default:
					q.Copy(dst.Address(), src.Address(), uint64(dst.Len()))
				}
			}
		}))
	}
	p.reset()
}

// abandon drops what is pending after an error.
func (r *Runner) abandon() {
	r.pending.reset()
	for i := range r.pending.fetches {
		r.SyncState.Abandon(&r.pending.fetches[i])
	}
}
