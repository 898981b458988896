package bench

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/idle"
)

// garbageNode is garbage with pointers, which the collector has to follow.
type garbageNode struct {
	next *garbageNode
	data []byte
}

// liveChains is how much each maker keeps alive in a test, in chains of 18 KiB. Go stops every
// goroutine twice in a collection, so the shorter those are, the more round trips are held up.
var liveChains = map[string]int{testUnderGC: 256, testUnderLongGC: 4096}

func newChain() (chain *garbageNode) {
	for range 64 {
		chain = &garbageNode{chain, make([]byte, 256)}
	}
	return chain
}

// makeGarbage keeps Go's collector busy from up to four goroutines, whatever GOGC says. stop ends
// them, and returns how many collections there were.
func makeGarbage(chains int) (stop func() int) {
	var makers, filling sync.WaitGroup
	var stopped atomic.Bool
	for maker := range min(max(idle.Cores()/4, 1), 4) {
		filling.Add(1)
		makers.Go(func() {
			live := make([]*garbageNode, chains)
			for i := range live {
				live[i] = newChain()
			}
			filling.Done()
			for round := 0; !stopped.Load(); round++ {
				live[round%chains] = newChain()
				if maker == 0 && round%256 == 0 {
					runtime.GC()
				}
			}
		})
	}
	filling.Wait()
	runtime.GC()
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
