package proxy

import (
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
)

const (
	offloadFrom   = 12 << 10 // bytes of scattered words
	maxOffloads   = 16       // receive buffers that the workers may hold
	maxScatterers = 2
)

// offload hands long messages of single words to workers, where cores are to spare. Storing them
// costs a cache miss each, which takes longer than receiving them. Such messages hold no fence, and so
// may be stored in any order.
type offload struct {
	workers []scatterer
	pending fifo[offloaded]
}

type scatterer struct {
	*staging.Worker
	given uint64
}

func (s *scatterer) backlog() uint64 { return s.given - s.Done() }

// startOffload gives this PE a worker for each core that it can have to itself, up to maxScatterers.
func (e *Engine) startOffload(neighbours int) {
	for range min(max(e.pace.spare, 1), maxScatterers) {
		e.offload.workers = append(e.offload.workers, scatterer{Worker: staging.Scatter(e.cfg.HostHeap.Bytes, idle.For(neighbours))})
	}
}

type offloaded struct {
	worker *scatterer
	job    uint64 // it is stored once the worker has done this many
	peer   *peer
	end    uint32
	buffer uint32
}

// onlyScatters reports whether records are all sound puts, and nearly all of them scattered words.
func onlyScatters(records []byte, heap uint64) bool {
	for others := 0; len(records) > 0; {
		r, rest, err := wire.Next(records, heap)
		if r.Kind != wire.Scatter {
			others += len(records) - len(rest)
		}
		if err != nil || r.Kind != wire.Scatter && r.Kind != wire.Data || others > offloadFrom/4 {
			return false
		}
		records = rest
	}
	return true
}

// tryOffload takes the next message of a peer's host stream, with the receive buffer that holds it.
func (e *Engine) tryOffload(p *peer, records []byte, buffer uint32) bool {
	o := &e.offload
	if len(o.workers) == 0 || len(records) < offloadFrom || !onlyScatters(records, e.heapSize[0]) {
		return false
	}
	e.awaitOffloads(min(maxOffloads, e.limits.receives/2))
	w := &o.workers[0]
	for i := 1; i < len(o.workers) && w.backlog() > 1; i++ { // the others sleep until the first falls behind
		if o.workers[i].backlog() < w.backlog() {
			w = &o.workers[i]
		}
	}
	w.Submit(staging.Job{Records: records})
	w.given++
	s := &p.streams[wire.Host]
	s.received += uint32(len(records))
	o.pending.push(offloaded{w, w.given, p, s.received, buffer})
	return true
}

// awaitOffloads waits until at most n are pending. The workers wait for nothing, so this is brief.
func (e *Engine) awaitOffloads(n int) {
	for e.collectOffloads(); e.offload.pending.len() > n; e.collectOffloads() {
		idle.Yield()
	}
}

func (e *Engine) collectOffloads() (worked bool) {
	for o := &e.offload; o.pending.len() > 0 && o.pending.at(0).worker.Done() >= o.pending.at(0).job; {
		job := o.pending.pop()
		job.peer.streams[wire.Host].applied = job.end
		e.touch(job.peer)
		e.repost(job.buffer)
		worked = true
	}
	return worked
}
