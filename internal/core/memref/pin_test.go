package memref

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

func TestStoppingTheWorldOutlastsAPin(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	var pinned, finished atomic.Bool
	go func() {
		procPin()
		pinned.Store(true)
		for start := time.Now(); time.Since(start) < 50*time.Millisecond; {
		}
		finished.Store(true)
		procUnpin()
	}()
	for !pinned.Load() {
		runtime.Gosched()
	}
	awaitPins()
	if !finished.Load() {
		t.Error("awaitPins has returned beside a pinned goroutine")
	}
}
