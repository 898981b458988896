package shmem_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The counts leave remainders among the pieces that cover the elements, of which the last ends the array.
func TestALongDenseStridedGet(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const length, stride = 80_000, 8
			array := Must(shmem.Alloc[uint64](t.Context(), pe, length, shmem.Host))
			copy(array.Local(), Ramp(0, length))
			Check(pe.Barrier(t.Context()))
			for _, n := range []int{192, 193, 385, 8191, 8193, 9001} {
				first := length - 1 - (n-1)*stride
				got, want := make([]uint64, n), make([]uint64, n)
				for i := range want {
					want[i] = uint64(first + i*stride)
				}
				Check(array.GetStrided(t.Context(), got, 1, 1-pe.Rank(), first, stride, n))
				ExpectEqual("the elements", got, want)
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}

// The world is stopped when the copy has begun, and it must not have ended by the time the world goes on.
func TestALongCopyOfAMappedHeapLetsTheWorldStop(t *testing.T) {
	const n = 8 << 20
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2)))
	cfg := Small()
	cfg.HostHeapSize, cfg.Transport = 16*n+1<<20, "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		array := Must(shmem.Alloc[uint64](t.Context(), pe, 2*n, shmem.Host))
		src, dst := array.Local()[:n], array.Local()[n:]
		value := uint64(0)
		stopsAmid := func(copyAll func() error) bool {
			value++
			src[0], src[n-1] = value, value
			var copying sync.WaitGroup
			defer copying.Wait()
			copying.Go(func() {
				if err := copyAll(); err != nil {
					t.Error(err)
				}
			})
			for atomic.LoadUint64(&dst[0]) != value && !t.Failed() {
				runtime.Gosched()
			}
			runtime.ReadMemStats(new(runtime.MemStats))
			return atomic.LoadUint64(&dst[n-1]) != value
		}
		for name, copyAll := range map[string]func() error{
			"put": func() error { return array.Put(0, n, src) },
			"get": func() error { return array.Get(t.Context(), dst, 0, 0) },
		} {
			for tries := 1; !stopsAmid(copyAll); tries++ { // a busy machine may run the whole copy first
				Expect(tries < 100, "the world never stops amid a %s", name)
			}
		}
	})
}
