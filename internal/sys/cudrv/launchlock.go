package cudrv

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

const (
	// longestTurn is far more than a launch takes, unless it waits for room in its stream.
	longestTurn = 50 * time.Millisecond
	// patience is how long a caller spins before it joins the line, and again at its head before it sleeps.
	patience = time.Millisecond
)

// turn keeps a context's launches, and the making of its streams, from overlapping. If they do, a
// kernel can end up queued behind another stream's, which may be waiting for it. A call that blocks in
// the driver loses its turn, since the next may be what frees it.
type turn struct {
	since  atomic.Int64 // when the holder took it, or 0
	inLine atomic.Int32 // while any caller is, a new one cannot pass it
	head   sync.Mutex   // of the line
}

func (t *turn) take() int64 {
	for start := idle.Now(); t.inLine.Load() == 0 && idle.Now()-start < patience; runtime.Gosched() {
		if mine, ok := t.try(); ok {
			return mine
		}
	}
	t.inLine.Add(1)
	defer t.inLine.Add(-1)
	t.head.Lock()
	defer t.head.Unlock()
	for start := idle.Now(); ; runtime.Gosched() {
		if mine, ok := t.try(); ok {
			return mine
		}
		if idle.Now()-start > patience {
			time.Sleep(idle.Period)
		}
	}
}

func (t *turn) try() (mine int64, ok bool) {
	since := t.since.Load()
	mine = int64(idle.Now()) + 1
	return mine, (since == 0 || mine-since > int64(longestTurn)) && t.since.CompareAndSwap(since, mine)
}

func (t *turn) leave(mine int64) { t.since.CompareAndSwap(mine, 0) }
