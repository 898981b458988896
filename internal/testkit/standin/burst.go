package standin

import (
	"errors"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// BurstStream implements device.GPU.
func (g *GPU) BurstStream() (device.Stream, error) { return g.Stream() }

func (s *stream) Burst(b device.Burst) error {
	g := s.gpu
	g.Launcher.RLock()
	defer g.Launcher.RUnlock()
	if g.host(b.List, 16*int(b.Count)) == nil || b.List%16 != 0 || !g.kernelsLoaded.Load() {
		return errors.New("store a burst of words: the list is misaligned or not pinned, or the kernel is not loaded")
	}
	g.Bursts.Add(1)
	s.queue(task{run: func() { burstKernel(g, b) }})
	return nil
}

// burstKernel plays burst.ptx. It finds its memory as it runs, and panics where a real one would fault.
func burstKernel(g *GPU, b device.Burst) {
	g.SMs.RLock()
	defer g.SMs.RUnlock()
	word := func(memory []byte) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&memory[0])) }
	reply := word(g.host(b.Reply, 8))
	reply.Store(b.Ticket + cudrv.Begun)
	if word(g.host(b.Offer, 8)).Load() != b.Ticket {
		reply.Store(b.Ticket + cudrv.Declined)
		return
	}
	pairs := unsafe.Slice((*[2]uint64)(unsafe.Pointer(&g.host(b.List, 16*int(b.Count))[0])), b.Count)
	for _, pair := range slices.Backward(pairs) { // since no order is promised
		word(g.reach(b.Base+(pair[0]^b.Key), 8)).Store(pair[1])
	}
	reply.Store(b.Ticket + cudrv.Stored)
}
