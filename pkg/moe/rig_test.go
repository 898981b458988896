package moe

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/moeref"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// The tests named TestExchange run on a GPU. Without one they run over the mock driver, where g++ builds
// the kernels, a thread plays each block, and a launch returns when its kernel has ended.

var (
	//go:embed testdata/own.cu
	ownSource string
	mocked    = os.Getenv("MOE_TEST_MOCKED")
	ctx       = context.Background()
)

func TestOverTheMockDriver(t *testing.T) {
	if _, err := cudrv.Describe(0); err == nil {
		t.Skip("there is a GPU")
	}
	cudatest.Rerun(t, "^TestExchange", "MOE_TEST_MOCKED=1", "MOCK_CUDA_SMS=16", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// failure ends a PE's body.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// tools launches the tests' own kernels.
var tools = sync.OnceValues(func() (func(kernel string, s *gpu.Stream, blocks int, args ...any) error, error) {
	dev, err := gpu.Open(0)
	if err != nil {
		return nil, err
	}
	if mocked != "" {
		module, err := hostkernel.Compile(source + moeref.Experts + ownSource)
		launch := func(kernel string, _ *gpu.Stream, blocks int, args ...any) error {
			var packed [][]byte
			for _, arg := range args {
				if a, ok := arg.(gpu.Arg); ok {
					packed = append(packed, must(a.KernelArg(dev)))
				} else {
					packed = append(packed, must(binary.Append(nil, binary.NativeEndian, arg)))
				}
			}
			return module.Run(kernel, blocks, packed...)
		}
		load = func(*gpu.Device) (program, error) { return program{launch, func() error { return nil }}, nil }
		return launch, err
	}
	var module *gpu.Module
	var compiling errgroup.Group
	compiling.Go(func() (err error) { module, err = dev.Compile(moeref.Experts + ownSource); return err })
	compiling.Go(func() error { _, err := load(dev); return err })
	return func(kernel string, s *gpu.Stream, blocks int, args ...any) error {
		return must(module.Kernel(kernel)).Launch(s, gpu.Shape{Grid: blocks, Block: 160}, args...)
	}, compiling.Wait()
})

// member is one PE of a test.
type member struct {
	*Exchange
	layer        moeref.Layer
	stream       *gpu.Stream
	tokens, sums *gpu.Buffer[shmem.BFloat16]
	experts      *gpu.Buffer[int32]
	weights      *gpu.Buffer[float32]
	launch       func(kernel string, s *gpu.Stream, blocks int, args ...any) error
}

func needGPU(t *testing.T) {
	t.Helper()
	_, err := tools()
	testenv.Need(t, "gpu", err)
}

func jobConfig(transport string) shmem.Config {
	return shmem.Config{Transport: testenv.Transport(transport), GPU: "0", HeapSize: 64 << 20, HostHeapSize: 1 << 20, Timeout: 20 * time.Second}
}

func configOf(l moeref.Layer, sms int) Config {
	return Config{Experts: l.Experts, TopK: l.TopK, Hidden: l.Hidden, MaxTokens: l.MaxTokens, FP8: l.FP8, SMs: sms}
}

func guarded(body func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	body()
	return nil
}

func join(pe *shmem.PE, l moeref.Layer, sms int) *member {
	dev := must(pe.GPU())
	return &member{
		layer: l, stream: must(dev.NewStream()), launch: must(tools()),
		tokens: must(gpu.Alloc[shmem.BFloat16](dev, l.MaxTokens*l.Hidden)), sums: must(gpu.Alloc[shmem.BFloat16](dev, l.MaxTokens*l.Hidden)),
		experts: must(gpu.Alloc[int32](dev, l.MaxTokens*l.TopK)), weights: must(gpu.Alloc[float32](dev, l.MaxTokens*l.TopK)),
		Exchange: must(New(ctx, pe, configOf(l, sms))),
	}
}

// run gives each PE a heap of just the size that HeapSize names.
func run(cfg shmem.Config, l moeref.Layer, sms int, body func(m *member)) error {
	cfg.HeapSize = must(configOf(l, sms).HeapSize(l.PEs))
	return shmem.Run(ctx, l.PEs, cfg, func(pe *shmem.PE) error {
		return guarded(func() {
			m := join(pe, l, sms)
			body(m)
			check(errors.Join(m.Close(ctx), m.stream.Close(), m.tokens.Free(), m.sums.Free(), m.experts.Free(), m.weights.Free()))
		})
	})
}

func onTransports(t *testing.T, l moeref.Layer, sms int, body func(m *member)) {
	needGPU(t)
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		if err := run(jobConfig(transport), l, sms, body); err != nil {
			t.Errorf("%s, %+v: %v", transport, l, err)
		}
	}
}

// batches draws every PE's, with n(rank) tokens.
func batches(l moeref.Layer, seed uint64, n func(rank int) int, route moeref.Router) (all []*moeref.Batch) {
	for rank := range l.PEs {
		all = append(all, l.NewBatch(seed<<16+uint64(rank), n(rank), route))
	}
	return all
}

func full(l moeref.Layer) func(int) int { return func(int) int { return l.MaxTokens } }

// load copies this PE's batch in, and poisons the sums.
func (m *member) load(all []*moeref.Batch) *moeref.Batch {
	b := all[m.pe.Rank()]
	poison := make([]shmem.BFloat16, m.sums.Len())
	for i := range poison {
		poison[i] = 0xdead
	}
	check(errors.Join(m.tokens.CopyIn(0, b.Tokens), m.experts.CopyIn(0, b.Experts), m.weights.CopyIn(0, b.Weights), m.sums.CopyIn(0, poison)))
	return b
}

func (m *member) compute() { check(m.launch("experts", m.stream, 3, m.Exchange)) }

func (m *member) queueRound(n int, apart bool) {
	if !apart {
		check(m.Dispatch(m.stream, m.tokens, m.experts, n))
		m.compute()
		check(m.Combine(m.stream, m.sums, m.weights, n))
		return
	}
	check(m.DispatchSend(m.stream, m.tokens, m.experts, n))
	check(m.DispatchReceive(m.stream))
	m.compute()
	check(m.CombineSend(m.stream))
	check(m.CombineReceive(m.stream, m.sums, m.weights, n))
}

func (m *member) verify(all []*moeref.Batch) {
	want := m.layer.Sums(all[m.pe.Rank()])
	for len(want) < m.sums.Len() {
		want = append(want, 0xdead)
	}
	check(m.layer.Delivery(all, m.pe.Rank()).Compare(m.Tokens, m.Scales, m.Sources, m.Counts, m.Offsets))
	check(moeref.Compare("sums", m.sums, want))
}

func (m *member) round(all []*moeref.Batch, apart bool) {
	m.queueRound(m.load(all).N, apart)
	check(m.Wait(ctx, m.stream))
	m.verify(all)
}

func expect(err, kind error, text string) {
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		check(fmt.Errorf("got the error %q, and want %q with %q", fmt.Sprint(err), fmt.Sprint(kind), text))
	}
}
