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

func TestGPUDirectOnDemandFailsWithTheReason(t *testing.T) {
	cfg, _ := WithStandIn(t, OverFabric(t, Small(), "fabric:tcp"))
	cfg.GPUDirect = "on"
	err := TryJob(t.Context(), 2, cfg, func(*shmem.PE) error { return nil })
	if !errors.Is(err, shmem.ErrNotSupported) || !strings.Contains(err.Error(), "fabric:tcp moves data with the CPU") {
		t.Fatalf("got %v", err)
	}
}
