package shmem_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/pkg/shmem"
)

// directEndpoint is what the test network's endpoints are.
type directEndpoint interface {
	transport.Endpoint
	transport.DeviceRegistrar
}

// putsArrive has each of two PEs write to the other's new device memory.
func putsArrive(t *testing.T, pe *shmem.PE, n int) {
	src, dst := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device)), Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device))
	Check(src.CopyIn(0, Noise(uint64(pe.Rank()), n)))
	Check(pe.Barrier(t.Context()))
	Check(dst.PutFrom(1-pe.Rank(), 0, src, 0, n))
	Check(pe.Barrier(t.Context()))
	ExpectEqual("data", Contents(dst), Noise(uint64(1-pe.Rank()), n))
}

func TestDMABufCanBeTurnedOff(t *testing.T) {
	for setting, method := range map[string]string{
		config.EnvDMABuf + "= Off\r": "peer memory", "NCCL_DMABUF_ENABLE=0": "peer memory", "NCCL_DMABUF_ENABLE=1": "dma-buf",
		"NVSHMEM_IB_DISABLE_DMABUF=true": "peer memory", "NVSHMEM_IB_DISABLE_DMABUF=0": "dma-buf", "OFI_NCCL_DISABLE_DMABUF=1": "peer memory",
	} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
			cfg, _ := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true, PeerMemory: true})
			RunJob(t, 2, cfg, func(pe *shmem.PE) {
				route := Must(pe.Route(1-pe.Rank(), shmem.Device))
				Expect(strings.Contains(route.Reason, method), "route %+v lacks %q", route, method)
			})
		})
	}
}

// graceGPU says that it orders a NIC's writes, and its driver flushes nothing.
type graceGPU struct{ *standin.GPU }

func (graceGPU) OverC2C() bool    { return true }
func (graceGPU) FlushRDMA() error { return nil }

func (g graceGPU) PrepareRDMA(address uint64) (flush bool, err error) {
	_, err = g.GPU.PrepareRDMA(address)
	return false, err
}

// pcieEndpoint pushes the NIC's earlier writes into the GPU ahead of a read.
type pcieEndpoint struct {
	directEndpoint
	gpu *standin.GPU
}

func (e pcieEndpoint) Post(ops []transport.Op) (int, error) {
	if ops[0].Kind == transport.Read {
		Check(e.gpu.FlushRDMA())
	}
	return e.directEndpoint.Post(ops)
}

func TestGraceHostsFlushWithARead(t *testing.T) {
	const pes = 2
	cfg, gpu := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true, Unordered: true})
	cfg.Hooks.GPU = func(int) device.GPU { return graceGPU{gpu} }
	open := cfg.Hooks.Endpoint
	cfg.Hooks.Endpoint = func(index int) transport.Endpoint {
		if index < pes {
			return open(index)
		}
		return pcieEndpoint{open(index).(directEndpoint), gpu}
	}
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		putsArrive(t, pe, 1<<20)
		route := Must(pe.Route(1-pe.Rank(), shmem.Device))
		Expect(route.Path == "gpudirect" && strings.Contains(route.Reason, "flushed by a read"), "route %+v", route)
	})
}

// crowdedEndpoint refuses device memory while refusals is positive.
type crowdedEndpoint struct {
	directEndpoint
	refusals *atomic.Int32
}

func (e crowdedEndpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if e.refusals.Add(-1) >= 0 {
		return nil, fmt.Errorf("%w: BAR1 is full", errs.ErrNotSupported)
	}
	return e.directEndpoint.RegisterDevice(m)
}

func TestGDRCopyMakesRoomForTheNIC(t *testing.T) {
	gdrcopytest.Use(t)
	cfg, _ := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true})
	var log bytes.Buffer
	cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	var refusals [2]atomic.Int32
	open := cfg.Hooks.Endpoint
	cfg.Hooks.Endpoint = func(rank int) transport.Endpoint {
		return crowdedEndpoint{open(rank).(directEndpoint), &refusals[rank]}
	}
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		refusals[pe.Rank()].Store(2) // one for each method
		putsArrive(t, pe, 4<<20)
	})
	if !strings.Contains(log.String(), "make room for the NIC") {
		t.Errorf("the log is %q", log.String())
	}
}
