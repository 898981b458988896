package shmem_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestGPUDirectIsProbedAndReported(t *testing.T) {
	const n = 1<<20 + 3
	for _, c := range []struct {
		offer         standin.RDMA
		setting, path string
		reason        []string
	}{
		{standin.RDMA{DMABuf: true, PeerMemory: true}, "", "gpudirect", []string{"dma-buf"}},
		{standin.RDMA{PeerMemory: true, Unordered: true}, "ON", "gpudirect", []string{"peer memory"}},
		{standin.RDMA{}, "auto", "staged", []string{"by dma-buf", "open kernel modules", "no peer-memory module"}},
		{standin.RDMA{DMABuf: true}, "off", "staged", []string{"off"}},
	} {
		t.Run(fmt.Sprintf("%+v,%s", c.offer, c.setting), func(t *testing.T) {
			cfg, gpu := OverGPUDirect(t, Small(), c.offer)
			cfg.Logger = slog.New(slog.DiscardHandler)
			cfg.GPUDirect, cfg.HeapSize = c.setting, 3<<20+256
			RunJob(t, 2, cfg, func(pe *shmem.PE) {
				route := Must(pe.Route(1-pe.Rank(), shmem.Device))
				for _, word := range c.reason {
					Expect(route.Path == c.path && strings.Contains(route.Reason, word), "route %+v lacks %q", route, word)
				}
				src, dst := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device)), Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device))
				Check(src.CopyIn(0, Noise(uint64(pe.Rank()), n)))
				Check(pe.Barrier(t.Context()))
				copies := gpu.Copies.Load()
				Check(pe.Barrier(t.Context()))
				Check(dst.PutFrom(1-pe.Rank(), 0, src, 0, n))
				Check(pe.Barrier(t.Context()))
				copies = gpu.Copies.Load() - copies
				Check(pe.Barrier(t.Context()))
				ExpectEqual("data", Contents(dst), Noise(uint64(1-pe.Rank()), n))
				direct := copies == 0 && gpu.Landed.Load() == 2*n
				Expect(direct == (c.path == "gpudirect"), "%d copies, and the NIC wrote %d bytes", copies, gpu.Landed.Load())
			})
		})
	}
}

func TestLongCollectivesStayInDeviceMemoryWithGPUDirect(t *testing.T) {
	const pes, n = 4, 300_001
	for name, c := range map[string]struct {
		hosts  string
		direct bool
	}{"apart": {"abcd", true}, "pairs": {"aabb", true}, "staged on some": {"abcd", false}} {
		t.Run(name, func(t *testing.T) {
			cfg, gpu := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true, Unordered: true})
			cfg.HeapSize = 8 << 20
			if !c.direct {
				cfg = StagedOnOddRanks(cfg)
			}
			RunJob(t, pes, onHosts(cfg, c.hosts), func(pe *shmem.PE) {
				data, mine, want := Must(shmem.Alloc[int32](t.Context(), pe, n, shmem.Device)), make([]int32, n), make([]int32, n)
				for round := range int32(3) {
					for i := range int32(n) {
						mine[i], want[i] = (i+round)*int32(pe.Rank()+1), (i+round)*pes*(pes+1)/2
					}
					Check(data.CopyIn(0, mine))
					Check(pe.World().Do(t.Context(), shmem.AllReduce(data.Span(0, n), data.Span(0, n), shmem.Sum)))
					ExpectEqual("the sums", Contents(data), want)
				}
			})
			if landed := gpu.Landed.Load(); (landed > 4*n) != c.direct {
				t.Errorf("the NIC wrote %d bytes of device memory", landed)
			}
		})
	}
}

func TestGPUDirectOnDemandFailsWithTheReason(t *testing.T) {
	cfg, _ := WithStandIn(t, OverFabric(t, Small(), "fabric:tcp"))
	cfg.GPUDirect = "on"
	err := TryJob(t.Context(), 2, cfg, func(*shmem.PE) error { return nil })
	if !errors.Is(err, shmem.ErrNotSupported) || !strings.Contains(err.Error(), "fabric:tcp moves data with the CPU") {
		t.Fatalf("got %v", err)
	}
}
