package shmem

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestKernelLanesThatWanderApartAllFinish(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg := m.hostile()
		cfg.Timeout = 10 * time.Second
		m.run(t, 1, cfg, func(pe *PE) {
			shape, word := gpu.Shape{Grid: m.pick(8, 32), Block: 1024}, must(Alloc[uint64](t.Context(), pe, 2, Host))
			adds, at := kernelPinned[uint32](m, shape.Grid*m.pick(1, shape.Block))
			m.start("wander", shape, pe.Context(), word, at)()
			check(pe.Quiet(t.Context()))
			var want uint64
			for _, n := range adds {
				want += uint64(n)
			}
			expect(want > 0 && word.Local()[0] == want, "%d of %d adds arrived", word.Local()[0], want)
		})
	})
}

func TestKernelFenceCommandOrdersDirectStores(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.run(t, 1, m.cfg, func(pe *PE) {
			words := must(Alloc[uint64](t.Context(), pe, 20, Device))
			m.start("overwrite", kernelAlone, pe.Context(), words, int32(words.Len()))()
			check(pe.Quiet(t.Context()))
			expectEqual("the words", contents(words), slices.Repeat([]uint64{2}, words.Len()))
		})
	})
}

func TestConcurrentKernelWaitsAreInTheStallReport(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg, network := overReorder(m.cfg, reorder.Options{})
		met := kernelMeeting(2)
		m.run(t, 2, cfg, func(pe *PE) {
			ctx := t.Context()
			words := kernelPair[uint64](t, pe, 4)
			if met(); pe.Rank() == 0 {
				check(words[Device].CopyIn(2, []uint64{5}))
				network.Hold(1)
				check(words[Host].P(1, 0, 1))
				script := m.play(pe, m.widest(),
					[]kernelStep{kernelWaitFor(kernelAddress(words[Device], 2), 77)},
					[]kernelStep{{op: kernelQuiet}},
					[]kernelStep{{op: kernelGet, pe: 1, dest: kernelAddress(words[Host], 0), source: m.global(8), bytes: 8}})
				eventually(func() string { return pe.StallReport(ctx) }, "thread 0: wait at offset 16 of a device heap", "for == 77, last seen as 5, for ",
					"wait for puts to complete", "get or atomic, waiting for PE 1", "1 answers awaited")
				network.Resume(1)
				check(words[Device].P(0, 2, 77))
				script.verify()
			}
			check(pe.Barrier(ctx))
		})
	})
}

const kernelOutliveSource = `
#include <warprail/shmem.cuh>
// Keeps storing to pe, and then waits for a word of its own.
extern "C" __global__ void outlive(warprail::Context ctx, warprail_u64* words, int pe, int rounds, int* status) {
  for (int i = 0; i < rounds && shmem_status(ctx) == WARPRAIL_OK; ++i) {
    shmem_p(ctx, words + 1, 1ull, pe);
    __nanosleep(100000);
  }
  shmem_signal_add(ctx, words, 1, pe);
  shmem_signal_wait_until(ctx, words, SHMEM_CMP_GE, 1);
  *status = shmem_status(ctx);
}`

func init() {
	scenarios["rank 0 dies under kernels"] = func(ctx context.Context, pe *PE) {
		d := must(pe.GPU())
		kernel, stream := must(must(d.Compile(kernelOutliveSource)).Kernel("outlive")), must(d.NewStream())
		status, words := must(gpu.AllocHost[int32](d, 1)), must(Alloc[uint64](ctx, pe, 2, Device))
		if pe.Rank() == 0 {
			time.Sleep(300 * time.Millisecond)
			check(unix.Kill(os.Getpid(), unix.SIGKILL))
		}
		start := time.Now()
		check(kernel.Launch(stream, kernelAlone, pe.Context(), words, int32(0), int32(50000*(pe.Rank()-1)), status))
		check(stream.Synchronize(ctx))
		expect(status.Slice()[0] == 3 && time.Since(start) < 2300*time.Millisecond, "status %d after %v", status.Slice()[0], time.Since(start))
		expectError(pe.Acknowledge(), ErrPeerLost, 0)

		words = survive(pe, func() (*Array[uint64], error) { return Alloc[uint64](ctx, pe, 2, Device) })
		check(kernel.Launch(stream, kernelAlone, pe.Context(), words, int32(3-pe.Rank()), int32(1), status))
		check(stream.Synchronize(ctx))
		expect(status.Slice()[0] == 0, "between the survivors the status is %d", status.Slice()[0])
		check(words.Free(ctx))
		check(pe.Close())
	}
}

func TestConcurrentKernelsOutliveAKilledProcess(t *testing.T) {
	withGPU(t, Config{})
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		output, failed := spawn(t, 3, "rank 0 dies under kernels", func(int) []string {
			return []string{"WARPRAIL_GPU=auto", "WARPRAIL_TRANSPORT=" + transport}
		})
		if failed != 1 {
			t.Errorf("%s: %d processes failed:\n%s", transport, failed, output)
		}
	}
}
