package apply

import (
	"context"
	"time"

	"github.com/warprail/warprail/internal/proxy/wire"
)

const (
	// The queue takes about this long for each word, and for each that does not follow its neighbour.
	wordCost, jumpCost = 15 * time.Nanosecond, time.Microsecond
	// launchCost is the least work for the queue that a kernel is worth.
	launchCost = 64 * time.Microsecond
	// A kernel gets as long to begin as the queue would take, within these bounds.
	minLaunchWait, maxLaunchWait = 500 * time.Microsecond, 10 * time.Millisecond
	sampleSize                   = 64 // words of a run whose jumps are counted
)

// burst holds back successive words for the own heap, across jobs, until something else comes. If
// they are many, a kernel stores them as they are. The queue takes those that it does not.
type burst struct {
	hasKernel bool
	arena     uint64        // the address of the writes' arena, which it borrows while the queue is idle
	runs      [][]byte      // of wire.Words
	size      int           // their bytes, which fit in the arena
	cost      time.Duration // of them all, for the queue
	threshold time.Duration // the least cost that goes to the kernel
	minWait   time.Duration // the least time that the kernel gets to begin
}

func (b *burst) add(run []byte) {
	pairs := wire.Pairs(run)
	sample, jumps := min(len(pairs), sampleSize), 1
	for i := 1; i < sample; i++ {
		if (pairs[i][0]^wire.WordKey)-(pairs[i-1][0]^wire.WordKey) != 8 {
			jumps++
		}
	}
	b.runs, b.size = append(b.runs, run), b.size+len(run)
	b.cost += time.Duration(len(pairs)) * (wordCost + jumpCost*time.Duration(jumps)/time.Duration(sample))
}

// takeWords takes the wire.Words that records start with, and returns the other records.
func (in *inbound) takeWords(ctx context.Context, heap uint64, records wire.Records) wire.Records {
	if !in.burst.hasKernel || heap != in.own.Base {
		in.flushBurst(ctx)
		n := wire.WordSize * len(wire.Words(records, anyHeap))
		in.putWords(ctx, heap, records[:n])
		return records[n:]
	}
	for {
		room := len(in.writes.arena)
		n := wire.WordSize * len(wire.Words(records[:min(len(records), room)], in.own.Size))
		if n == 0 {
			return records
		}
		if in.burst.size+n > room {
			in.flushBurst(ctx)
		}
		in.burst.add(records[:n])
		records = records[n:]
	}
}

func (in *inbound) putWords(ctx context.Context, heap uint64, run []byte) {
	for i, pair := range wire.Pairs(run) {
		in.put(ctx, heap, heap+(pair[0]^wire.WordKey), run[i*wire.WordSize+wire.RecordSize:][:8])
	}
}

// flushBurst stores or queues the words that were held back.
func (in *inbound) flushBurst(ctx context.Context) {
	b := &in.burst
	if len(b.runs) == 0 {
		return
	}
	if b.cost < b.threshold || !in.queue.CanBurst() || in.burstIsInView() || !in.tryBurstKernel(ctx) {
		for i := 0; i < len(b.runs) && in.err == nil; i++ {
			in.putWords(ctx, in.own.Base, b.runs[i])
		}
	}
	clear(b.runs)
	b.runs, b.size, b.cost = b.runs[:0], 0, 0
}

// burstIsInView reports whether any of the words has been read ahead. The view could not tell which
// of two puts to it a kernel lets win.
func (in *inbound) burstIsInView() bool {
	for i := 0; i < len(in.burst.runs) && in.view.open(); i++ {
		for _, pair := range wire.Pairs(in.burst.runs[i]) {
			if in.view.shows(in.own.Base+(pair[0]^wire.WordKey), 8) {
				return true
			}
		}
	}
	return false
}

// tryBurstKernel has the kernel store the words, after all that is queued, and reports whether it did.
func (in *inbound) tryBurstKernel(ctx context.Context) (stored bool) {
	if in.busy {
		in.drain(ctx)
	}
	if in.err != nil {
		return false
	}
	b, list := &in.burst, in.writes.arena[:0]
	for _, run := range b.runs {
		list = append(list, run...)
	}
	stored, in.err = in.queue.TryBurst(ctx, b.arena, b.size/wire.WordSize, in.own.Base, wire.WordKey, max(b.minWait, min(b.cost, maxLaunchWait)))
	if !stored {
		return false
	}
	// The batch ends, so that its jobs are acknowledged while the next builds up.
	in.word, in.taken = noWord, arenaSize
	return true
}
