package rma

import (
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// memoryKind is all that a route needs to know of a transfer's local end.
type memoryKind uint8

const (
	unregistered memoryKind = iota // host memory in no region, which only the CPU can reach
	unpinnedHost                   // the NIC reaches it, and the GPU does not
	pinnedHost                     // both do
	stagedDevice                   // device memory that the NIC does not reach
	directDevice                   // device memory with GPUDirect
	memoryKinds
)

func kindOf(m Memory) memoryKind {
	switch {
	case m.Bytes != nil && m.Address == 0:
		return unpinnedHost
	case m.Bytes != nil:
		return pinnedHost
	case m.NIC == nil:
		return stagedDevice
	}
	return directDevice
}

func (k memoryKind) onDevice() bool { return k >= stagedDevice }

// method is how a work request is carried out.
type method uint8

const (
	// Over the fabric.
	bySend method = iota
	byWrite
	byRendezvousPut // the target reads it
	byRead
	byRendezvousGet // the target writes it

	// By this PE, on a mapped peer's heaps.
	byHostApply   // records, by the CPU
	byDeviceApply // records, by the copy queue
	bySignalStore // a signal that sets, by the copy queue
	byStore
	byLoad
	byCopyToPeerHost // from device memory
	byCopyFromPeerHost
	byCopyToPeerDevice // from pinned or device memory
	byCopyFromPeerDevice
	byCopyBetweenDevices // a get
)

// route is the way that fragments take between one kind of local memory and one heap of a peer.
type route struct {
	queue    queueID
	method   method
	packs    bool   // a short transfer goes as records in a message instead
	bounce   *pool  // the buffers that stand in for the local memory, if it cannot be used where it lies
	staged   bool   // a put's bounce buffer is filled by a copy from the GPU, when its turn comes
	flush    bool   // the peer must flush a put before its kernels see it
	fragment uint64 // the longest
	maxRuns  int    // a fragment that has yet to start takes on later transfers, up to this many runs in all
	after    uint64 // the ring.After bits of the queues that a signal for a put must follow
}

// routeTable is a peer's routes.
type routeTable struct {
	put, get [heapCount][memoryKinds]route
	message  [wire.Channels]route
	serve    route // of the peer's rendezvous gets
}

// reach is all that a route needs to know of a peer.
type reach struct {
	mapped        bool
	direct, flush bool // the peer's NIC reaches its device heap; and its writes need a flush
}

// routesTo computes every route to a peer.
func (l *Layer) routesTo(peer reach) *routeTable {
	t := new(routeTable)
	for heap := range heapCount {
		for kind := range memoryKinds {
			t.put[heap][kind] = l.putRoute(peer, heap, kind)
			t.get[heap][kind] = l.getRoute(peer, heap, kind)
		}
	}
	for id := range channelQueues {
		t.message[id] = route{queue: id, method: l.messageMethod(peer, id)}
	}
	t.serve = route{queue: serveQueue, method: byWrite, fragment: l.bufferedFragment()}
	if l.cfg.Direct.Region == nil {
		t.serve.bounce, t.serve.staged = &l.buffers.fromDevice, true
	}
	return t
}

// deviceFragment is the longest fragment of a copy between device addresses. Each fragment costs a launch.
const deviceFragment = 1 << 30

// bufferedFragment is the longest fragment that passes through a buffer at either end.
func (l *Layer) bufferedFragment() uint64 { return min(uint64(l.cfg.Sizes.Bounce), l.limits.transfer) }

// rendezvousRuns is how many runs of a heap the message that starts a rendezvous can name.
func (l *Layer) rendezvousRuns() int {
	return 1 + min((l.limits.Message-shortMessageSize)/8, wire.MaxParts)
}

// messageMethod says who applies a channel's messages. In a job with a network, the owner's proxy is the
// one agent for a device heap's atomics, so that channel goes to it even if the peer is mapped.
func (l *Layer) messageMethod(peer reach, id queueID) method {
	switch {
	case peer.mapped && (id == hostQueue || id == deferredQueue):
		return byHostApply
	case l.AllMapped():
		return byDeviceApply
	}
	return bySend
}

func (l *Layer) putRoute(peer reach, to heapID, from memoryKind) route {
	if peer.mapped && to == deviceHeap && from == unpinnedHost { // no GPU can read it
		from = unregistered
	}
	r := route{method: byWrite, packs: !from.onDevice(), fragment: l.limits.transfer}
	switch {
	case to == hostHeap && from.onDevice():
		r.queue, r.after = stagedQueue, ring.AfterDeviceToHost
	case to == hostHeap:
		r.queue, r.after = writeQueue, ring.AfterHostToHost
	case !l.AllMapped() && (peer.mapped || peer.direct):
		r.queue, r.after = directQueue, ring.AfterToDevice
	default:
		r.queue, r.after = deviceQueue, ring.AfterToDevice
	}

	switch {
	case peer.mapped && to == deviceHeap:
		r.method = byCopyToPeerDevice
		if from.onDevice() {
			r.fragment = deviceFragment
		}
	case peer.mapped && from.onDevice():
		r.method = byCopyToPeerHost
	case peer.mapped:
		r.method = byStore
	default:
		r.staged = from == stagedDevice
		r.flush = r.queue == directQueue && peer.flush
		if r.queue == deviceQueue {
			r.method = byRendezvousPut
		}
	}

	switch {
	case r.staged:
		r.bounce = &l.buffers.fromDevice
	case from == unregistered:
		r.bounce = &l.buffers.copies[to]
	}
	if r.bounce != nil || r.method == byRendezvousPut {
		r.fragment = l.bufferedFragment()
	}

	switch {
	case r.staged && r.method != byWrite: // the runs share one buffer and one copy at each end
		r.maxRuns = l.rendezvousRuns()
	case r.queue == writeQueue && r.method == byWrite && r.bounce == nil && l.link.partWriter != nil:
		r.maxRuns = max(l.link.partWriter.MaxParts(), 1)
	case !peer.mapped && from != unregistered: // puts that continue each other at both ends become one
		r.maxRuns = 1
	}
	return r
}

func (l *Layer) getRoute(peer reach, from heapID, to memoryKind) route {
	r := route{queue: deviceReadQueue, packs: !to.onDevice(), fragment: l.limits.transfer}
	bounce := &l.buffers.deviceReads
	if from == hostHeap && !to.onDevice() {
		r.queue, bounce = readQueue, &l.buffers.reads
	}

	var bounces bool
	switch {
	case !peer.mapped && from == deviceHeap && !peer.direct:
		r.method, bounces = byRendezvousGet, true
	case !peer.mapped:
		r.method, bounces = byRead, to == unregistered || to == stagedDevice
	case from == hostHeap && to.onDevice():
		r.method = byCopyFromPeerHost
	case from == hostHeap:
		r.method = byLoad
	case to.onDevice():
		r.method, r.fragment = byCopyBetweenDevices, deviceFragment
	default:
		r.method, bounces = byCopyFromPeerDevice, to != pinnedHost
	}
	if bounces {
		r.bounce, r.fragment = bounce, l.bufferedFragment()
	}
	if r.method == byRendezvousGet && to.onDevice() {
		r.maxRuns = l.rendezvousRuns()
	}
	return r
}
