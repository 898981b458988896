package collective

import (
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
)

// pending is the network reads that have been started, and that complete has yet to wait for.
type pending struct {
	fetches    [2]teamsync.Fetches // two batches of them
	batch      int                 // the one that new reads go into
	batchBytes int
}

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

// move copies between two references of one length, unless the call has failed.
func (r *Runner) move(dst, src memref.Ref) { r.copy(dst.Bytes(), src.Bytes()) }

// copy fills dst from the start of src, unless the call has failed or they are the same memory.
func (r *Runner) copy(dst, src []byte) {
	if r.err == nil && len(dst) > 0 && &dst[0] != &src[0] {
		copy(dst, src)
	}
}

// get starts to fill dst from an address of a member.
func (r *Runner) get(dst memref.Ref, member int, address uint64) {
	if r.err != nil || dst.Len() == 0 {
		return
	}
	switch peer := r.mapped(member); {
	case address&inSource != 0:
		r.readSource(dst.Bytes(), member, address-inSource)
	case peer != nil:
		r.move(dst, r.Heaps.OfPeer(peer, address, dst.Len()))
	default:
		r.read(dst, member, address)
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

// complete waits for the reads that get has started.
func (r *Runner) complete() {
	if len(r.domains) == 1 {
		return
	}
	p := &r.pending
	r.awaitBatch(1 - p.batch)
	r.awaitBatch(p.batch)
	p.batchBytes = 0
}

// abandon drops what is pending after an error.
func (r *Runner) abandon() {
	r.pending.batchBytes = 0
	for i := range r.pending.fetches {
		r.SyncState.Abandon(&r.pending.fetches[i])
	}
}
