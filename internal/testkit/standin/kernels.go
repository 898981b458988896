package standin

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/builtin"
)

// kernelStream plays the library's own kernels, one after another.
type kernelStream struct {
	gpu     *GPU
	private bool

	mu     sync.Mutex
	queued []device.Work // the first is running, on a goroutine that ends with the last
	run    func()        // drain, made once so that starting it allocates nothing
}

// KernelStream implements device.GPU.
func (g *GPU) KernelStream(private bool) (device.KernelStream, error) {
	if g.NoJIT {
		return nil, errors.New("load a module: the PTX compiler was not found")
	}
	s := &g.contexts.kernels[0]
	if private {
		s = &g.contexts.kernels[1]
		g.contexts.hasPrivate.Store(true)
	}
	g.contexts.kernelsLoaded.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gpu == nil {
		s.gpu, s.private, s.run = g, private, s.drain
	}
	return s, nil
}

func (s *kernelStream) Query() (bool, error) { return s.gpu.streams.pending.Load() == 0, nil }

// Offer refuses memory that a real kernel would fault on.
func (s *kernelStream) Offer(w *device.Work) error {
	g := s.gpu
	if !s.private {
		g.Primary.RLock()
		defer g.Primary.RUnlock()
	}
	g.Driver.RLock()
	defer g.Driver.RUnlock()
	for _, move := range w.Moves[:w.Count*uint32(min(w.Unordered, 1))] {
		if g.any(move.To, move.Len()) == nil || move.Kind() <= cudrv.MoveGet && g.any(move.From, move.Len()) == nil {
			return fmt.Errorf("move %d bytes from %#x to %#x: not pinned, or not device memory", move.Len(), move.From, move.To)
		}
	}
	[...]*atomic.Int64{cudrv.Moves: &g.Moves, cudrv.Atomics: &g.Launches, cudrv.Burst: &g.Bursts}[w.Kernel].Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	g.streams.pending.Add(1)
	s.queued = append(s.queued, *w)
	if len(s.queued) == 1 {
		go s.run()
	}
	return nil
}

func (s *kernelStream) drain() {
	g := s.gpu
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.queued) > 0; g.streams.pending.Add(-1) {
		w := s.queued[0]
		s.mu.Unlock()
		if !s.private || g.UnderMPS {
			g.SMs.RLock()
			g.playRun(&w)
			g.SMs.RUnlock()
		} else {
			g.playRun(&w)
		}
		s.mu.Lock()
		s.queued = slices.Delete(s.queued, 0, 1)
	}
}

// any returns n bytes that a kernel can use, or nil.
func (g *GPU) any(at, n uint64) []byte {
	if memory := g.reach(at, int(n)); memory != nil {
		return memory
	}
	return g.host(at, int(n))
}

// list returns the n elements of a kernel's list.
func list[T any](g *GPU, w *device.Work) []T {
	memory := g.host(w.List, int(w.Count)*int(unsafe.Sizeof(*new(T))))
	if w.List%16 != 0 {
		panic("a kernel's list is misaligned")
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), w.Count)
}

// playRun plays a kernel, with all that it takes from its mailbox.
func (g *GPU) playRun(w *device.Work) {
	const linger = 20 * time.Microsecond
	for g.play(w) && w.Mailbox != 0 {
		mailbox := (*device.Work)(unsafe.Pointer(&g.host(w.Mailbox, int(unsafe.Sizeof(*w)))[0]))
		wanted, found := w.Ticket+cudrv.TicketStep, uint64(0)
		for start := time.Now(); found < wanted && time.Since(start) < linger; runtime.Gosched() {
			found = atomic.LoadUint64(&mailbox.Ticket)
		}
		if found != wanted {
			g.Declining.Add(1)
			g.Declines.Lock()
			g.word(w.Reply).Store(wanted + cudrv.Declined)
			g.Declines.Unlock()
			g.Declining.Add(-1)
			return
		}
		*w = *mailbox
		g.Posted.Add(1)
	}
}

func (g *GPU) word(at uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&g.any(at, 8)[0]))
}

// play plays work.cu, and reports whether the work was done. It goes backwards wherever no order is promised,
// and panics where a real kernel would fault.
func (g *GPU) play(w *device.Work) bool {
	word := g.word
	word(w.State + cudrv.BegunAt).Store(w.Ticket)
	if word(w.State+cudrv.WithdrawnAt).Load() == w.Ticket {
		word(w.Reply).Store(w.Ticket + cudrv.Declined)
		return false
	}
	if w.Unordered > 1 && word(w.State+cudrv.BlockCountsAt).Load() != 0 {
		panic("a kernel of several blocks has found its counts not cleared")
	}
	switch w.Kernel {
	case cudrv.Moves:
		slices.Reverse(w.Moves[:w.Unordered])
		for _, move := range w.Moves[:w.Count] {
			g.playMove(move, w.WithinGPU != 0)
		}
	case cudrv.Atomics:
		ops := list[device.Atomic](g, w)
		for i, op := range ops {
			target := g.reach(op.Addr, int(amo.Kind(op.Kind).Size()))
			ops[i].Value = amo.Op{Kind: amo.Kind(op.Kind), Operand: op.Value, Comparand: op.Comparand}.Apply(unsafe.Pointer(&target[0]))
		}
	case cudrv.Burst:
		g.playBurst(w)
	}
	word(w.Reply).Store(w.Ticket + cudrv.Done)
	return true
}

func (g *GPU) playMove(move cudrv.Move, withinGPU bool) {
	if withinGPU && g.find(&g.memory.device, move.To, 1) == nil {
		panic("a kernel has stored outside its GPU, with a fence that does not reach there")
	}
	switch to := g.any(move.To, move.Len()); move.Kind() {
	case cudrv.MoveWord:
		store(task{dst: to, word: device.Word{Value: move.From, Size: uint32(len(to))}})
	case cudrv.MoveZero:
		clear(to)
	default:
		copyWords(to, g.any(move.From, move.Len()))
	}
}

// builtin returns the function that plays a kernel which is written over the device headers.
func (g *GPU) builtin(l *device.Launch) (func(), error) {
	if err := g.CheckKernel(l.Kernel); err != nil {
		return nil, err
	}
	kernel, err := builtin.Prepare(l)
	if err == nil {
		l.Count()
	}
	return kernel, err
}

// CheckKernel implements device.GPU.
func (g *GPU) CheckKernel(name string) error {
	if !g.contexts.kernelsLoaded.Load() || g.NoHostPointers {
		return fmt.Errorf("%w: the kernel %s is not loaded, or the CPU cannot play it", errs.ErrNotSupported, name)
	}
	return nil
}

// CountSMs implements device.GPU. Each block of the library's kernels takes a thread of the CPU.
func (g *GPU) CountSMs() int { return cmp.Or(g.Multiprocessors, 8) }

// launchStream implements device.LaunchStream.
type launchStream struct {
	*stream
	private bool
}

// LaunchStream implements device.GPU.
func (g *GPU) LaunchStream(private bool) (device.LaunchStream, error) {
	if private {
		g.contexts.hasPrivate.Store(true)
	}
	return launchStream{g.newStream(), private}, nil
}

func (s launchStream) Run(l *device.Launch) error {
	g := s.gpu
	kernel, err := g.builtin(l)
	if err != nil {
		return err
	}
	if !s.private {
		g.Primary.RLock()
		defer g.Primary.RUnlock()
	}
	g.Collectives.Add(1)
	s.queue(task{run: func() {
		if !s.private || g.UnderMPS {
			g.SMs.RLock()
			defer g.SMs.RUnlock()
		}
		kernel()
	}})
	return nil
}
