package proxy

import (
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/staging"
	"github.com/warprail/warprail/internal/wire"
)

const (
	offloadFrom = 16 << 10 // bytes of records
	maxOffloads = 16       // receive buffers that the worker may hold
)

// offload hands long messages of single words to a worker, where a core is to spare. Storing them
// costs a cache miss each, which takes as long as receiving them.
type offload struct {
	worker  *staging.Worker // nil if there is none
	pending fifo[offloaded]
	done    uint64
}

type offloaded struct {
	peer   *peer
	end    uint32
	buffer uint32
}

// tryOffload takes the next message of a peer's host stream, with the receive buffer that holds it.
func (e *Engine) tryOffload(p *peer, records []byte, buffer uint32) bool {
	o := &e.offload
	if o.worker == nil || len(records) < offloadFrom || 16*len(wire.Words(records, e.heapSize[0])) != len(records) {
		return false
	}
	e.awaitOffloads(min(maxOffloads, e.limits.receives/2))
	o.worker.Submit(staging.Job{Records: records})
	s := &p.streams[wire.Host]
	s.received += uint32(len(records))
	o.pending.push(offloaded{p, s.received, buffer})
	return true
}

// awaitOffloads waits until at most n are pending. The worker waits for nothing, so this is brief.
func (e *Engine) awaitOffloads(n int) {
	for e.collectOffloads(); e.offload.pending.len() > n; e.collectOffloads() {
		idle.Yield()
	}
}

func (e *Engine) collectOffloads() (worked bool) {
	for o := &e.offload; o.pending.len() > 0 && o.done != o.worker.Done(); o.done++ {
		job := o.pending.pop()
		job.peer.streams[wire.Host].applied = job.end
		e.touch(job.peer)
		e.repost(job.buffer)
		worked = true
	}
	return worked
}
