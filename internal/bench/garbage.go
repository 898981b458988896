package bench

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/idle"
)

// litter is garbage with pointers, which the collector has to follow.
type litter struct {
	next *litter
	data []byte
}

// makeGarbage keeps Go's collector busy from up to four goroutines, whatever GOGC says. stop ends
// them, and returns how many collections there were.
func makeGarbage() (stop func() int) {
	var makers sync.WaitGroup
	var stopped atomic.Bool
	for maker := range min(max(idle.Cores()/4, 1), 4) {
		makers.Go(func() {
			live := make([]*litter, 256)
			for round := 0; !stopped.Load(); round++ {
				var chain *litter
				for range 64 {
					chain = &litter{chain, make([]byte, 256)}
				}
				if live[round%len(live)] = chain; maker == 0 && round%len(live) == 0 {
					runtime.GC()
				}
			}
		})
	}
	runtime.GC() // meanwhile they get going
	before := collections()
	return func() int {
		during := collections() - before
		stopped.Store(true)
		makers.Wait()
		return during
	}
}

func collections() int {
	cycles := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(cycles)
	return int(cycles[0].Value.Uint64())
}
