package rma

import (
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// startMapped carries out a request on a mapped peer's heaps, or has a copy queue do so.
func (r *request) startMapped() {
	l, peer := r.layer(), r.queue.peer.Mapped
	l.started++
	hostBytes := func() []byte { return peer.Host.Bytes[r.remote:][:r.length] }
	deviceAddress := peer.Device + OffsetOf(r.remote)
	switch in, out := &l.Copies.ToDevice, &l.Copies.FromDevice; r.route.method {
	case byHostApply, byDeviceApply:
		r.applyMessage()
	case bySignalStore:
		r.copyBy(in, apply.Job{Records: r.record[:], Heap: peer.Device}, thenFinish)
	case byStore:
		words.Store(hostBytes(), r.sourceBytes())
		r.applied(nil)
		r.done = true
	case byLoad:
		words.Load(r.data, hostBytes())
		r.done = true
	case byCopyToPeerHost:
		r.copyBy(out, apply.Job{Data: hostBytes(), Address: r.localAddress()}, thenFinish)
	case byCopyFromPeerHost:
		r.copyBy(in, apply.Job{Data: hostBytes(), Address: r.localAddress()}, thenFinish)
	case byCopyToPeerDevice:
		r.copyBy(in, r.jobForPeerDevice(), thenFinish)
	case byCopyBetweenDevices:
		r.copyBy(in, apply.Job{From: deviceAddress, Length: r.length, Address: r.localAddress(), Gets: true}, thenFinish)
	case byCopyFromPeerDevice:
		if r.pool != nil {
			r.copyBy(out, apply.Job{Data: r.buffered(), Address: deviceAddress}, thenLand)
		} else {
			r.copyBy(out, apply.Job{Data: r.data, Address: deviceAddress}, thenFinish)
		}
	}
}

func (r *request) copyBy(queue *CopyQueue, job apply.Job, then action) {
	r.busy = true
	queue.submit(copyJob{Job: job, request: r, then: then})
}

// applyMessage does with a message what its target would: it checks the records, and applies them.
func (r *request) applyMessage() {
	q, l := r.queue, r.layer()
	if r == q.tail {
		q.seal()
	}
	c, records := wire.Channel(q.id), wire.Records(l.buffers.bytes(r.buffer+headroom, int(r.length)))
	summary, err := records.Check(c, l.cfg.Heaps.bounds(heapOfChannel(c)))
	if err != nil {
		l.cfg.Events.Broken(err)
		return
	}
	response := l.Copies.responseRoom(summary.ResponseSize)
	if r.route.method == byDeviceApply {
		r.copyBy(&l.Copies.ToDevice, apply.Job{Records: records, Heap: q.peer.Mapped.Device, Response: response}, thenFinish)
		return
	}
	apply.Records(q.peer.Mapped.Host.Bytes, records, response)
	r.applied(response)
	r.done = true
}

// jobForPeerDevice is the copy of a put's fragment into a mapped peer's device heap.
func (r *request) jobForPeerDevice() apply.Job {
	heap := r.queue.peer.Mapped.Device
	job := apply.Job{Heap: heap, Address: heap + OffsetOf(r.remote), Data: r.sourceBytes()}
	if r.fenced {
		job.Records = fenceRecord
	}
	if job.Data == nil {
		job.From, job.Length = r.localAddress(), r.length
	}
	return job
}

var fenceRecord = oneRecord(wire.Fence)

func oneRecord(kind wire.Kind, body ...uint64) wire.Records {
	var packer wire.Packer
	record := make([]byte, wire.RecordSize+8*len(body))
	packer.Reset(record)
	packer.Record(kind, 0, body...)
	return record
}

// sourceBytes is a prepared fragment's source, or nil if that is device memory.
func (r *request) sourceBytes() []byte {
	if r.pool != nil {
		return r.buffered()
	}
	if bytes := r.layer().Regions.all[r.local.Region].Bytes; bytes != nil {
		return bytes[r.local.Offset:][:r.length]
	}
	return nil
}

// applied follows a request that this PE has carried out itself. A message has fetched that response,
// which came from responseRoom.
func (r *request) applied(response []byte) {
	p, l := r.queue.peer, r.layer()
	if !r.dropped && !r.isGet() {
		if err := p.reads[heapOfChannel(wire.Channel(r.queue.id))].fill(l, response); err != nil {
			l.cfg.Events.Broken(err)
		}
		apply.Fence()
		p.Mapped.Wake()
	}
	l.Copies.recycleResponse(response)
}
