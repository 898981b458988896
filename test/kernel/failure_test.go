package kernel_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestKernelLanesThatWanderApartAllFinish(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg := m.Hostile()
		cfg.Timeout = 10 * time.Second
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			shape, word := gpu.Shape{Grid: m.Pick(8, 32), Block: 1024}, Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Host))
			adds, at := kerneltest.Pinned[uint32](m.Machine, shape.Grid*m.Pick(1, shape.Block))
			m.Start("wander", shape, pe.Context(), word, at)()
			Check(pe.Quiet(t.Context()))
			var want uint64
			for _, n := range adds {
				want += uint64(n)
			}
			Expect(want > 0 && word.Local()[0] == want, "%d of %d adds arrived", word.Local()[0], want)
		})
	})
}

func TestKernelFenceCommandOrdersDirectStores(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Config, func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 20, shmem.Device))
			m.Start("overwrite", kerneltest.OneThread, pe.Context(), words, int32(words.Len()))()
			Check(pe.Quiet(t.Context()))
			ExpectEqual("the words", Contents(words), slices.Repeat([]uint64{2}, words.Len()))
		})
	})
}

func TestConcurrentKernelWaitsAreInTheStallReport(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		cfg, network := OverReorder(m.Config, reorder.Options{})
		met := NewBarrier(2)
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			words := AllocPair[uint64](t, pe, 4)
			met()
			if pe.Rank() == 0 {
				Check(words[shmem.Device].CopyIn(2, []uint64{5}))
				network.Hold(1)
				Check(words[shmem.Host].P(1, 0, 1))
				script := m.play(pe, m.widest(),
					[]kernelStep{kernelWaitFor(kerneltest.Address(words[shmem.Device], 2), 77)},
					[]kernelStep{{op: kernelQuiet}},
					[]kernelStep{{op: kernelGet, pe: 1, dest: kerneltest.Address(words[shmem.Host], 0), source: m.Global(8), bytes: 8}})
				Eventually(func() string { return pe.StallReport(ctx) }, "thread 0: wait at offset 16 of a device heap", "for == 77, last seen as 5, for ",
					"wait for puts to complete", "get or atomic, waiting for PE 1", "1 responses awaited")
				network.Resume(1)
				Check(words[shmem.Device].P(0, 2, 77))
				script.verify()
			}
			Check(pe.Barrier(ctx))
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

// TestAsProcess is one PE of a scenario, when another test has started it as that.
func TestAsProcess(t *testing.T) { RunScenario(t, scenarios, "") }

var scenarios = Scenarios{
	"rank 0 dies under kernels": func(ctx context.Context, pe *shmem.PE) {
		d := Must(pe.GPU())
		kernel, stream := Must(Must(d.Compile(kernelOutliveSource)).Kernel("outlive")), Must(d.NewStream())
		status, words := Must(gpu.AllocHost[int32](d, 1)), Must(shmem.Alloc[uint64](ctx, pe, 2, shmem.Device))
		if pe.Rank() == 0 {
			time.Sleep(300 * time.Millisecond)
			Check(unix.Kill(os.Getpid(), unix.SIGKILL))
		}
		start := time.Now()
		Check(kernel.Launch(stream, kerneltest.OneThread, pe.Context(), words, int32(0), int32(50000*(pe.Rank()-1)), status))
		Check(stream.Synchronize(ctx))
		Expect(ring.Status(status.Slice()[0]) == ring.PeerLost && time.Since(start) < 2300*time.Millisecond, "status %d after %v", status.Slice()[0], time.Since(start))
		ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 0)

		words = Survive(pe, func() (*shmem.Array[uint64], error) { return shmem.Alloc[uint64](ctx, pe, 2, shmem.Device) })
		Check(kernel.Launch(stream, kerneltest.OneThread, pe.Context(), words, int32(3-pe.Rank()), int32(1), status))
		Check(stream.Synchronize(ctx))
		Expect(status.Slice()[0] == 0, "between the survivors the status is %d", status.Slice()[0])
		Check(words.Free(ctx))
		Check(pe.Close())
	},
}

func TestConcurrentKernelsOutliveAKilledProcess(t *testing.T) {
	WithGPU(t, Config{})
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		output, failed := Spawn(t, 3, "rank 0 dies under kernels", func(int) []string {
			return []string{"WARPRAIL_GPU=auto", "WARPRAIL_TRANSPORT=" + transport}
		})
		if failed != 1 {
			t.Errorf("%s: %d processes failed:\n%s", transport, failed, output)
		}
	}
}
