package shmem_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/rlimittest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// firstSegment is the size of a heap after its first small allocation.
const firstSegment = 8 << 20

func uncapped(cfg Config) Config {
	cfg.HeapSize, cfg.HostHeapSize = 0, 0
	return cfg
}

func extentOf(pe *shmem.PE, memory shmem.Memory) int {
	whole := Core(pe).Heaps().Whole(memref.Memory(memory))
	return whole.Len()
}

// exchangeAt has each PE put to the next, and get back, around an index of an array.
func exchangeAt(ctx context.Context, pe *shmem.PE, a *shmem.Array[byte], index int) {
	next, previous := (pe.Rank()+1)%pe.Size(), (pe.Rank()+pe.Size()-1)%pe.Size()
	for _, n := range []int{6, 3000, 700_000} {
		from, got := index-n/2, make([]byte, n)
		Check(a.Put(next, from, Noise(uint64(n+pe.Rank()), n)))
		Check(pe.Barrier(ctx))
		Check(a.CopyOut(got, from))
		ExpectEqual("the put", got, Noise(uint64(n+previous), n))
		Check(a.Get(ctx, got, next, from))
		ExpectEqual("the get", got, Noise(uint64(n+pe.Rank()), n))
		Check(pe.Barrier(ctx))
	}
}

// growHeap takes an empty heap through three growths, and uses the memory on both sides of each.
func growHeap(ctx context.Context, pe *shmem.PE, memory shmem.Memory) {
	spans := memory == shmem.Device || Core(pe).Heaps().NoGPU != nil || Core(pe).Heaps().PinnedWhole
	Expect(extentOf(pe, memory) == 0, "the %v heap starts with %d bytes", memory, extentOf(pe, memory))
	first := Must(shmem.Alloc[byte](ctx, pe, 1000, memory))
	Check(first.CopyIn(0, Noise(7, 1000)))
	for _, n := range []int{9 << 20, 13 << 20} {
		before := extentOf(pe, memory)
		a := Must(shmem.Alloc[byte](ctx, pe, n, memory))
		start := int(Elements(a).Offset(0))
		Expect(extentOf(pe, memory) >= start+n && start+n > before, "the %v heap has grown from %d to %d", memory, before, extentOf(pe, memory))
		Expect(start < before == spans, "an array of the %v heap is at %d, and a segment ends at %d", memory, start, before)
		ExpectEqual("a new array", Contents(a), make([]byte, n))
		Check(pe.Barrier(ctx))
		exchangeAt(ctx, pe, a, max(before-start, 350_000))
		exchangeAt(ctx, pe, a, n-350_000)
	}
	ExpectEqual("the first array", Contents(first), Noise(7, 1000))
}

func TestHeapsGrowOnDemand(t *testing.T) {
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, uncapped(cfg), func(pe *shmem.PE) {
			for _, memory := range memories {
				growHeap(t.Context(), pe, memory)
			}
		})
	})
	t.Run("no GPU", func(t *testing.T) {
		EachTransport(t, uncapped(Small()), func(t *testing.T, cfg Config) {
			RunJob(t, 3, cfg, func(pe *shmem.PE) { growHeap(t.Context(), pe, shmem.Host) })
		})
	})
}

func TestHeapsGrowBesideTraffic(t *testing.T) {
	const n = 100_000
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, uncapped(cfg), func(pe *shmem.PE) {
			ctx, other := t.Context(), 1-pe.Rank()
			var grown atomic.Bool
			var threads errgroup.Group
			for _, a := range AllocPair[byte](t, pe, n) {
				threads.Go(func() error {
					return Guarded(func(*shmem.PE) {
						for round, back := uint64(0), make([]byte, n); round < 2 || !grown.Load(); round++ {
							data := Noise(round, n>>(round%2*10))
							Check(a.Put(other, 0, data))
							Check(pe.Quiet(ctx))
							Check(a.Get(ctx, back[:len(data)], other, 0))
							ExpectEqual("beside a growth", back[:len(data)], data)
						}
					})(pe)
				})
			}
			err := Guarded(func(*shmem.PE) {
				for range 3 {
					for _, a := range AllocPair[byte](t, pe, firstSegment) {
						exchangeAt(ctx, pe, a, a.Len()-350_000)
					}
				}
			})(pe)
			grown.Store(true)
			Check(threads.Wait())
			Check(err)
			Check(pe.Barrier(ctx))
		})
	})
}

// The ranges of that many heaps must share one address space.
func TestHeapsOfManyPEsGrow(t *testing.T) {
	t.Setenv(config.EnvTestLink, "") // or each of the 16,256 mappings would be proved
	const pes, n = 128, 1000
	cfg, _ := WithStandIn(t, uncapped(Small()))
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host))
		Check(a.Put((pe.Rank()+1)%pes, 0, Noise(uint64(pe.Rank()), n)))
		Check(pe.Barrier(t.Context()))
		ExpectEqual("the put", a.Local(), Noise(uint64(pe.Rank()+pes-1)%pes, n))
	})
}

func TestCapCountsTheBytesInUse(t *testing.T) {
	const limit = 64 << 20
	cfg, _ := WithStandIn(t, Small())
	cfg.HeapSize, cfg.HostHeapSize = limit, limit
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		for _, memory := range memories {
			for n := 40 << 20; n <= limit; n += 4 << 20 {
				Check(Must(shmem.Alloc[byte](ctx, pe, n, memory)).Free(ctx))
			}
			Expect(extentOf(pe, memory) <= 3*limit, "the %v heap has grown to %d bytes", memory, extentOf(pe, memory))
			Must(shmem.Alloc[byte](ctx, pe, limit-256, memory))
			Must(shmem.Alloc[byte](ctx, pe, 1, memory))
			_, err := shmem.Alloc[byte](ctx, pe, 1, memory)
			ExpectError(err, shmem.ErrOutOfRange, -1)
			ExpectText(err, "heap is full", [...]string{shmem.Host: "raise WARPRAIL_HOST_HEAP_SIZE", shmem.Device: "raise WARPRAIL_HEAP_SIZE"}[memory])
		}
	})
}

func TestHostHeapIsPinnedWholeWhereTheGPUHasOtherAddresses(t *testing.T) {
	for _, limit := range []int{0, 40 << 20} {
		cfg, gpu := WithStandIn(t, uncapped(Small()))
		gpu.NoHostPointers, cfg.HostHeapSize = true, uint64(limit)
		EachTransport(t, cfg, func(t *testing.T, cfg Config) {
			RunJob(t, 3, cfg, func(pe *shmem.PE) {
				ctx, next := t.Context(), (pe.Rank()+1)%pe.Size()
				Must(shmem.Alloc[byte](ctx, pe, 1<<20, shmem.Host))
				a := Must(shmem.Alloc[byte](ctx, pe, firstSegment, shmem.Host)) // across two segments
				exchangeAt(ctx, pe, a, firstSegment-1<<20)
				seen := Must(gpu.PinnedAddress(a.Local()))
				Expect(seen == Core(pe).Heaps().Host.Address+1<<20, "the GPU sees the array at %#x, and kernels are told of a heap at %#x", seen, Core(pe).Heaps().Host.Address)

				onGPU := Must(shmem.Alloc[byte](ctx, pe, firstSegment, shmem.Device))
				Check(onGPU.CopyIn(0, Noise(uint64(next), firstSegment)))
				Check(a.PutFrom(next, 0, onGPU, 0, firstSegment))
				Check(pe.Barrier(ctx))
				ExpectEqual("a put from the device heap", a.Local(), Noise(uint64(pe.Rank()), firstSegment))

				rest := cmp.Or(limit, 256<<20) - 1<<20 - firstSegment
				_, err := shmem.Alloc[byte](ctx, pe, rest+1, shmem.Host)
				ExpectError(err, shmem.ErrOutOfRange, -1)
				ExpectText(err, "heap is full", "raise WARPRAIL_HOST_HEAP_SIZE")
				if limit != 0 {
					exchangeAt(ctx, pe, Must(shmem.Alloc[byte](ctx, pe, rest, shmem.Host)), rest-350_000)
				}
			})
		})
	}
}

func TestUntouchedHostPagesTakeNoMemory(t *testing.T) {
	const n = 1 << 30
	RunJob(t, 2, uncapped(Small()), func(pe *shmem.PE) {
		a := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host))
		Expect(residentPages(a.Local()) == 0, "%d pages of a new array are resident", residentPages(a.Local()))
	})
}

func residentPages(memory []byte) (n int) {
	pages := make([]byte, len(memory)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&pages[0])))
	Expect(errno == 0, "mincore: %v", errno)
	for _, page := range pages {
		n += int(page & 1)
	}
	return n
}

func TestHeapsFitALimitOnAddresses(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector maps its own memory as it goes")
	}
	if !rlimittest.Isolated(t) {
		return
	}
	var pages uint64
	Must(fmt.Sscan(string(Must(os.ReadFile("/proc/self/statm"))), &pages))
	rlimittest.Set(t, unix.RLIMIT_AS, pages*uint64(os.Getpagesize())+4<<30)
	RunJob(t, 4, uncapped(Small()), func(pe *shmem.PE) {
		_, err := shmem.Alloc[byte](t.Context(), pe, 1<<30, shmem.Host)
		ExpectError(err, shmem.ErrOutOfRange, -1)
		ExpectText(err, "ulimit -v")
		growHeap(t.Context(), pe, shmem.Host)
	})
}

// resources counts a process's descriptors, its mappings of shared memory, and those of them that are of host heaps.
type resources struct{ descriptors, shared, ofHostHeaps int }

func heldResources() resources {
	maps := string(Must(os.ReadFile("/proc/self/maps")))
	return resources{len(Must(os.ReadDir("/proc/self/fd"))), strings.Count(maps, "/memfd:"), strings.Count(maps, "/memfd:warprail")}
}

// heapsOf is the kinds of memory that a PE has.
func heapsOf(pe *shmem.PE) []shmem.Memory {
	if Core(pe).Heaps().NoGPU != nil {
		return []shmem.Memory{shmem.Host}
	}
	return []shmem.Memory{shmem.Host, shmem.Device}
}

func growAndLeaveNothing(ctx context.Context, pe *shmem.PE) {
	var after [2]resources
	for job := range after {
		if job > 0 {
			pe = Must(shmem.Open(ctx, shmem.Config{}))
		}
		for _, memory := range heapsOf(pe) {
			growHeap(ctx, pe, memory)
		}
		Check(pe.Close())
		after[job] = heldResources()
	}
	Expect(after[0] == after[1] && after[1].ofHostHeaps == 0, "one job leaves %+v, and two leave %+v", after[0], after[1])
}

// outliveAPeer reads, through PE 0's own mappings, the heaps of a PE that has closed.
func outliveAPeer(ctx context.Context, pe *shmem.PE) {
	const n = 9 << 20
	var arrays []*shmem.Array[byte]
	for _, memory := range heapsOf(pe) {
		a := Must(shmem.Alloc[byte](ctx, pe, n, memory))
		Check(a.CopyIn(0, Noise(uint64(pe.Rank()), n)))
		arrays = append(arrays, a)
	}
	Check(pe.Barrier(ctx))
	if pe.Rank() == 0 {
		Eventually(func() string { return fmt.Sprint(Core(pe).Engine().Peers.Gone(1)) }, "closed")
		time.Sleep(300 * time.Millisecond) // for it to release its memory
		heaps, got := Core(pe).Heaps(), make([]byte, n)
		for _, a := range arrays {
			theirs := heaps.OfPeer(heaps.Mapped[1], Elements(a).HeapAddress(0), n)
			Check(heaps.CopyOut(ctx, got, &theirs, 0))
			ExpectEqual("the closed PE's array", got, Noise(1, n))
		}
	}
	Check(pe.Close())
}

// growAmongSurvivors has PE 1 exit before the heaps have any memory.
func growAmongSurvivors(ctx context.Context, pe *shmem.PE) {
	Check(pe.Barrier(ctx))
	if pe.Rank() == 1 {
		return
	}
	AwaitLosses(ctx, pe, 1)
	useHeapsWithout(ctx, pe, 1)
	Check(pe.Close())
}

// useHeapsWithout has PEs 0 and 2 grow their heaps, and put to each other.
func useHeapsWithout(ctx context.Context, pe *shmem.PE, absent int) {
	const n = 9 << 20
	for _, memory := range heapsOf(pe) {
		a := Survive(pe, func() (*shmem.Array[byte], error) { return shmem.Alloc[byte](ctx, pe, n, memory) })
		Check(a.Put(2-pe.Rank(), n-100_000, Noise(uint64(pe.Rank()), 100_000)))
		Must(shmem.Alloc[byte](ctx, pe, 1, memory)) // as a barrier
		ExpectEqual("a survivor's put", Contents(a)[n-100_000:], Noise(uint64(2-pe.Rank()), 100_000))
		Expect(a.Ptr(absent) == nil, "Ptr gives memory that PE %d never had", absent)
		Expect(a.P(absent, n-1, 1) != nil, "a put to PE %d, which has no such memory, succeeded", absent)
		_ = pe.Acknowledge()
	}
}

func TestHeapsOfProcessesGrow(t *testing.T) {
	run := func(t *testing.T, gpu ...string) {
		for _, transport := range []string{"ipc", "fabric:tcp"} {
			env := append([]string{"WARPRAIL_HEAP_SIZE=", "WARPRAIL_HOST_HEAP_SIZE=", "WARPRAIL_TRANSPORT=" + transport}, gpu...)
			t.Run(transport, func(t *testing.T) {
				mustSpawn(t, 3, "grow and leave nothing", env...)
				mustSpawn(t, 3, "grow among survivors", env...)
				if transport == "ipc" {
					mustSpawn(t, 2, "outlive a peer", env...)
				}
			})
		}
	}
	t.Run("host", func(t *testing.T) { run(t) })
	t.Run("mock", func(t *testing.T) {
		run(t, "WARPRAIL_GPU=auto", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t), "MOCK_CUDA_OPAQUE=1")
	})
	t.Run("mock without host pointers", func(t *testing.T) {
		run(t, "WARPRAIL_GPU=auto", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t), "MOCK_CUDA_OPAQUE=1", "MOCK_CUDA_HOST_POINTERS=0")
	})
	t.Run("gpu", func(t *testing.T) {
		WithGPU(t, Config{})
		run(t, "WARPRAIL_GPU=auto")
	})
}

// A PE whose body has returned is no member of later allocations, though it still has its endpoint and its heaps.
func TestHeapsGrowWithoutAFinishedPE(t *testing.T) {
	cfg, _ := WithStandIn(t, uncapped(Small()))
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			if pe.Rank() != 1 {
				ExpectError(pe.Barrier(t.Context()), shmem.ErrPeerLost, 1)
				useHeapsWithout(t.Context(), pe, 1)
			}
		})
	})
}
