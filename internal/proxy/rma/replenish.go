package rma

import "math"

// Replenishment is the buffers that a peer which is gone still ties up. The fabric may keep those of
// unfinished transfers for ever, and a peer that is only paused may still use them. So they are replaced,
// or a few losses would leave none for the survivors.
type Replenishment struct {
	layer  *Layer
	counts map[*pool]int
}

// Replenishment counts the buffers that the peer ties up.
func (p *Peer) Replenishment() Replenishment {
	l := p.layer
	counts := map[*pool]int{&l.buffers.control: p.posted.controls}
	for id := range channelQueues {
		if q := &p.queues[id]; !q.local {
			counts[&l.buffers.messages[id]] = q.buffers
		}
	}
	for _, r := range l.requests.all {
		if r.busy && r.queue.peer == p && r.pool != nil {
			counts[r.pool]++
		}
	}
	for _, d := range l.link.reading {
		if d.peer == p {
			counts[&l.buffers.rendezvous]++
		}
	}
	return Replenishment{l, counts}
}

// Size is the memory that Add needs, or zero if there is nothing to replace or no room to number it.
func (r Replenishment) Size() (size int) {
	for pool, count := range r.counts {
		size += count * pool.stride()
	}
	if r.layer.buffers.end+size > math.MaxUint32 {
		return 0
	}
	return size
}

// Add registers the memory, and carves the new buffers from it.
func (r Replenishment) Add(memory []byte) error {
	region, err := r.layer.cfg.Endpoint.Register(memory)
	if err != nil {
		return err
	}
	b := &r.layer.buffers
	b.later = append(b.later, chunk{uint32(b.end), memory, region})
	for _, pool := range b.pools {
		b.carve(pool, r.counts[pool])
	}
	return nil
}
