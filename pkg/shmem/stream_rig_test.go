package shmem

import (
	"context"
	"testing"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/gpu"
)

const streamKernels = `
using u64 = unsigned long long;
extern "C" __global__ void accumulate(u64* dst, const u64* src, u64 n, u64 factor) {
  for (u64 i = threadIdx.x; i < n; i += blockDim.x) dst[i] = dst[i] * factor + src[i];
}
// Block b sets state[2 + b], and stays until state[0] is set. After 10 s it sets state[1] and goes.
extern "C" __global__ void __launch_bounds__(1024, 2) hog(volatile u64* state) {
  if (threadIdx.x == 0) {
    state[2 + blockIdx.x] = 1;
    for (int i = 0; state[0] == 0; i++) {
      if (i == 100000) { state[1] = 1; break; }
      __nanosleep(100000);
    }
  }
  __syncthreads();
}`

// testStream is a stream of the PE's GPU, real or stand-in.
type testStream struct {
	pe     *PE
	real   *gpu.Stream
	module *gpu.Module
	fake   *standin.UserStream
}

// newTestStream may load kernels, so a barrier must come before any stream waits.
func newTestStream(pe *PE) *testStream {
	if fake, ok := pe.memory.GPU().(*standin.GPU); ok {
		return &testStream{pe: pe, fake: fake.NewUserStream()}
	}
	return &testStream{pe: pe, real: must(pe.device.NewStream()), module: must(pe.device.Compile(streamKernels))}
}

func (s *testStream) close() {
	if s.fake != nil {
		check(s.fake.Close())
		return
	}
	check(s.real.Close())
	check(s.module.Close())
}

func (s *testStream) postList(l *List) error {
	if s.fake != nil {
		return l.post(s.fake, scope(unsafe.Pointer(s.fake)))
	}
	return l.Post(s.real)
}

func (s *testStream) post(descriptors ...Descriptor) { check(s.postList(s.pe.listOf(descriptors))) }

// accumulate queues a kernel that sets dst to dst*factor + src.
func (s *testStream) accumulate(dst, src *Array[uint64], factor uint64) {
	if s.fake == nil {
		check(must(s.module.Kernel("accumulate")).Launch(s.real, gpu.Shape{Grid: 1, Block: 256}, dst, src, uint64(dst.Len()), factor))
		return
	}
	gpu := s.pe.memory.GPU().(*standin.GPU)
	view := func(a *Array[uint64]) []uint64 {
		if a.b.memory == Host {
			return a.Local()
		}
		return unsafe.Slice((*uint64)(gpu.Pointer(s.pe.deviceHeap.Base+a.b.offset)), a.Len())
	}
	to, from := view(dst), view(src)
	s.fake.Launch(func() {
		for i := range to {
			to[i] = to[i]*factor + from[i]
		}
	})
}

// testGraph is a graph of either GPU.
type testGraph struct {
	launch func(on *testStream)
	close  func()
}

func (s *testStream) capture(record func()) testGraph {
	if s.fake != nil {
		g := s.fake.Capture(record)
		return testGraph{func(on *testStream) { on.fake.Replay(g) }, g.Close}
	}
	g := must(s.real.Capture(func() error { record(); return nil }))
	return testGraph{func(on *testStream) { check(g.Launch(on.real)) }, func() { check(g.Close()) }}
}

func (s *testStream) done() bool {
	if s.fake != nil {
		return must(s.fake.Query())
	}
	return must(s.real.Done())
}

func (s *testStream) synchronize() {
	for start := time.Now(); !s.done(); time.Sleep(200 * time.Microsecond) {
		expect(time.Since(start) < 40*time.Second, "the stream is still waiting:\n%v", lazyReport{s.pe})
	}
}

type lazyReport struct{ pe *PE }

func (r lazyReport) String() string { return r.pe.engine.Report() }

// finish waits for the stream, and checks that all went well.
func (s *testStream) finish(ctx context.Context) {
	s.synchronize()
	check(s.pe.Quiet(ctx))
}

// withStreams runs a test over a network and between mapped PEs, on the stand-in and on a real GPU.
func withStreams(t *testing.T, test func(t *testing.T, cfg Config)) {
	base := small()
	base.HeapSize, base.HostHeapSize = 8<<20, 8<<20
	t.Run("standin/reorder", func(t *testing.T) {
		cfg, _ := withStandIn(t, base)
		cfg, _ = overReorder(cfg, reorder.Options{Seed: 1, MaxDelay: 50 * time.Microsecond, MaxTransfer: 64 << 10, RefuseRate: 0.1})
		test(t, cfg)
	})
	base.Transport = "ipc"
	t.Run("standin/ipc", func(t *testing.T) {
		cfg, _ := withStandIn(t, base)
		test(t, cfg)
	})
	base.Timeout = 5 * time.Second
	t.Run("gpu/fabric:tcp", func(t *testing.T) { test(t, overFabric(t, withOpenGPU(t, base), "fabric:tcp")) })
	t.Run("gpu/ipc", func(t *testing.T) { test(t, withOpenGPU(t, base)) })
}

// withOpenGPU is withGPU for a job whose timeout is too short for the driver to start in.
func withOpenGPU(t *testing.T, cfg Config) Config {
	cfg = withGPU(t, cfg)
	if _, err := gpu.Open(0); err != nil {
		t.Fatal(err)
	}
	return cfg
}

// ramp returns n words that count up from first.
func ramp(first uint64, n int) []uint64 {
	words := make([]uint64, n)
	for i := range words {
		words[i] = first + uint64(i)
	}
	return words
}
