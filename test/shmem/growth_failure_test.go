package shmem_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/capacity"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/pkg/shmem"
)

// fault fails one kind of call, for as long as it names that.
type fault struct{ call atomic.Value }

func (f *fault) at(call string) error {
	if f.call.Load() == call {
		return errors.New("no luck with " + call)
	}
	return nil
}

// faultyGPU fails the calls that grow a heap.
type faultyGPU struct {
	*standin.GPU
	*fault
}

func (g faultyGPU) Commit(address, n uint64) error {
	if err := g.at("Commit"); err != nil {
		return err
	}
	return g.GPU.Commit(address, n)
}

func (g faultyGPU) Allow(address, n uint64) error {
	if err := g.at("Allow"); err != nil {
		return err
	}
	return g.GPU.Allow(address, n)
}

func (g faultyGPU) Pin(memory []byte) (uint64, error) {
	if err := g.at("Pin"); err != nil {
		return 0, err
	}
	return g.GPU.Pin(memory)
}

func (g faultyGPU) PrepareRDMA(address uint64) (bool, error) {
	if err := g.at("PrepareRDMA"); err != nil {
		return false, err
	}
	return g.GPU.PrepareRDMA(address)
}

// WasReset fails the copy that tells kernels of a heap's new extent.
func (g faultyGPU) WasReset() bool { return g.at("WasReset") != nil }

type faultyEndpoint struct {
	transport.Endpoint
	*fault
}

func (e faultyEndpoint) Register(memory []byte) (transport.Region, error) {
	if err := e.at("Register"); err != nil {
		return nil, err
	}
	return e.Endpoint.Register(memory)
}

func TestGrowthThatFailsOnOnePEFailsOnAllAndLosesNothing(t *testing.T) {
	const pes, unlucky = 3, 1
	for call, memory := range map[string]shmem.Memory{
		"Commit": shmem.Device, "PrepareRDMA": shmem.Device, "Allow": shmem.Device, "Register": shmem.Host, "Pin": shmem.Host,
		"WasReset": shmem.Host,
	} {
		t.Run(call, func(t *testing.T) {
			cfg, gpus, broken := uncapped(Small()), standin.Several(pes), new(fault)
			switch call {
			case "PrepareRDMA":
				cfg, gpus[0] = OverGPUDirect(t, cfg, standin.RDMA{DMABuf: true})
				gpus = gpus[:1]
			case "Register":
				cfg, _ = OverReorder(cfg, Hostile(t))
				open := cfg.Hooks.Endpoint
				cfg.Hooks.Endpoint = func(rank int) transport.Endpoint {
					if rank == unlucky {
						return faultyEndpoint{open(rank), broken}
					}
					return open(rank)
				}
			}
			cfg = WithStandIns(t, cfg, gpus)
			for _, gpu := range gpus {
				gpu.UnpinsAtOnce = true
			}
			cfg.Hooks.GPU = func(rank int) device.GPU {
				if rank == unlucky {
					return faultyGPU{gpus[rank%len(gpus)], broken}
				}
				return gpus[rank%len(gpus)]
			}
			RunJob(t, pes, cfg, func(pe *shmem.PE) {
				ctx, gpu := t.Context(), gpus[pe.Rank()%len(gpus)]
				first := Must(shmem.Alloc[byte](ctx, pe, 1000, memory))
				Check(first.CopyIn(0, Noise(1, 1000)))
				Check(pe.Barrier(ctx))
				held := func() string { return "<" + fmt.Sprint(gpu.Held()) + ">" }
				before := held()
				Check(pe.Barrier(ctx)) // PEs may share the GPU
				broken.call.Store(call)
				_, err := shmem.Alloc[byte](ctx, pe, firstSegment+1, memory)
				ExpectError(err, shmem.ErrOutOfRange, unlucky)
				if call == "WasReset" {
					ExpectText(err, "tell kernels the heap's size")
				} else {
					ExpectText(err, "no luck with "+call)
				}
				Expect(extentOf(pe, memory) == firstSegment, "the heap is left with %d bytes", extentOf(pe, memory))
				Eventually(held, before)
				exchangeAt(ctx, pe, Must(shmem.Alloc[byte](ctx, pe, 1<<20, memory)), 1<<19)
				broken.call.Store("")
				Check(pe.Barrier(ctx))
				large := Must(shmem.Alloc[byte](ctx, pe, 3*firstSegment, memory))
				exchangeAt(ctx, pe, large, firstSegment-1<<20)
				ExpectEqual("the first array", Contents(first), Noise(1, 1000))
			})
		})
	}
}

func TestDeviceHeapsCanFillTheGPU(t *testing.T) {
	const pes, step = 2, device.Granule
	cfg, gpu := WithStandIn(t, uncapped(Small()))
	gpu.Memory = 120 << 20
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		taken, _ := gpu.Held()
		each := int(gpu.Memory-taken) / pes &^ (step - 1)
		_, err := shmem.Alloc[byte](t.Context(), pe, int(gpu.Memory)+1, shmem.Device)
		ExpectError(err, shmem.ErrOutOfRange, -1)
		ExpectText(err, "heap is full", "has no more memory")
		_, err = shmem.Alloc[byte](t.Context(), pe, each+1, shmem.Device) // which one of them could have
		ExpectError(err, shmem.ErrOutOfRange, -1)
		ExpectText(err, "out of memory")
		for range each / step {
			Must(shmem.Alloc[byte](t.Context(), pe, step, shmem.Device))
		}
		_, err = shmem.Alloc[byte](t.Context(), pe, 1, shmem.Device)
		ExpectError(err, shmem.ErrOutOfRange, -1)
	})
}

// The stand-in's pins take no memory, so a growth that is wrongly let through fails at its first pin instead.
func TestPinnedHostHeapStopsShortOfTheHostsMemory(t *testing.T) {
	const pes = 2
	available, _ := capacity.Available(os.DirFS("/"))
	if available == math.MaxUint64 {
		t.Skip("the host does not say how much memory it has left")
	}
	cfg, gpu := WithStandIn(t, uncapped(Small()))
	broken := new(fault)
	cfg.Hooks.GPU = func(int) device.GPU { return faultyGPU{gpu, broken} }
	cfg.HostHeapSize = 500 << 30
	n := int(available / 4 * 3)
	if n > int(cfg.HostHeapSize) {
		t.Skip("the host has more memory than two heaps can take")
	}
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		Check(pe.Barrier(t.Context()))
		broken.call.Store("Pin")
		_, err := shmem.Alloc[byte](t.Context(), pe, n, shmem.Host)
		ExpectError(err, shmem.ErrOutOfRange, 0)
		ExpectText(err, "pinned for each of 2 PEs", "to spare")
		broken.call.Store("")
		Must(shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host))
	})
}

// hookedGPU calls the hooks that are set, each before its call into the driver.
type hookedGPU struct {
	device.GPU
	committing, pinning, unpinning func()
	copying                        func() // as before the copy that tells kernels of a heap's new extent
}

func runIfSet(hook func()) {
	if hook != nil {
		hook()
	}
}

func (g hookedGPU) Commit(address, n uint64) error {
	runIfSet(g.committing)
	return g.GPU.Commit(address, n)
}

func (g hookedGPU) Pin(memory []byte) (uint64, error) {
	runIfSet(g.pinning)
	return g.GPU.Pin(memory)
}

func (g hookedGPU) Unpin(memory []byte) error {
	runIfSet(g.unpinning)
	return g.GPU.Unpin(memory)
}

func (g hookedGPU) WasReset() bool {
	runIfSet(g.copying)
	return g.GPU.WasReset()
}

// onceHook is a function that runs at most once, after a test has stored it.
type onceHook struct{ atomic.Pointer[func()] }

func (h *onceHook) run() {
	if f := h.Swap(nil); f != nil {
		(*f)()
	}
}

func TestLossInTheMiddleOfAGrowth(t *testing.T) {
	cfg, gpu := WithStandIn(t, uncapped(Small()))
	cfg, _ = OverReorder(cfg, reorder.Options{})
	var open atomic.Bool
	stalled, resume, met, done := make(chan struct{}), make(chan struct{}), NewBarrier(3), NewBarrier(3)
	cfg.Hooks.GPU = func(rank int) device.GPU {
		return hookedGPU{GPU: gpu, committing: func() {
			if rank == 1 && open.Load() {
				close(stalled)
				<-resume
			}
		}}
	}
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		defer func() { done(); _ = pe.Close() }() // the lost PE cannot take its leave
		met()
		open.Store(true)
		if pe.Rank() == 1 {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() { <-resume; cancel() }()
			_, err := shmem.Alloc[byte](ctx, pe, 1, shmem.Device)
			Expect(err != nil && extentOf(pe, shmem.Device) == 0, "the lost PE's heap has %d bytes, and its error is %v", extentOf(pe, shmem.Device), err)
			return
		}
		if pe.Rank() == 0 {
			defer close(resume)
		}
		go func() {
			<-stalled
			Core(pe).Engine().Peers.Lose(1, &shmem.PeerError{Rank: 1, Err: shmem.ErrPeerLost}, true)
		}()
		_, err := shmem.Alloc[byte](t.Context(), pe, 1, shmem.Device)
		ExpectError(err, shmem.ErrPeerLost, 1)
		Expect(extentOf(pe, shmem.Device) == 0, "the heap is left with %d bytes", extentOf(pe, shmem.Device))
		AwaitLosses(t.Context(), pe, 1)
		useHeapsWithout(t.Context(), pe, 1)
	})
}

// voteHooks run before each of the last two votes of a host heap's growth.
type voteHooks struct{ pinning, copying onceHook }

// PE 1 gives up in a vote of a growth, which PE 0 then completes. If that vote is the last, only PE 0 keeps the segment.
func TestSegmentThatAFinishedPEHasDroppedIsNotUsedThere(t *testing.T) {
	t.Run("the last vote but one", func(t *testing.T) {
		giveUpInAVote(t, "grow the host heap", func(h *voteHooks, hook func()) { h.pinning.Store(&hook) })
	})
	t.Run("the last vote", func(t *testing.T) {
		giveUpInAVote(t, "allocate", func(h *voteHooks, hook func()) { h.pinning.Store(new(func() { h.copying.Store(&hook) })) })
	})
}

// giveUpInAVote has PE 1 cancel the vote that follows the hook. nextRound names the sync round in which PE 0 then misses it.
func giveUpInAVote(t *testing.T, nextRound string, setHook func(h *voteHooks, hook func())) {
	cfg, gpu := WithStandIn(t, uncapped(Small()))
	gpu.UnpinsAtOnce = true
	var hooks [2]voteHooks
	cfg.Hooks.GPU = func(rank int) device.GPU {
		return hookedGPU{GPU: gpu, pinning: hooks[rank].pinning.run, copying: hooks[rank].copying.run}
	}
	voting, gaveUp := make(chan struct{}), make(chan struct{})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		if pe.Rank() == 1 {
			setHook(&hooks[1], func() { close(voting) })
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			report, result := func() string { return pe.StallReport(t.Context()) }, make(chan error, 1)
			go func() {
				_, err := shmem.Alloc[byte](ctx, pe, 1, shmem.Host)
				result <- err
			}()
			Await(voting)
			Eventually(report, "grow the host heap, waiting for PE 0")
			cancel()
			err := <-result
			close(gaveUp)
			Expect(errors.Is(err, context.Canceled) && extentOf(pe, shmem.Host) == 0, "the heap has %d bytes after %v", extentOf(pe, shmem.Host), err)
			Eventually(report, nextRound+", waiting for PE 1")
			return
		}
		setHook(&hooks[0], func() { Await(gaveUp) })
		_, err := shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host)
		ExpectError(err, shmem.ErrPeerLost, 1)
		a := Survive(pe, func() (*shmem.Array[byte], error) { return shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host) })
		Expect(a.Ptr(1) == nil, "Ptr gives memory that PE 1 has dropped")
		Expect(a.P(1, 0, 1) != nil, "a put to memory that PE 1 has dropped succeeded")
		_ = pe.Acknowledge()
	})
}

// The driver unpins PE 0's segment only once a kernel has ended, and that may wait for the allocation's caller.
func TestFailedGrowthDoesNotWaitForKernels(t *testing.T) {
	cfg, gpu := WithStandIn(t, uncapped(Small()))
	gpu.UnpinsAtOnce = true
	broken, kernelEnded, failed := new(fault), make(chan struct{}), NewBarrier(2)
	cfg.Hooks.GPU = func(rank int) device.GPU {
		if rank == 1 {
			return faultyGPU{gpu, broken}
		}
		return hookedGPU{GPU: gpu, unpinning: func() { <-kernelEnded }}
	}
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		Check(pe.Barrier(t.Context()))
		broken.call.Store("Pin")
		_, err := shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host)
		failed()
		if pe.Rank() == 0 {
			broken.call.Store("")
			close(kernelEnded)
		}
		ExpectError(err, shmem.ErrOutOfRange, 0)
		ExpectText(err, "kernels have ended", "no luck with Pin")
		exchangeAt(t.Context(), pe, Must(shmem.Alloc[byte](t.Context(), pe, 1<<20, shmem.Host)), 1<<19)
	})
}

// failAnImport has the mock driver of PE 1 refuse its peers' segments for a while.
func failAnImport(ctx context.Context, pe *shmem.PE) {
	const refuse = "MOCK_CUDA_NO_IMPORT"
	Must(shmem.Alloc[byte](ctx, pe, 1, shmem.Device))
	if pe.Rank() == 1 {
		Check(os.Setenv(refuse, "1"))
	}
	failAndCount := func(failures int) (held resources) {
		for range failures {
			_, err := shmem.Alloc[byte](ctx, pe, firstSegment, shmem.Device)
			ExpectError(err, shmem.ErrOutOfRange, 1)
			ExpectText(err, "import device memory")
		}
		Check(pe.Barrier(ctx))
		held = heldResources()
		Check(pe.Barrier(ctx))
		return held
	}
	// Some descriptors are no leak: a peer's doorbell is opened when it first sleeps, and an exported segment is
	// closed only after it has been sent.
	first, last := failAndCount(1), failAndCount(30)
	Expect(last.descriptors-first.descriptors <= pe.Size() && last.shared == first.shared && last.ofHostHeaps == first.ofHostHeaps,
		"one failure leaves %+v, and many leave %+v", first, last)
	Check(os.Unsetenv(refuse))
	exchangeAt(ctx, pe, Must(shmem.Alloc[byte](ctx, pe, 2*firstSegment, shmem.Device)), firstSegment)
	Check(pe.Close())
}

func TestGrowthGoesOnAfterAFailedImport(t *testing.T) {
	mustSpawn(t, 3, "fail an import", "WARPRAIL_HEAP_SIZE=", "WARPRAIL_TRANSPORT=ipc", "WARPRAIL_GPU=auto", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t))
}

// stopGrowth has PE 1 call stop as it commits a segment of the device heap, or pins one of the host heap.
func stopGrowth(t *testing.T, want error, stop func(pe *shmem.PE, cancel func())) {
	for _, memory := range memories {
		t.Run(fmt.Sprint(memory), func(t *testing.T) {
			cfg, gpu := WithStandIn(t, uncapped(Small()))
			gpu.UnpinsAtOnce = true
			var hooks [3]onceHook
			cfg.Hooks.GPU = func(rank int) device.GPU {
				return hookedGPU{GPU: gpu, committing: hooks[rank].run, pinning: hooks[rank].run}
			}
			EachTransport(t, cfg, func(t *testing.T, cfg Config) {
				gaveUp := make(chan struct{})
				RunJob(t, 3, cfg, func(pe *shmem.PE) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					Must(shmem.Alloc[byte](ctx, pe, 1, memory))
					if pe.Rank() == 1 {
						defer close(gaveUp)
						hooks[1].Store(new(func() { stop(pe, cancel) }))
						_, err := shmem.Alloc[byte](ctx, pe, 2*firstSegment, memory)
						Expect(errors.Is(err, want), "got %v, want %v", err, want)
						Expect(extentOf(pe, memory) == firstSegment, "the heap is left with %d bytes", extentOf(pe, memory))
						return
					}
					if pe.Rank() == 0 { // so that PE 1 cannot complete the next round
						hooks[0].Store(new(func() { <-gaveUp }))
					}
					_, err := shmem.Alloc[byte](ctx, pe, 2*firstSegment, memory)
					ExpectError(err, shmem.ErrPeerLost, 1)
					useHeapsWithout(ctx, pe, 1)
				})
			})
		})
	}
}

func TestCancelInTheMiddleOfAGrowth(t *testing.T) {
	stopGrowth(t, context.Canceled, func(_ *shmem.PE, cancel func()) { cancel() })
}

func TestCloseInTheMiddleOfAGrowth(t *testing.T) {
	stopGrowth(t, shmem.ErrClosed, func(pe *shmem.PE, _ func()) {
		go func() { _ = pe.Close() }() // which waits for the call that this is in
		Eventually(func() string { return fmt.Sprint(Core(pe).Engine().Errors.Err()) }, "closed")
	})
}
