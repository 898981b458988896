package stream

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// The streams' part of the device heap's reserve.
const (
	countersAt  = counterSize // since offset zero stands for no counter
	counterSize = uint64(unsafe.Sizeof(cudrv.RunCounter{}))
	maxCounters = (memref.StreamReserve - countersAt) / counterSize
)

// maxCountedStreams is how many streams keep their block counters.
const maxCountedStreams = 4096

// counter is the offset in the device heap's reserve of a run counter or a block counter. Zero is none.
type counter uint64

// counters is a PE's pool of those. Nothing tells when a launch outside a graph has ended, so one may still use a
// counter that has been released. That counter is therefore taken again only after every other.
type counters struct {
	heaps *memref.Heaps

	mu       sync.Mutex
	taken    uint64    // for the first time, and so still zero
	released []counter // the oldest first
	byStream map[any]counter
}

// address is where kernels see a counter, or zero for none.
func (c *counters) address(at counter) uint64 {
	if at == 0 {
		return 0
	}
	return c.heaps.Device.Base + c.heaps.Layout[memref.Device].Reserve + uint64(at)
}

func (c *counters) bytes(at counter) memref.Ref {
	return c.heaps.Reserve(memref.Device, uint64(at), counterSize)
}

// take returns a counter that is zero. The caller holds the mutex.
func (c *counters) take() (counter, error) {
	if c.taken < maxCounters {
		c.taken++
		return counter(countersAt + (c.taken-1)*counterSize), nil
	}
	if len(c.released) == 0 {
		return 0, fmt.Errorf("%w: a PE's captured lists hold at most %d Advancing values; drop some", errs.ErrOutOfRange, maxCounters)
	}
	at := c.released[0]
	bytes := c.bytes(at)
	if err := c.heaps.CopyIn(context.Background(), &bytes, 0, make([]byte, counterSize)); err != nil {
		return 0, fmt.Errorf("clear a counter: %w", err)
	}
	c.released = c.released[1:]
	return at, nil
}

func (c *counters) release(at counter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released = append(c.released, at)
}

// takeFor returns a counter that is zero, and releases it once its owner is unreachable.
func takeFor[T any](c *counters, owner *T) (counter, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, err := c.take()
	if err == nil {
		runtime.AddCleanup(owner, c.release, at)
	}
	return at, err
}

// forBlocks returns the address of a launch's block counter. A stream's launches run one at a time, and so
// share one. A graph may run beside any stream, so each of its launches has its own.
func (c *counters) forBlocks(to *destination, l *launch) (uint64, error) {
	if to.capturing {
		at, err := takeFor(c, l)
		return c.address(at), err
	}
	key := to.key()
	c.mu.Lock()
	defer c.mu.Unlock()
	if at, ok := c.byStream[key]; ok {
		return c.address(at), nil
	}
	if len(c.byStream) == maxCountedStreams { // most of them will have been destroyed
		for _, at := range c.byStream {
			c.released = append(c.released, at)
		}
		clear(c.byStream)
	}
	at, err := c.take()
	if err == nil {
		c.byStream[key] = at
	}
	return c.address(at), err
}

// countHostRun counts a run by the host in a run counter, and returns how many runs came before. Calls for one
// counter must not overlap.
func (c *counters) countHostRun(at counter) (uint64, error) {
	var runs cudrv.RunCounter
	ctx, bytes := context.Background(), c.bytes(at)
	if err := c.heaps.CopyOut(ctx, cudrv.ArgumentOf(&runs), &bytes, 0); err != nil {
		return 0, err
	}
	next := runs.ByHost + 1
	return runs.ByKernels + runs.ByHost, c.heaps.CopyIn(ctx, &bytes, int(unsafe.Offsetof(runs.ByHost)), cudrv.ArgumentOf(&next))
}
