package proxy

import (
	"context"
	"encoding/binary"

	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// whole reports whether every PE maps every other, so that there is no network.
func (e *Engine) whole() bool { return e.cfg.Endpoint == nil }

// inert reports whether every operation is complete when its call returns. No proxy runs then.
func (e *Engine) inert() bool { return e.whole() && e.heapSize[1] == 0 }

// local reports whether this PE applies a lane's items itself. In a job with a network, the owner's
// proxy is the one agent for a device heap's atomics, so that channel still goes to it.
func (e *Engine) local(p *peer, id laneID) bool {
	return p.near != nil && (e.whole() || id != deviceLane && id != answerLane)
}

// detour reports whether a load or store could overtake the item.
func (it *item) detour() bool { return it.peer.near != nil && it.lane < readLane }

// Nearby returns a PE whose host heap a caller may load from and store to, or nil if the call must
// go through the engine. ordered is for a signal or an atomic, which must not overtake another.
func (e *Engine) Nearby(rank int, ordered bool) *ipc.Peer {
	near := e.reachable[rank].Load()
	if near == nil || e.troubled.Load() || near.Closed() || ordered && e.detours.Load() != 0 {
		return nil
	}
	return near
}

// Settled reports whether a quiet would have nothing to do or to report.
func (e *Engine) Settled() bool { return e.inert() && !e.troubled.Load() }

// perform applies an item to a mapped PE, or has a worker do so.
func (e *Engine) perform(p *peer, l *lane, it *item) {
	e.posts++
	var job staging.Job
	switch {
	case !it.piece:
		if it == l.tail {
			l.seal()
		}
		records := e.buffers.bytes(it.buffer+wire.HeaderSize, int(it.length))
		if it.lane != deviceLane {
			if err := e.apply(p, p.near.Host.Bytes, records, &e.fetched); err != nil {
				e.stop(err)
			}
			e.performed(it, e.fetched.take(wire.MaxAnswers))
			it.written = true
			return
		}
		job = staging.Job{Records: records, Heap: p.near.Device, Answer: e.copies.answerRoom(it.owed)}
	case onDevice(it.remote):
		job = staging.Job{Heap: p.near.Device, Address: p.near.Device + offsetOf(it.remote)}
		if len(it.targets) > 0 {
			job.Address, job.Parts = p.near.Device, it.targets
		}
		if it.ordered {
			job.Records = fenceRecord
		}
		if job.Data = e.sourceBytes(it); job.Data == nil {
			job.From, job.Length = e.address(it.local), it.length
		}
	case it.lane == stagedLane:
		it.busy = true
		job = staging.Job{Data: p.near.Host.Bytes[it.remote:][:it.length], Address: e.address(it.local)}
		e.copies.out.give(errand{job: job, item: it, then: thenRetire})
		return
	default:
		words.Store(p.near.Host.Bytes[it.remote:], e.sourceBytes(it))
		e.performed(it, nil)
		it.written = true
		return
	}
	it.busy = true
	e.copies.in.give(errand{job: job, item: it, then: thenRetire})
}

var fenceRecord = oneRecord(wire.Fence)

func oneRecord(kind wire.Kind, body ...uint64) []byte {
	var packer wire.Packer
	record := make([]byte, wire.RecordSize+binary.Size(body))
	packer.Reset(record)
	packer.Record(kind, 0, body...)
	return record
}

// sourceBytes is a prepared piece's source, or nil if that is device memory.
func (e *Engine) sourceBytes(it *item) []byte {
	if it.pool != nil {
		return e.buffered(it)
	}
	if bytes := e.areas[it.local.Area].bytes; bytes != nil {
		return bytes[it.local.Offset:][:it.length]
	}
	return nil
}

// performed follows an item that was applied here, and has fetched those bytes.
func (e *Engine) performed(it *item, fetched []byte) {
	p := it.peer
	if it.dropped || it.gets() {
		return
	}
	if !it.piece {
		p.lanes[it.lane].messages--
		if err := e.repay(&p.debts[heapIndex(it.lane == deviceLane)], fetched); err != nil {
			e.stop(err)
		}
	}
	e.barrier.Add(1)
	p.near.Wake()
}

// load starts a piece of a get from a mapped PE.
func (e *Engine) load(p *peer, it *item) {
	if !onDevice(it.remote) && it.data != nil {
		words.Load(it.data, p.near.Host.Bytes[it.remote:])
		it.written = true
		return
	}
	it.busy = true
	switch from := p.near.Device + offsetOf(it.remote); {
	case !onDevice(it.remote):
		job := staging.Job{Data: p.near.Host.Bytes[it.remote:][:it.length], Address: e.address(it.local)}
		e.copies.in.give(errand{job: job, item: it, then: thenRetire})
	case it.pool != nil:
		e.copies.out.give(errand{job: staging.Job{Data: e.buffered(it), Address: from}, item: it, then: thenLand})
	case it.data != nil:
		e.copies.out.give(errand{job: staging.Job{Data: it.data, Address: from}, item: it, then: thenRetire})
	default:
		e.copies.in.give(errand{job: staging.Job{From: from, Length: it.length, Address: e.address(it.local)}, item: it, then: thenRetire})
	}
}

// notice is how kernels hear that the host has work under way for mapped PEs; see abi.h. One notice
// stands until a kernel's quiet comes, so a host that works alone never pays for another.
type notice struct {
	count  uint64
	stands bool
	job    uint64 // it is visible once the inbound worker has done this many
}

func (e *Engine) makeRing(ctx context.Context) (err error) {
	m, k := e.cfg.Memory, &e.kernels
	if k.ring, err = ring.New(ctx, m, e.cfg.Ring); err != nil || e.cfg.Mapped == nil {
		return err
	}
	peers := make([]ring.Peer, len(e.cfg.Mapped))
	for rank, near := range e.cfg.Mapped {
		if near != nil {
			peers[rank] = ring.Peer{Host: near.Host.Address, Device: near.Device, SameGPU: near.SameGPU}
		}
	}
	if err := k.ring.SetPeers(ctx, m, peers, e.whole()); err != nil {
		return err
	}
	k.notice = notice{count: 1, stands: true}
	return m.CopyIn(ctx, k.ring.HostDetours(), binary.NativeEndian.AppendUint64(nil, 1))
}

// announce returns once a notice stands and is visible.
func (e *Engine) announce(p *peer) error {
	n := &e.kernels.notice
	if e.kernels.ring == nil {
		return nil
	}
	if !n.stands {
		e.copies.in.give(errand{job: staging.Job{Records: oneRecord(wire.Set, n.count+1), Heap: e.kernels.ring.HostDetours()}})
		*n = notice{count: n.count + 1, stands: true, job: e.copies.in.given}
	}
	const name = "tell kernels of work for a mapped PE"
	job := n.job
	if err := e.await(context.Background(), name, nil, func() (bool, error) { return e.copies.in.done >= job, nil }); err != nil {
		return e.waitError(err, name, p)
	}
	return nil
}

// finishDetours waits for what is on its way to mapped PEs.
func (e *Engine) finishDetours() error {
	for i := 0; i < len(e.known) && e.detours.Load() != 0; i++ {
		p := e.known[i]
		if p.near == nil {
			continue
		}
		issued := p.issued()
		e.wantAll(p)
		err := e.await(context.Background(), "fence", p, func() (bool, error) { return p.covers(&counts{}, &issued), nil })
		if err != nil {
			return e.waitError(err, "fence", p)
		}
	}
	return nil
}
