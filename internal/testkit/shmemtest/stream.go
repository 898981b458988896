package shmemtest

import (
	"context"
	"testing"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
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

// Stream is a stream of the PE's GPU, real or stand-in.
type Stream struct {
	PE     *shmem.PE
	Real   *gpu.Stream // nil on the stand-in
	Module *gpu.Module
	Fake   *standin.UserStream // nil on a real GPU
}

// NewStream makes a stream. It may load kernels, so a barrier must come before any stream waits.
func NewStream(pe *shmem.PE) *Stream {
	if fake, ok := Core(pe).Heaps().Memory.GPU().(*standin.GPU); ok {
		return &Stream{PE: pe, Fake: fake.NewUserStream()}
	}
	return &Stream{PE: pe, Real: Must(GPUOf(pe).NewStream()), Module: Must(GPUOf(pe).Compile(streamKernels))}
}

// Close releases the stream.
func (s *Stream) Close() {
	if s.Fake != nil {
		Check(s.Fake.Close())
		return
	}
	Check(s.Real.Close())
	Check(s.Module.Close())
}

// Handle tells the stream from others.
func (s *Stream) Handle() uintptr {
	if s.Fake != nil {
		return uintptr(unsafe.Pointer(s.Fake))
	}
	return s.Real.Handle()
}

// PostList posts a list.
func (s *Stream) PostList(l *shmem.List) error {
	if s.Fake != nil {
		return (*stream.List)(l).Post(s.Fake, s.Handle())
	}
	return l.Post(s.Real)
}

// Post posts descriptors that must be valid.
func (s *Stream) Post(descriptors ...shmem.Descriptor) {
	Check(s.PostList(Must(s.PE.Prepare(descriptors...))))
}

// Accumulate queues a kernel that sets dst to dst*factor + src.
func (s *Stream) Accumulate(dst, src *shmem.Array[uint64], factor uint64) {
	if s.Fake == nil {
		Check(Must(s.Module.Kernel("accumulate")).Launch(s.Real, gpu.Shape{Grid: 1, Block: 256}, dst, src, uint64(dst.Len()), factor))
		return
	}
	gpu := Core(s.PE).Heaps().Memory.GPU().(*standin.GPU)
	view := func(a *shmem.Array[uint64]) []uint64 {
		if a.Memory() == shmem.Host {
			return a.Local()
		}
		return unsafe.Slice((*uint64)(gpu.Pointer(Core(s.PE).Heaps().Device.Base+Elements(a).Offset(0))), a.Len())
	}
	to, from := view(dst), view(src)
	s.Fake.Launch(func() {
		for i := range to {
			to[i] = to[i]*factor + from[i]
		}
	})
}

// Graph is a graph of either GPU.
type Graph struct {
	Launch func(on *Stream)
	Close  func()
}

// Capture makes a graph of what record posts.
func (s *Stream) Capture(record func()) Graph {
	if s.Fake != nil {
		g := s.Fake.Capture(record)
		return Graph{func(on *Stream) { on.Fake.Replay(g) }, g.Close}
	}
	g := Must(s.Real.Capture(func() error { record(); return nil }))
	return Graph{func(on *Stream) { Check(g.Launch(on.Real)) }, func() { Check(g.Close()) }}
}

// Done reports whether the stream is idle.
func (s *Stream) Done() bool {
	if s.Fake != nil {
		return Must(s.Fake.Query())
	}
	return Must(s.Real.Done())
}

// Synchronize waits until the stream is idle.
func (s *Stream) Synchronize() {
	for start := time.Now(); !s.Done(); time.Sleep(200 * time.Microsecond) {
		Expect(time.Since(start) < 40*time.Second, "the stream is still waiting:\n%v", lazyReport{s.PE})
	}
}

type lazyReport struct{ pe *shmem.PE }

func (r lazyReport) String() string { return Core(r.pe).Engine().Diag.Report() }

// Finish waits for the stream, and checks that all went well.
func (s *Stream) Finish(ctx context.Context) {
	s.Synchronize()
	Check(s.PE.Quiet(ctx))
}

// WithStreams runs a test over a network and between mapped PEs, on the stand-in and on a real GPU.
func WithStreams(t *testing.T, test func(t *testing.T, cfg Config)) {
	base := Small()
	base.HeapSize, base.HostHeapSize = 8<<20, 8<<20
	t.Run("standin/reorder", func(t *testing.T) {
		cfg, _ := WithStandIn(t, base)
		cfg, _ = OverReorder(cfg, reorder.Options{Seed: testenv.Seed(t), MaxDelay: 50 * time.Microsecond, MaxTransfer: 64 << 10, RefuseRate: 0.1})
		test(t, cfg)
	})
	base.Transport = "ipc"
	t.Run("standin/ipc", func(t *testing.T) {
		cfg, _ := WithStandIn(t, base)
		test(t, cfg)
	})
	base.Timeout = 5 * time.Second
	t.Run("gpu/fabric:tcp", func(t *testing.T) { test(t, OverFabric(t, WithOpenGPU(t, base), "fabric:tcp")) })
	t.Run("gpu/ipc", func(t *testing.T) { test(t, WithOpenGPU(t, base)) })
}
