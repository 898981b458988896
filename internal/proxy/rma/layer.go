package rma

import (
	"fmt"
	"log/slog"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// Config is what a layer works with.
type Config struct {
	Rank, Size int
	Endpoint   transport.Endpoint // nil if every PE maps every other
	Mapped     []*ipc.Peer        // by rank, nil for a PE that is not mapped; nil if none is
	Heaps      Heaps
	Direct     gpudirect.Registration // of the device heap's reserve; zero if that heap is staged
	Memory     *device.Memory         // where the buffers come from
	Sizes      Sizes
	Clock      idle.Clock
	Shared     *shared.Proxy // the layer keeps its Proxied and Extents
	Events     Events
	Logger     *slog.Logger
}

// Events is what a layer tells its owner. The methods may call the layer.
type Events interface {
	// PeerGone says that a peer has closed or is lost, and that its work has been dropped. contacted says
	// that the fabric had been used between the two.
	PeerGone(p *Peer, contacted bool)
	// Unreachable says that the fabric has failed to reach a peer, which the owner is to lose. It may wait a
	// little if the peer might only have finished and exited.
	Unreachable(p *Peer, cause error, mayHaveExited bool)
	// Broken says that the fabric or the GPU has failed for good.
	Broken(err error)
	// SyncMessage passes on a peer's Sync record, once all before it in its channel is applied.
	SyncMessage(rank int, r wire.Record)
	// DeviceApplied passes on records that have just been applied to the device heap.
	DeviceApplied(records wire.Records)
}

// limits are the same on every PE.
type limits struct {
	channel.Limits
	transfer uint64 // the longest write or read
}

// Layer is one PE's share of remote memory access. Only Reachable is safe for concurrent use.
type Layer struct {
	Regions  Regions
	Segments Segments
	Quiets   Quiets
	Copies   Copies

	cfg       Config
	limits    limits
	link      link
	buffers   buffers
	requests  requestTable
	peers     []*Peer // by rank; nil until first used
	known     []*Peer
	ready     []*Peer                    // those with something to do
	spare     []*Peer                    // the last step's ready list, for reuse
	reachable []atomic.Pointer[ipc.Peer] // by rank: the mapped PEs that are not gone
	fences    uint64                     // how many this PE has issued
	started   uint64                     // work requests and control messages
	spilled   int                        // bytes; see spill.go
	body      [wire.MaxParts]uint64      // room for the body of one record
}

// New makes a layer, and registers its buffers and the host heap's reserve. Even after an error,
// the layer can be closed.
func New(cfg Config) (*Layer, error) {
	l := &Layer{cfg: cfg, peers: make([]*Peer, cfg.Size), reachable: make([]atomic.Pointer[ipc.Peer], cfg.Size)}
	for rank, mapped := range cfg.Mapped {
		l.reachable[rank].Store(mapped)
	}
	l.cfg.Heaps.extents = &cfg.Shared.Extents
	l.link.init(l)
	if err := l.buffers.init(&l.cfg); err != nil {
		return l, err
	}
	if !l.AllMapped() {
		if err := l.link.register(); err != nil {
			return l, err
		}
	}
	l.Regions.init(cfg.Heaps, l.link.regions[hostRegion], cfg.Direct)
	l.Segments.init(l)
	return l, nil
}

// The counted writes of all origins share a budget, but each origin may have a few.
const noticeBudget, leastWrites = 2048, 8

// MaxNotices is how many notices can await a PE on one rail, in a job of that size.
func MaxNotices(size int) int { return max(noticeBudget, leastWrites*size) }

// Connect takes every PE's EndpointInfo, by rank, and adds each to the endpoint by calling connect. The
// layer can be used once its Copies have been given their queues too.
func (l *Layer) Connect(infos []EndpointInfo, connect func(address []byte) (transport.Peer, error)) error {
	// The windows share a budget, which bounds what a target can be made to hold.
	const budget, leastWindow = 16 << 20, 8 << 10
	sizes := l.cfg.Sizes
	window := min(max(uint32(budget)>>bits.Len(uint(len(infos)-1)), leastWindow), sizes.Window)
	longest, transfer := min(uint64(l.buffers.receive.size), uint64(window/2)), sizes.Transfer
	for rank := 0; rank < len(infos) && !l.AllMapped(); rank++ {
		info := &infos[rank]
		longest, transfer = min(longest, info.MaxSend), min(transfer, info.MaxTransfer)
		peer, err := connect(info.Address)
		if err != nil {
			return &errs.PeerError{Rank: rank, Err: err}
		}
		l.link.remotes[rank] = info.remote(peer)
	}
	message := min(longest, uint64(sizes.Message))
	if least := min(message, transfer); least < shortMessageSize {
		return fmt.Errorf("%w: the fabric carries only %d bytes at a time; %d are needed", errs.ErrNotSupported, least, shortMessageSize)
	}
	l.limits = limits{channel.Limits{
		Window: window, Message: int(message &^ 7), SyncMessage: int(longest &^ 7), Unacked: l.buffers.unacked,
		Writes: min(max(uint32(noticeBudget)>>bits.Len(uint(len(infos)-1)), leastWrites), sizes.Writes),
	}, transfer &^ 7}
	if !l.AllMapped() {
		l.link.start()
	}
	return nil
}

// Connected reports whether Connect has succeeded.
func (l *Layer) Connected() bool { return l.limits.Message != 0 }

// AllMapped reports whether every PE maps every other, so that there is no network.
func (l *Layer) AllMapped() bool { return l.cfg.Endpoint == nil }

// Heaps describes this PE's heaps. Every PE's have the same sizes.
func (l *Layer) Heaps() *Heaps { return &l.cfg.Heaps }

// Size is the number of PEs.
func (l *Layer) Size() int { return len(l.peers) }

// MaxSync is the longest sync message, which is the same on every PE and a multiple of 8.
func (l *Layer) MaxSync() int {
	return min(wire.MaxSync, ipc.MaxSync, l.limits.Message-headroom-wire.RecordSize-8)
}

// HasLongSyncs reports whether a sync round's messages may be longer than others. It is the same on every PE.
func (l *Layer) HasLongSyncs() bool { return l.limits.SyncMessage > l.limits.Message }

// Reachable returns a PE that is mapped and not gone, or nil.
func (l *Layer) Reachable(rank int) *ipc.Peer { return l.reachable[rank].Load() }

// Peer returns the state of a PE, which may be this one, and makes it at first use.
func (l *Layer) Peer(rank int) *Peer {
	if p := l.peers[rank]; p != nil {
		return p
	}
	return l.newPeer(rank)
}

// Find is Peer for any number, and returns nil in place of making a peer.
func (l *Layer) Find(rank int) *Peer {
	if uint(rank) >= uint(len(l.peers)) {
		return nil
	}
	return l.peers[rank]
}

// Known lists the peers that have been used.
func (l *Layer) Known() []*Peer { return l.known }

// Fence orders, for each peer, the puts, signals and atomics admitted so far ahead of later ones.
func (l *Layer) Fence() { l.fences++ }

// Flush serves the peers that have something to do, and reports whether it started anything. A peer that
// must wait for an event leaves the list; one that was short of a resource stays.
func (l *Layer) Flush() (worked bool) {
	if len(l.ready) == 0 {
		return false
	}
	before, ready := l.started, l.ready
	l.ready = l.spare[:0]
	for _, p := range ready {
		p.ready = false
		p.serve()
	}
	l.spare = ready
	return l.started != before
}

// Poll handles the fabric's completions, and reports whether there were any.
func (l *Layer) Poll() (worked bool) { return !l.AllMapped() && l.link.poll() }

// Retrying reports whether there is work that no event of the fabric will announce.
func (l *Layer) Retrying() bool {
	return len(l.ready)+len(l.link.receives) > 0 || l.Copies.pending() || l.Quiets.wanted
}

// Retired counts the work requests and pending reads that have ended. It grows as work advances.
func (l *Layer) Retired() uint64 { return l.requests.retired }

// Operations grows with each work request that is issued, and each message that is to be applied.
func (l *Layer) Operations() uint64 {
	return l.requests.retired + uint64(l.requests.live) + l.Copies.ToHost.given + l.Copies.ToDevice.given
}

// Idle reports whether no work request or pending read is left, a response included.
func (l *Layer) Idle() bool { return l.requests.live+l.requests.reads == 0 }

// Laggard returns a peer that has operations outstanding, or nil.
func (l *Layer) Laggard() *Peer {
	for _, p := range l.known {
		if o := p.Outstanding(); o.Requests+o.Reads > 0 {
			return p
		}
	}
	return nil
}

// RequestAllAcks asks every peer to acknowledge all that is queued for it, and from now on responses too.
func (l *Layer) RequestAllAcks() {
	for _, p := range l.known {
		p.RequestAcks()
		p.queues[responseQueue].requestAck()
	}
}

// AckResponses has every later response ask for an acknowledgement, as a PE that is closing needs.
func (l *Layer) AckResponses() { l.link.closing = true }

// UserOf returns a peer with which the fabric or the GPU is still using a region, or nil.
func (l *Layer) UserOf(id RegionID) *Peer {
	i := slices.IndexFunc(l.requests.all, func(r *request) bool { return r.busy && r.local.Region == id })
	if i < 0 {
		return nil
	}
	return l.requests.all[i].queue.peer
}

// Close closes the endpoint, which ends every transfer, and unpins the regions.
func (l *Layer) Close() (err error) {
	if !l.AllMapped() {
		err = l.cfg.Endpoint.Close()
	}
	for i := range l.Regions.all {
		l.Regions.all[i].unpin()
	}
	return err
}
