package shmem

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/transport"
)

// overGPUDirect puts a job on a hostile network that reaches a stand-in GPU.
func overGPUDirect(t testing.TB, cfg Config, offer standin.RDMA) (Config, *standin.GPU) {
	cfg, gpu := withStandIn(t, cfg)
	gpu.RDMA = offer
	network := hostile
	network.GPU = gpu
	cfg, _ = overReorder(cfg, network)
	return cfg, gpu
}

// hostOnly hides an endpoint's GPUDirect.
type hostOnly struct{ transport.Endpoint }

// stagedOnOddRanks makes a job in which only every other PE has GPUDirect.
func stagedOnOddRanks(cfg Config) Config {
	open := cfg.rig.endpoint
	cfg.Logger = slog.New(slog.DiscardHandler) // each staged PE warns
	cfg.rig.endpoint = func(rank int) transport.Endpoint {
		if rank%2 == 1 {
			return hostOnly{open(rank)}
		}
		return open(rank)
	}
	return cfg
}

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
			cfg, gpu := overGPUDirect(t, small(), c.offer)
			cfg.Logger = slog.New(slog.DiscardHandler)
			cfg.GPUDirect, cfg.HeapSize = c.setting, 3<<20+256
			run(t, 2, cfg, func(pe *PE) {
				route := must(pe.Route(1-pe.Rank(), Device))
				for _, word := range c.reason {
					expect(route.Path == c.path && strings.Contains(route.Reason, word), "route %+v lacks %q", route, word)
				}
				src, dst := must(Alloc[byte](t.Context(), pe, n, Device)), must(Alloc[byte](t.Context(), pe, n, Device))
				check(src.CopyIn(0, noise(uint64(pe.Rank()), n)))
				check(pe.Barrier(t.Context()))
				copies := gpu.Copies.Load()
				check(pe.Barrier(t.Context()))
				check(dst.PutFrom(1-pe.Rank(), 0, src, 0, n))
				check(pe.Barrier(t.Context()))
				copies = gpu.Copies.Load() - copies
				check(pe.Barrier(t.Context()))
				expectEqual("data", contents(dst), noise(uint64(1-pe.Rank()), n))
				direct := copies == 0 && gpu.Landed.Load() == 2*n
				expect(direct == (c.path == "gpudirect"), "%d copies, and the NIC wrote %d bytes", copies, gpu.Landed.Load())
			})
		})
	}
}

func TestGPUDirectOnDemandFailsWithTheReason(t *testing.T) {
	cfg, _ := withStandIn(t, overFabric(t, small(), "fabric:tcp"))
	cfg.GPUDirect = "on"
	err := Run(t.Context(), 2, cfg, func(*PE) error { return nil })
	if !errors.Is(err, ErrNotSupported) || !strings.Contains(err.Error(), "fabric:tcp moves data with the CPU") {
		t.Fatalf("got %v", err)
	}
}
