package shmem

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

var (
	onlyTransports = flag.String("transports", "", "run the suite over just these transports, separated by commas; each must work")
	onlyRails      = flag.Int("rails", 0, "with -transports, the number of rails")
)

// TestMain narrows a run with -transports to the tests that use them, unless -run says otherwise.
func TestMain(m *testing.M) {
	flag.Parse()
	if tests := flag.Lookup("test.run").Value; *onlyTransports != "" && tests.String() == "" {
		check(tests.Set("^Test(PutFromAny|NonBlocking|SignalFollows|CountOfSignals|FencedPuts|ManyProducers|SmallPuts|" +
			"GetFromAny|AtomicsOfAllPEs|RegisteredMemory|BarriersOrder|CloseDelivers|PeerThatCloses|HostTrafficPasses)"))
	}
	m.Run()
}

// scaled is n, or a fifth of it under -short or the race detector.
func scaled(n int) int {
	if testing.Short() || raceEnabled {
		return n / 5
	}
	return n
}

// hostile is a fabric that does all that a fabric may.
var hostile = reorder.Options{
	Seed: 1, MaxDelay: 200 * time.Microsecond, LargeWriteDelay: time.Millisecond,
	MaxTransfer: 64 << 10, MaxSend: 8 << 10, RefuseRate: 0.1,
}

// small is the base of the tests' configurations.
func small() Config {
	return Config{HeapSize: 32 << 20, HostHeapSize: 32 << 20, Timeout: 30 * time.Second, GPU: "none"}
}

// overReorder puts a job of up to 64 PEs on a new test network, on which an endpoint's index is
// its PE's rank.
func overReorder(cfg Config, opt reorder.Options) (Config, *reorder.Network) {
	network := reorder.New(opt)
	var mu sync.Mutex
	var opened []transport.Endpoint
	cfg.rig.endpoint = func(rank int) transport.Endpoint {
		mu.Lock()
		defer mu.Unlock()
		for len(opened) <= rank {
			opened = append(opened, network.Open())
		}
		return opened[rank]
	}
	return cfg, network
}

// mixed has ranks 2k and 2k+1 map each other, and reach the rest over cfg's test network, or else TCP.
func mixed(cfg Config) Config {
	cfg.Transport, cfg.rig.host = "auto", func(rank int) string { return strconv.Itoa(rank / 2) }
	return cfg
}

// overFabric puts a job on a libfabric provider.
func overFabric(t testing.TB, cfg Config, name string) Config {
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

// withStandIn gives every PE a stand-in GPU, and checks at the end that all was given back.
func withStandIn(t testing.TB, cfg Config) (Config, *standin.GPU) {
	gpu := &standin.GPU{}
	cfg.rig.gpu = gpu
	t.Cleanup(func() {
		if live := gpu.Live(); live != 0 && !t.Failed() {
			t.Errorf("%d of the GPU's resources were not released", live)
		}
	})
	return cfg, gpu
}

// withStandIns shares out several stand-in GPUs by rank.
func withStandIns(t testing.TB, cfg Config, gpus []*standin.GPU) Config {
	cfg.rig.gpuOf = func(rank int) device.GPU { return gpus[rank%len(gpus)] }
	t.Cleanup(func() {
		for i, gpu := range gpus {
			if live := gpu.Live(); live != 0 && !t.Failed() {
				t.Errorf("%d of GPU %d's resources were not released", live, i)
			}
		}
	})
	return cfg
}

// withGPU gives every PE the real GPU, or skips the test.
func withGPU(t testing.TB, cfg Config) Config {
	t.Helper()
	_, err := cudrv.Count()
	testenv.Need(t, "gpu", err)
	cfg.GPU = "0"
	return cfg
}

// eachTransport runs a test, for one job, over the hostile fabric, mapped PEs, a mix of the two, and
// the real fabrics.
func eachTransport(t *testing.T, base Config, test func(t *testing.T, cfg Config)) {
	if *onlyTransports != "" {
		for name := range strings.SplitSeq(*onlyTransports, ",") {
			cfg := base
			cfg.Transport, cfg.Rails, cfg.Timeout = name, strconv.Itoa(max(*onlyRails, 1)), 2*time.Minute
			t.Run(name, func(t *testing.T) { test(t, cfg) })
		}
		return
	}
	t.Run("reorder", func(t *testing.T) {
		cfg, _ := overReorder(base, hostile)
		test(t, cfg)
	})
	t.Run("ipc", func(t *testing.T) {
		cfg := base
		cfg.Transport = "ipc"
		test(t, cfg)
	})
	t.Run("pairs", func(t *testing.T) {
		cfg, _ := overReorder(base, hostile)
		test(t, mixed(cfg))
	})
	for _, name := range []string{"fabric:tcp", "fabric:shm"} {
		t.Run(name, func(t *testing.T) { test(t, overFabric(t, base, name)) })
	}
	t.Run("rails", func(t *testing.T) {
		cfg := overFabric(t, base, "fabric:tcp")
		cfg.Rails, cfg.RailPolicy = "3", "round-robin"
		test(t, cfg)
	})
}

// everywhere is eachTransport with device heaps, on the stand-in (staged, with GPUDirect, as several
// GPUs and with GDRCopy), and on a real GPU.
func everywhere(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Run("standin", func(t *testing.T) {
		cfg, _ := withStandIn(t, small())
		eachTransport(t, cfg, test)
	})
	if *onlyTransports != "" {
		return
	}
	t.Run("gpudirect", func(t *testing.T) {
		cfg, _ := overGPUDirect(t, small(), standin.RDMA{DMABuf: true, Unordered: true})
		test(t, cfg)
	})
	t.Run("mixed", func(t *testing.T) {
		cfg, _ := overGPUDirect(t, small(), standin.RDMA{PeerMemory: true})
		test(t, stagedOnOddRanks(cfg))
	})
	t.Run("gpus", func(t *testing.T) { test(t, withStandIns(t, small(), standin.Several(3))) })
	t.Run("gdrcopy", func(t *testing.T) {
		gdrcopytest.Use(t)
		cfg, _ := withStandIn(t, small())
		cfg, _ = overReorder(cfg, hostile)
		test(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { eachTransport(t, withGPU(t, small()), test) })
}

// failure carries an error out of a PE's body.
type failure struct{ error }

// run runs a job whose bodies fail through check, must and expect.
func run(t *testing.T, n int, cfg Config, body func(pe *PE)) {
	t.Helper()
	if err := Run(t.Context(), n, cfg, guarded(body)); err != nil {
		t.Fatal(err)
	}
}

func guarded(body func(pe *PE)) func(pe *PE) error {
	return func(pe *PE) (err error) {
		defer func() {
			switch r := recover().(type) {
			case nil:
			case failure:
				err = r.error
			default:
				panic(r)
			}
		}()
		body(pe)
		return nil
	}
}

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}

// expectError checks that err matches the sentinel, and names the rank unless that is negative.
func expectError(err, sentinel error, rank int) {
	expect(errors.Is(err, sentinel), "got error %v, want %v", err, sentinel)
	var peer *PeerError
	expect(rank < 0 || errors.As(err, &peer) && peer.Rank == rank, "error %v does not name PE %d", err, rank)
}

// contents returns a copy of this PE's elements.
func contents[T any](a *Array[T]) []T {
	got := make([]T, a.Len())
	check(a.CopyOut(got, 0))
	return got
}

func expectEqual[T comparable](what string, got, want []T) {
	if bytes.Equal(bytesOf(got), bytesOf(want)) { // far quicker under the race detector
		return
	}
	expect(len(got) == len(want), "%s: %d elements, want %d", what, len(got), len(want))
	for i := range want {
		expect(got[i] == want[i], "%s: element %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
	}
}
