package apply

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// strewn returns jobs that put n distinct words, none beside another or at offset 0, and makes the
// same puts in want. The heap's size is a power of two.
func (r *rig) strewn(want []byte, n int, seed uint64) (jobs []Job) {
	const perJob = 4000
	for first := 0; first < n; first += perJob {
		jobs = append(jobs, r.job(0, func(p *wire.Packer) {
			for i := first; i < min(n, first+perJob); i++ {
				at, value := (uint64(i)*40503+seed*77)*16%r.own.Size+8, seed<<32|uint64(i)
				p.Value(at, value, 8)
				le.PutUint64(want[at:], value)
			}
		}))
	}
	return jobs
}

func (r *rig) holds(t *testing.T, want []byte) {
	t.Helper()
	for at, got := 0, r.contents(t); !bytes.Equal(got, want); at += 8 {
		if a, b := le.Uint64(got[at:]), le.Uint64(want[at:]); a != b {
			t.Fatalf("offset %d holds %#x, want %#x", at, a, b)
		}
	}
}

// awaitKernel waits until a withdrawn kernel has run.
func (r *rig) awaitKernel(t *testing.T) { await(t, &worker{}, r.queue.CanBurst) }

func TestWordsOfManyJobsShareAKernel(t *testing.T) {
	r, want := newRig(t, mode{}, 256<<10), make([]byte, 512<<10)
	r.burst.minWait = time.Minute
	r.run(t, r.strewn(want, 10_000, 1)...)
	r.expect(t, 0, 0, 0)
	// Neither a few words nor a short row of neighbours are worth one.
	r.run(t, r.strewn(want, 10, 2)...)
	r.run(t, r.job(0, func(p *wire.Packer) {
		for at := uint64(0); at < 4096; at += 8 {
			p.Value(at, at, 8)
			le.PutUint64(want[at:], at)
		}
	}))
	r.expect(t, 1, 10+2, 0)
	r.holds(t, want)
	if r.gpu.Bursts.Load() != 1 {
		t.Errorf("%d kernels were launched", r.gpu.Bursts.Load())
	}
}

// Either of two puts to a word may win, but a fetch that follows them must see the one that did.
func TestFetchAgreesWithABurst(t *testing.T) {
	r := newRig(t, mode{}, 4096)
	r.burst.threshold, r.burst.minWait = 0, time.Minute
	job := r.job(0, func(p *wire.Packer) {
		p.Value(64, 1, 8)
		p.Value(64, 2, 8)
		p.Record(wire.Fence, 0)
		p.Value(3072, 3, 8)
		p.Atomic(64, add64(0), true)
	})
	r.run(t, job)
	if fetched, held := le.Uint64(job.Response), le.Uint64(r.contents(t)[64:]); fetched != held {
		t.Errorf("the fetch gave %d, and the word holds %d", fetched, held)
	}
	if r.gpu.Bursts.Load() == 0 {
		t.Error("the job went without a kernel")
	}
}

// obstacles are what can hold a kernel back on the stand-in.
var obstacles = map[string]func(r *rig) sync.Locker{
	"no SM":          func(r *rig) sync.Locker { return &r.gpu.SMs },
	"blocked launch": func(r *rig) sync.Locker { return &r.gpu.Primary },
}

func TestWithdrawnKernelStoresNothing(t *testing.T) {
	for name, obstacle := range obstacles {
		t.Run(name, func(t *testing.T) {
			r, want := newRig(t, mode{}, 4096), make([]byte, 8192)
			obstacle(r).Lock()
			for seed := range uint64(3) { // these reuse the list
				r.run(t, r.strewn(want, 200, seed)...)
			}
			r.holds(t, want)
			clear(want)
			r.fill(t, want)
			obstacle(r).Unlock()
			r.awaitKernel(t)
			r.holds(t, want)
			r.burst.minWait = time.Minute
			r.gpu.Stores.Store(0)
			r.run(t, r.strewn(want, 200, 9)...)
			if kernels, stores := r.gpu.Bursts.Load(), r.gpu.Stores.Load(); kernels != 2 || stores != 0 {
				t.Errorf("%d kernels in all, and %d stores once the way was free", kernels, stores)
			}
			r.holds(t, want)
		})
	}
}

func TestCloseWaitsForAWithdrawnKernel(t *testing.T) {
	for name, obstacle := range obstacles {
		var r *rig
		t.Run(name, func(t *testing.T) { // whose end closes the memory
			r = newRig(t, mode{}, 4096)
			obstacle(r).Lock()
			r.run(t, r.strewn(make([]byte, 4096), 200, 1)...)
			time.AfterFunc(20*time.Millisecond, obstacle(r).Unlock)
		})
		if r != nil && (r.gpu.Bursts.Load() != 1 || r.gpu.Live() != 0) {
			t.Errorf("%s: %d kernels were launched, and %d resources are left", name, r.gpu.Bursts.Load(), r.gpu.Live())
		}
	}
}

// checkWithdrawals withdraws kernels about when they begin. Each must store all or nothing, and say which.
func checkWithdrawals(t *testing.T, r *rig, rounds uint64) {
	const words = 700
	p, want := &r.burst.plan, make([]byte, 2*r.own.Size)
	var wait time.Duration
	var withdrawn int
	for round := range rounds {
		p.reset(r.own.Base)
		for i := range uint64(words) {
			p.put(8*i, le.AppendUint64(nil, round+1))
		}
		p.endStage()
		stored, err := r.queue.TryBurst(r.ctx, p.burst(), wait)
		must(t, err)
		for i := range p.words {
			p.words[i].Value = ^round
			if stored {
				le.PutUint64(want[8*i:], round+1)
			}
		}
		if stored {
			wait = wait * 3 / 4
		} else {
			wait, withdrawn = wait*5/4+time.Microsecond, withdrawn+1
		}
		r.awaitKernel(t)
		r.holds(t, want)
	}
	t.Logf("%d of %d kernels were withdrawn, at last after %v", withdrawn, rounds, wait)
}

func TestWithdrawalRacesTheKernel(t *testing.T) { checkWithdrawals(t, newRig(t, mode{}, 8192), 300) }

func gpuRig(t *testing.T, size uint64) *rig {
	gpu, err := device.Open(0)
	testenv.Need(t, "gpu", err)
	return rigOn(t, gpu, gpu, mode{}, size)
}

func TestGPUWithdrawalRacesTheKernel(t *testing.T) { checkWithdrawals(t, gpuRig(t, 8192), 2000) }

func TestGPUBursts(t *testing.T) {
	r := gpuRig(t, 16<<20)
	want := make([]byte, 2*r.own.Size)
	r.burst.threshold, r.burst.minWait = 0, time.Minute
	for seed, n := range []int{1, 127, 128, 129, 511, 512, 513, 4000, 64_000, 1 << 20} {
		jobs, start := r.strewn(want, n, uint64(seed)), time.Now()
		r.run(t, jobs...)
		took := time.Since(start)
		t.Logf("%d words in %v: %.1f M/s", n, took, float64(n)/took.Seconds()/1e6)
		r.holds(t, want)
	}
}

// waiterPTX marks report, and waits for a word to be other than zero. After 5 s it marks the next word, and ends.
const waiterPTX = `.version 6.3
.target sm_70
.address_size 64
.visible .entry waiter(.param .u64 word_param, .param .u64 report_param) {
  .reg .pred %p;
  .reg .b64 %word, %report, %seen, %start, %now;
  ld.param.u64 %word, [word_param];
  ld.param.u64 %report, [report_param];
  mov.u64 %start, %globaltimer;
  st.relaxed.sys.u64 [%report], 1;
LOOK:
  nanosleep.u32 20000;
  ld.relaxed.sys.u64 %seen, [%word];
  setp.ne.u64 %p, %seen, 0;
  @%p ret;
  mov.u64 %now, %globaltimer;
  sub.u64 %now, %now, %start;
  setp.lt.u64 %p, %now, 5000000000;
  @%p bra LOOK;
  st.relaxed.sys.u64 [%report+8], 1;
  ret;
}`

func TestGPUWordsReachAWaitingKernel(t *testing.T) {
	for _, name := range []string{"that fills every SM", "beside a free"} {
		t.Run(name, func(t *testing.T) {
			r, fills := gpuRig(t, 1<<20), name == "that fills every SM"
			driver, err := cudrv.Open(0)
			must(t, err)
			module, err := driver.Load([]byte(waiterPTX))
			must(t, err)
			r.memory.OnFree(module.Unload)
			stream, err := driver.NewStream(false)
			must(t, err)
			r.memory.OnFree(stream.Close)
			pinned, err := r.memory.Map(4096)
			must(t, err)
			spare, err := driver.Alloc(4 << 20)
			must(t, err)
			report, blocks, threads := (*[2]atomic.Uint64)(unsafe.Pointer(&pinned.Bytes[0])), 1, uint32(32)
			if fills {
				blocks, threads = 8*driver.Properties().SMs, 256 // the burst's own shape, so that no gap fits it
			}
			args := le.AppendUint64(le.AppendUint64(nil, r.own.Base), pinned.Address)
			must(t, stream.Launch(module.Functions["waiter"], [3]uint32{uint32(blocks), 1, 1}, [3]uint32{threads, 1, 1}, 0, args))
			await(t, &worker{}, func() bool { return report[0].Load() != 0 })
			freed := make(chan error, 1)
			go func() {
				if fills {
					freed <- driver.Defer(func() error { return driver.Free(spare) })
				} else {
					freed <- driver.Free(spare)
				}
			}()
			time.Sleep(50 * time.Millisecond) // for every block to start, and the free to enter the driver

			want := make([]byte, 2*r.own.Size)
			r.run(t, r.strewn(want, 200, 1)...)
			withdrawn := !r.queue.CanBurst()
			t.Logf("withdrawn: %v", withdrawn)
			if fills && !withdrawn {
				t.Error("the burst found an SM")
			}
			le.PutUint64(want, 1)
			r.run(t, append(r.strewn(want, 200, 2), r.job(0, func(p *wire.Packer) { p.Record(wire.Set, 0, 1) }))...)
			must(t, errors.Join(<-freed, stream.Synchronize()))
			if report[1].Load() != 0 {
				t.Error("the words came only after the kernel had given up")
			}
			r.awaitKernel(t)
			r.holds(t, want)
		})
	}
}

// A burst's kernel would take the place of the withdrawn one in the GPU's words, and so let that one store.
func TestNoBurstFollowsAWithdrawnKernel(t *testing.T) {
	r, want := newRig(t, mode{}, 4096), make([]byte, 8192)
	r.gpu.SMs.Lock()
	odd := r.job(1, func(p *wire.Packer) { p.Value(1, 7, 1) }) // which goes by a kernel
	want[4096+1] = 7
	r.run(t, append([]Job{odd}, r.strewn(want, 200, 1)...)...)
	r.holds(t, want)
	want[4096+1] = 0xee
	r.fill(t, want)
	r.gpu.SMs.Unlock()
	r.awaitKernel(t)
	must(t, r.gpu.Synchronize())
	r.holds(t, want)
}
