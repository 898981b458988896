// Package shmemtest is the rig of the suites that run whole jobs: configurations with stand-in GPUs and
// networks, assertions for the body of a PE, and streams of either kind of GPU. Suites import it with a dot.
package shmemtest

import (
	"context"
	"flag"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var (
	onlyTransports = flag.String("transports", "", "run the suite over just these transports, separated by commas; each must work")
	onlyRails      = flag.Int("rails", 0, "with -transports, the number of rails")
)

// TransportsNamed reports whether the flag -transports was given.
func TransportsNamed() bool { return *onlyTransports != "" }

// Config is a job's settings, and the stand-ins that replace parts of its PEs.
type Config struct {
	shmem.Config
	Hooks core.Hooks
}

// TryJob is shmem.Run with the stand-ins, and with testenv.Transport.
func TryJob(ctx context.Context, n int, cfg Config, body func(pe *shmem.PE) error) error {
	if cfg.GPU != "none" || cfg.Hooks.GPU != nil {
		cfg.Transport = testenv.Transport(cfg.Transport)
	}
	return shmem.Run(core.WithHooks(ctx, cfg.Hooks), n, cfg.Config, body)
}

// Scaled is n, or a fifth of it under -short or the race detector.
func Scaled(n int) int {
	if testing.Short() || race.Enabled {
		return n / 5
	}
	return n
}

// Hostile is a fabric that does all that a fabric may. Its seed is testenv.Seed, which the test logs.
func Hostile(t testing.TB) reorder.Options { return HostileWithSeed(testenv.Seed(t)) }

// HostileWithSeed is Hostile for a caller that has a seed.
func HostileWithSeed(seed uint64) reorder.Options {
	return reorder.Options{
		Seed: seed, MaxDelay: 200 * time.Microsecond, LargeWriteDelay: time.Millisecond,
		MaxTransfer: 64 << 10, MaxSend: 8 << 10, RefuseRate: 0.1,
	}
}

// Small is the base of the tests' configurations.
func Small() Config {
	return Config{Config: shmem.Config{HeapSize: 32 << 20, HostHeapSize: 32 << 20, Timeout: 30 * time.Second, GPU: "none"}}
}

// OverReorder puts a job of up to 64 PEs on a new test network, on which an endpoint's index is
// its PE's rank.
func OverReorder(cfg Config, opt reorder.Options) (Config, *reorder.Network) {
	network := reorder.New(opt)
	var mu sync.Mutex
	var opened []transport.Endpoint
	cfg.Hooks.Endpoint = func(rank int) transport.Endpoint {
		mu.Lock()
		defer mu.Unlock()
		for len(opened) <= rank {
			opened = append(opened, network.Open())
		}
		return opened[rank]
	}
	return cfg, network
}

// Mixed has ranks 2k and 2k+1 map each other, and reach the rest over cfg's test network, or else TCP.
func Mixed(cfg Config) Config {
	cfg.Transport, cfg.Hooks.Host = "auto", func(rank int) string { return strconv.Itoa(rank / 2) }
	return cfg
}

// OverFabric puts a job on a libfabric provider.
func OverFabric(t testing.TB, cfg Config, name string) Config {
	t.Helper()
	spec, err := backend.Parse(name)
	if err != nil {
		t.Fatal(err)
	}
	endpoint, err := backend.Open(spec, backend.Options{})
	testenv.Need(t, "fabric", err)
	if err := endpoint.Close(); err != nil {
		t.Fatal(err)
	}
	cfg.Transport = name
	return cfg
}

// WithStandIn gives every PE a stand-in GPU, and checks at the end that all was given back.
func WithStandIn(t testing.TB, cfg Config) (Config, *standin.GPU) {
	gpu := &standin.GPU{}
	cfg.Hooks.GPU = func(int) device.GPU { return gpu }
	t.Cleanup(func() {
		if live := gpu.Live(); live != 0 && !t.Failed() {
			t.Errorf("%d of the GPU's resources were not released", live)
		}
	})
	return cfg, gpu
}

// WithStandIns shares out several stand-in GPUs by rank.
func WithStandIns(t testing.TB, cfg Config, gpus []*standin.GPU) Config {
	cfg.Hooks.GPU = func(rank int) device.GPU { return gpus[rank%len(gpus)] }
	t.Cleanup(func() {
		for i, gpu := range gpus {
			if live := gpu.Live(); live != 0 && !t.Failed() {
				t.Errorf("%d of GPU %d's resources were not released", live, i)
			}
		}
	})
	return cfg
}

// WithGPU gives every PE the real GPU, or skips the test.
func WithGPU(t testing.TB, cfg Config) Config {
	t.Helper()
	_, err := cudrv.Count()
	testenv.Need(t, "gpu", err)
	cfg.GPU = "0"
	return cfg
}

// EachTransport runs a test, for one job, over the hostile fabric, mapped PEs, a mix of the two, and
// the real fabrics.
func EachTransport(t *testing.T, base Config, test func(t *testing.T, cfg Config)) {
	if *onlyTransports != "" {
		for name := range strings.SplitSeq(*onlyTransports, ",") {
			cfg := base
			cfg.Transport, cfg.Rails, cfg.Timeout = name, strconv.Itoa(max(*onlyRails, 1)), 2*time.Minute
			t.Run(name, func(t *testing.T) { test(t, cfg) })
		}
		return
	}
	t.Run("reorder", func(t *testing.T) {
		cfg, _ := OverReorder(base, Hostile(t))
		test(t, cfg)
	})
	t.Run("ipc", func(t *testing.T) {
		cfg := base
		cfg.Transport = "ipc"
		test(t, cfg)
	})
	t.Run("pairs", func(t *testing.T) {
		cfg, _ := OverReorder(base, Hostile(t))
		test(t, Mixed(cfg))
	})
	for _, name := range []string{"fabric:tcp", "fabric:shm"} {
		t.Run(name, func(t *testing.T) { test(t, OverFabric(t, base, name)) })
	}
	t.Run("rails", func(t *testing.T) {
		cfg := OverFabric(t, base, "fabric:tcp")
		cfg.Rails, cfg.RailPolicy = "3", "round-robin"
		test(t, cfg)
	})
}

// Everywhere is EachTransport with device heaps, on the stand-in (staged, with GPUDirect, as several
// GPUs and with GDRCopy), and on a real GPU.
func Everywhere(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Run("standin", func(t *testing.T) {
		cfg, _ := WithStandIn(t, Small())
		EachTransport(t, cfg, test)
	})
	if *onlyTransports != "" {
		return
	}
	t.Run("gpudirect", func(t *testing.T) {
		cfg, _ := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true, Unordered: true})
		test(t, cfg)
	})
	t.Run("mixed", func(t *testing.T) {
		cfg, _ := OverGPUDirect(t, Small(), standin.RDMA{PeerMemory: true})
		test(t, StagedOnOddRanks(cfg))
	})
	t.Run("gpus", func(t *testing.T) { test(t, WithStandIns(t, Small(), standin.Several(3))) })
	t.Run("gdrcopy", func(t *testing.T) {
		gdrcopytest.Use(t)
		cfg, _ := WithStandIn(t, Small())
		cfg, _ = OverReorder(cfg, Hostile(t))
		test(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { EachTransport(t, WithGPU(t, Small()), test) })
}

// RunJob runs a job whose bodies fail through Check, Must and Expect.
func RunJob(t *testing.T, n int, cfg Config, body func(pe *shmem.PE)) {
	t.Helper()
	if err := TryJob(t.Context(), n, cfg, Guarded(body)); err != nil {
		t.Fatal(err)
	}
}

// WithOpenGPU is WithGPU for a job whose timeout is too short for the driver to start in.
func WithOpenGPU(t *testing.T, cfg Config) Config {
	cfg = WithGPU(t, cfg)
	if _, err := gpu.Open(0); err != nil {
		t.Fatal(err)
	}
	return cfg
}

// OverGPUDirect puts a job on a hostile network that reaches a stand-in GPU.
func OverGPUDirect(t testing.TB, cfg Config, offer standin.RDMA) (Config, *standin.GPU) {
	cfg, gpu := WithStandIn(t, cfg)
	gpu.RDMA = offer
	network := Hostile(t)
	network.GPU = gpu
	cfg, _ = OverReorder(cfg, network)
	return cfg, gpu
}

// hostOnly hides an endpoint's GPUDirect.
type hostOnly struct{ transport.Endpoint }

// StagedOnOddRanks makes a job in which only every other PE has GPUDirect.
func StagedOnOddRanks(cfg Config) Config {
	open := cfg.Hooks.Endpoint
	cfg.Logger = slog.New(slog.DiscardHandler) // each staged PE warns
	cfg.Hooks.Endpoint = func(rank int) transport.Endpoint {
		if rank%2 == 1 {
			return hostOnly{open(rank)}
		}
		return open(rank)
	}
	return cfg
}
