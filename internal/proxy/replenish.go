package proxy

import (
	"math"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
)

// The fabric may keep for ever the buffers of transfers with a lost peer, and one that is only paused
// may still use them. So they are replaced, or a few losses would leave none for the survivors.

// replenishAfter gives a fabric time to fail those transfers by itself.
const replenishAfter = 50 * time.Millisecond

// stuck counts, for each pool, the buffers that a lost peer still ties up.
func (e *Engine) stuck(p *peer) map[*pool]int {
	b := &e.buffers
	counts := map[*pool]int{&b.control: p.controls}
	for c := range b.messages {
		if !e.local(p, laneID(c)) {
			counts[&b.messages[c]] = p.lanes[c].messages
		}
	}
	for _, it := range e.items.all {
		if it.busy && it.peer == p && it.pool != nil {
			counts[it.pool]++
		}
	}
	for _, d := range e.copies.reads {
		if d.peer == p {
			counts[&b.pulled]++
		}
	}
	return counts
}

func (e *Engine) replenish(p *peer) {
	e.growing.Lock()
	defer e.growing.Unlock()
	if e.enter() != nil {
		return
	}
	counts, size := e.stuck(p), 0
	e.mu.Unlock()
	for pool, count := range counts {
		size += count * pool.stride()
	}
	if size == 0 || e.buffers.end+size > math.MaxUint32 {
		return
	}
	mapping, err := e.cfg.Memory.Map(uint64(size))
	if e.enter() != nil {
		return
	}
	defer e.mu.Unlock()
	more := chunk{start: uint32(e.buffers.end), memory: mapping.Bytes}
	if err == nil {
		more.region, err = e.cfg.Endpoint.Register(more.memory)
	}
	if err != nil {
		logs.For(e.cfg.Logger, logs.Memory).Warn("cannot replace the buffers that a lost PE ties up", "peer", p.rank, "why", err)
		return
	}
	e.buffers.chunks = append(e.buffers.chunks, more)
	for pool, count := range counts {
		e.buffers.carve(pool, count, pool.size)
	}
	e.unpark()
}
