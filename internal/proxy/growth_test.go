package proxy_test

import (
	"context"
	"errors"

	"github.com/warprail/warprail/internal/proxy/rma"
)

// A simulated heap has its user's part, a hole and a reserve, which the host queue may name too.
const (
	heapLimit = 64 << 10
	reserveAt = heapLimit + 1<<10
	heapSize  = reserveAt + 8<<10
)

var layout = rma.Layout{Limit: heapLimit, Reserve: reserveAt, Kernels: reserveAt}

// growTo adds segments to one heap of every PE, in the midst of their traffic, until it has that many bytes.
// Now and then it gives a segment up, before or after connecting it, and tries one of another size.
func (j *job) growTo(memory, end int) {
	ctx, random := context.Background(), j.world.Rand
	for j.extents[memory] < end && !j.stopping {
		offset := j.extents[memory]
		size := min(8*(1+random.IntN(j.MaxSegment/8)), heapLimit-offset)
		dropped := random.IntN(8) == 0
		connected := !dropped || random.IntN(2) == 0
		var keys [][]byte
		for _, p := range j.pes {
			keys = append(keys, must(p.engine.Segments.Add(memory, uint64(offset), uint64(size))))
		}
		for _, p := range j.pes {
			var err error
			if connected {
				err = errors.Join(p.engine.Segments.Connect(memory, keys), p.engine.Segments.TellKernels(ctx, memory))
			}
			if dropped {
				err = errors.Join(err, p.engine.Segments.Drop(ctx, memory))
			} else if memory == 0 {
				j.bus.Pin(p.self.Host.Bytes[offset:][:size])
			}
			must(0, err)
		}
		if !dropped {
			j.extents[memory] += size
		}
	}
}

// finishGrowing comes before a PE closes, since that PE can add no more segments.
func (j *job) finishGrowing() {
	j.MaxSegment = heapLimit
	for memory := range j.extents {
		j.growTo(memory, heapLimit)
	}
}

// newHeapArena returns the arena of a heap, which grows as it is used.
func (j *job) newHeapArena(memory int, heap []byte) *arena {
	a := newArena(heap)
	a.grow, a.reserveUsed = func(end int) { j.growTo(memory, end) }, reserveAt
	return a
}
