package proxy

import (
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/staging"
)

// CopyQueue runs copy jobs in order. See staging.Worker.
type CopyQueue interface {
	Submit(job staging.Job) bool
	Done() uint64
	Err() error
	Stalled() time.Duration
	Stop()
}

// Sizes are the dimensions of an engine's buffers.
type Sizes struct {
	Message, Slot, Write, Pack int
	Window                     uint32
	Slots                      int
}

// Simulation replaces the engine's clock and goroutines. The simulator calls Step in the proxy's place.
type Simulation struct {
	Clock                idle.Clock
	Yield                func() // a waiting caller calls it, without the mutex
	ToDevice, FromDevice CopyQueue
	Sizes                Sizes
}

// Step is one turn of the proxy, and reports whether it found work.
func (e *Engine) Step() bool {
	e.lock()
	defer e.mu.Unlock()
	return !e.closing.Load() && e.step()
}

// Held lists the buffers and work requests that are in use.
func (e *Engine) Held() (held []string) {
	b := &e.buffers
	for i, p := range []*pool{&b.control, &b.messages[0], &b.messages[1], &b.messages[2], &b.messages[3], &b.toHost, &b.toDevice, &b.fromDevice, &b.pulled, &b.read, &b.borrowed} {
		if len(p.free) != p.count {
			held = append(held, fmt.Sprintf("pool %d has %d of %d buffers", i, len(p.free), p.count))
		}
	}
	if e.laggard() != nil {
		held = append(held, "work requests")
	}
	return held
}
