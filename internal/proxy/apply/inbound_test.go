package apply

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

var le = binary.LittleEndian

// expect checks the work that the stand-in was given. Each wait is a store too.
func (r *rig) expect(t *testing.T, copies, stores, launches int64) {
	t.Helper()
	got := [3]int64{r.gpu.Copies.Swap(0), r.gpu.Stores.Swap(0), r.gpu.Launches.Swap(0)}
	if want := [3]int64{copies, stores, launches}; got != want {
		t.Errorf("copies, stores and launches are %v, want %v", got, want)
	}
}

func TestShuffledNeighboursTakeOneCopy(t *testing.T) {
	const words = 1024
	r, want := newRig(t, mode{}, 8*words), make([]byte, 16*words)
	r.burst.hasKernel = false
	r.run(t, r.job(0, func(p *wire.Packer) {
		for i := range uint64(words) {
			at := i * 389 % words * 8
			p.Value(at, i+1, 8)
			le.PutUint64(want[at:], i+1)
		}
	}))
	r.expect(t, 1, 1, 0)
	if !bytes.Equal(r.contents(t), want) {
		t.Error("the heap is wrong")
	}
}

func TestAtomicsOfManyJobsShareTheirWork(t *testing.T) {
	for name, want := range map[string][3]int64{"worker": {1, 4 + 2, 0}, "shared": {0, 0, 1}} {
		r := newRig(t, modes[name], 4096)
		r.burst.hasKernel = false
		var jobs []Job
		for i := range uint64(100) {
			jobs = append(jobs, r.job(0, func(p *wire.Packer) { p.Atomic(i%4*1000, add64(1), true) }))
		}
		r.run(t, jobs...)
		r.expect(t, want[0], want[1], want[2])
		for i, job := range jobs {
			if got := le.Uint64(job.Response); got != uint64(i/4) {
				t.Fatalf("%s: add %d fetched %d", name, i, got)
			}
		}
	}
}

func TestReadsAndFailedSwapsWriteNothing(t *testing.T) {
	r := newRig(t, mode{}, 4096)
	r.run(t, r.job(0, func(p *wire.Packer) {
		p.Record(wire.Get, 3000, 100)
		p.Atomic(8, amo.Op{Kind: amo.Fetch}, true)
		p.Atomic(16, amo.Op{Kind: amo.CompareSwap, Operand: 1, Comparand: 2}, true)
	}))
	r.expect(t, 1, 1, 0)
}

func TestAddToAKnownValueReadsNothing(t *testing.T) {
	r := newRig(t, mode{}, 64)
	r.run(t, r.job(0, func(p *wire.Packer) { p.Record(wire.Set, 8, 40) }), r.job(0, func(p *wire.Packer) { p.Record(wire.Add, 8, 2) }))
	r.expect(t, 0, 3, 0)
	if got := le.Uint64(r.contents(t)[8:]); got != 42 {
		t.Errorf("the word holds %d", got)
	}
}

// Without a kernel, as when the GPU is full.
func TestSignalsToDifferentWordsShareABarrier(t *testing.T) {
	r := newRig(t, mode{}, 4096)
	r.burst.hasKernel = false
	r.run(t, r.job(0, func(p *wire.Packer) {
		p.Data(1024, make([]byte, 1024))
		for i := range uint64(40) {
			p.Record(wire.Set, i%20*8, i)
		}
	}))
	if barriers := r.gpu.Barriers.Load(); barriers != 2+1 {
		t.Errorf("%d stores had a barrier", barriers)
	}
	for i, got := uint64(0), r.contents(t); i < 20; i++ {
		if word := le.Uint64(got[8*i:]); word != 20+i {
			t.Errorf("word %d holds %d", i, word)
		}
	}
}

// Many reads, near and far, of every size up to the largest.
func checkLargeBatch(t *testing.T, r *rig) {
	random, want := rand.New(rand.NewPCG(3, 4)), make([]byte, 2*r.own.Size)
	for i := 0; i < len(want); i += 8 {
		le.PutUint64(want[i:], random.Uint64())
	}
	r.fill(t, want)
	var jobs []Job
	var responses [][]byte
	for i := range 6 {
		heap, at := want[uint64(i%2)*r.own.Size:], random.Uint64N(r.own.Size-wire.MaxResponse)
		jobs = append(jobs, r.job(i%2, func(p *wire.Packer) { p.Record(wire.Get, at, wire.MaxResponse) }))
		responses = append(responses, bytes.Clone(heap[at:][:wire.MaxResponse]))
		var response []byte
		jobs = append(jobs, r.job(i%2, func(p *wire.Packer) {
			for range 1000 {
				at := random.Uint64N(r.own.Size>>(4*random.UintN(5))) &^ 7
				p.Atomic(at, add64(at+1), true)
				response = append(response, heap[at:][:8]...)
				le.PutUint64(heap[at:], le.Uint64(heap[at:])+at+1)
			}
		}))
		responses = append(responses, response)
	}
	r.run(t, jobs...)
	for i, job := range jobs {
		if !bytes.Equal(job.Response, responses[i]) {
			t.Errorf("job %d has the wrong response", i)
		}
	}
	if !bytes.Equal(r.contents(t), want) {
		t.Error("the heaps are wrong")
	}
}

func TestLargeBatch(t *testing.T) {
	for _, name := range []string{"worker", "shared"} {
		t.Run(name, func(t *testing.T) { checkLargeBatch(t, newRig(t, modes[name], 2<<20)) })
	}
}

func TestGPULargeBatch(t *testing.T) { onGPU(t, 8<<20, checkLargeBatch) }

// words returns the own heap as a kernel on the stand-in sees it.
func (r *rig) words(t *testing.T) [][2]uint64 {
	r.gpu.RDMA.PeerMemory = true
	_, err := r.gpu.PrepareRDMA(r.own.Base)
	must(t, err)
	heap, err := r.gpu.Expose(transport.DeviceMemory{Address: r.own.Base, Length: r.own.Size, DMABuf: -1})
	must(t, err)
	return wire.Pairs(heap)
}

func (r *rig) worker(t *testing.T) Queue {
	w := start(r.inbound, idle.For(99))
	t.Cleanup(w.Stop)
	return w
}

func await(t *testing.T, w Queue, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(50 * time.Microsecond) {
		must(t, w.Err())
		if time.Now().After(deadline) {
			t.Fatalf("still waiting, with %d jobs done", w.Done())
		}
	}
}

func TestKernelSeesASignalAfterItsData(t *testing.T) {
	const rounds = 500
	for name, m := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, m, 32<<10)
			heap, w := r.words(t), r.worker(t)
			for i := range uint64(rounds) {
				// A word, or enough to go past the window; and then its signal, in a job of its own.
				data := bytes.Repeat(le.AppendUint64(nil, i+1), 1+int(i%3/2)*windowBytes/8)
				w.Submit(r.job(0, func(p *wire.Packer) { p.Data(16, data) }))
				w.Submit(r.job(0, func(p *wire.Packer) {
					if i%5 == 0 {
						p.Record(wire.Set, 0, i+1)
					} else {
						p.Record(wire.Add, 0, 1)
					}
					p.Record(wire.Fence, 0)
				}))
			}
			await(t, w, func() bool {
				for range 1000 {
					if signal, data := atomic.LoadUint64(&heap[0][0]), atomic.LoadUint64(&heap[1][0]); data < signal {
						t.Fatalf("signal %d came with data %d", signal, data)
					}
				}
				return w.Done() == 2*rounds
			})
			if got := atomic.LoadUint64(&heap[0][0]); got != rounds {
				t.Errorf("the signal is %d", got)
			}
		})
	}
}

func TestNoReadMovesAheadOfAFence(t *testing.T) {
	r := newRig(t, mode{}, 64)
	r.run(t, r.job(0, func(p *wire.Packer) {
		p.Record(wire.Get, 8, 8)
		p.Record(wire.Fence, 0)
		p.Atomic(0, amo.Op{Kind: amo.Fetch}, true)
		p.Record(wire.Fence, 0)
		p.Record(wire.Get, 16, 8)
	}))
	r.expect(t, 3, 3, 0)
}

func TestSharedAtomicsHoldAgainstAKernel(t *testing.T) {
	const jobs = 500
	r := newRig(t, modes["shared window"], 64)
	word, w := &r.words(t)[0][0], r.worker(t)
	for range jobs {
		w.Submit(r.job(0, func(p *wire.Packer) { p.Atomic(0, add64(1), false); p.Record(wire.Add, 0, 1) }))
	}
	want := uint64(2 * jobs)
	await(t, w, func() bool {
		for range 1000 {
			atomic.AddUint64(word, 1)
			want++
		}
		return w.Done() == jobs
	})
	if got := atomic.LoadUint64(word); got != want {
		t.Errorf("the word holds %d, want %d", got, want)
	}
}

func TestOnlySharedAtomicsUnderMPSNeedAnSM(t *testing.T) {
	for _, m := range []mode{{}, {mps: true}, {shared: true}, {shared: true, mps: true}} {
		r, needsSM := newRig(t, m, 64), m.shared && m.mps
		w := r.worker(t)
		r.gpu.SMs.Lock()
		w.Submit(r.job(0, func(p *wire.Packer) { p.Value(0, 1, 8); p.Record(wire.Set, 8, 2); p.Record(wire.Get, 0, 16) }))
		await(t, w, func() bool { return w.Done() == 1 })
		add := r.job(0, func(p *wire.Packer) { p.Atomic(8, add64(1), true) })
		w.Submit(add)
		await(t, w, func() bool { return w.Done() == 2 || needsSM && r.gpu.Launches.Load() > 0 })
		if held := w.Done() == 1; held != needsSM {
			t.Errorf("%+v: held back: %v", m, held)
		}
		r.gpu.SMs.Unlock()
		await(t, w, func() bool { return w.Done() == 2 })
		if got := le.Uint64(add.Response); got != 2 {
			t.Errorf("the add fetched %d", got)
		}
	}
}

func TestWindowTakesSmallJobsWithoutTheDriver(t *testing.T) {
	r := newRig(t, modes["window"], 64)
	heap := r.words(t)
	job := r.job(0, func(p *wire.Packer) {
		p.Value(0, 7, 8)
		p.Record(wire.Add, 8, 5)
		p.Atomic(8, add64(1), true)
		p.Record(wire.Get, 0, 16)
		p.Record(wire.Set, 16, 9)
	})
	r.run(t, job)
	r.expect(t, 0, 0, 0)
	if got := [...]uint64{le.Uint64(job.Response), le.Uint64(job.Response[8:]), le.Uint64(job.Response[16:]), heap[1][0]}; got != [...]uint64{5, 7, 6, 9} {
		t.Errorf("the responses and the signal are %v", got)
	}
	// A peer's heap is out of its reach, and what follows a job on the queue stays behind it.
	writes := r.library.Writes()
	r.run(t, r.job(1, func(p *wire.Packer) { p.Value(0, 1, 8) }), r.job(0, func(p *wire.Packer) { p.Record(wire.Set, 0, 1) }))
	r.expect(t, 0, 3, 0)
	if r.library.Writes() != writes {
		t.Error("a signal passed the queue")
	}
}

func TestFlushComesBeforeReads(t *testing.T) {
	for name, m := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, m, 64)
			r.words(t)
			r.gpu.RDMA.Unordered = true
			heap, err := r.gpu.Expose(transport.DeviceMemory{Address: r.own.Base, Length: 64, DMABuf: -1})
			must(t, err)
			get := func(p *wire.Packer) { p.Record(wire.Get, 0, 1) }
			byField := r.job(0, get)
			byField.Flush = true
			for i, job := range []Job{byField, r.job(0, func(p *wire.Packer) { p.Record(wire.Flush, 0); get(p) })} {
				r.gpu.Land(heap, []byte{byte(i + 1)})
				r.run(t, r.job(0, get), job)
				if job.Response[0] != byte(i+1) {
					t.Errorf("job %d read %d", i, job.Response[0])
				}
			}
		})
	}
}

func TestLettersLeaveOutReadsAndSharedAdds(t *testing.T) {
	r := &rig{}
	for i, c := range []struct {
		pack           func(p *wire.Packer)
		worker, shared bool
	}{
		{func(p *wire.Packer) { p.Value(0, 1, 8); p.Record(wire.Set, 8, 1) }, true, true},
		{func(p *wire.Packer) { p.Record(wire.Add, 8, 1) }, true, false},
		{func(p *wire.Packer) { p.Record(wire.Get, 8, 8) }, false, false},
		{func(p *wire.Packer) { p.Atomic(8, add64(1), false) }, false, false},
	} {
		records := r.job(0, c.pack).Records
		worker, shared := compose(&ring.InlineBatch{}, records, DeviceHeap{Size: 64}), compose(&ring.InlineBatch{}, records, DeviceHeap{Size: 64, Shared: true})
		if worker != c.worker || shared != c.shared {
			t.Errorf("case %d makes a delivery: %v, and when shared: %v", i, worker, shared)
		}
	}
}

func TestShortResponseIsAnError(t *testing.T) {
	r := newRig(t, modes["window"], 64)
	job := r.job(0, func(p *wire.Packer) { p.Record(wire.Get, 0, 8) })
	job.Response = job.Response[:7]
	r.add(r.ctx, job)
	r.issue(r.ctx)
	if err := r.finish(r.ctx); !errors.Is(err, errShortResponse) {
		t.Errorf("got %v", err)
	}
}

// A put that went as a store may land late, and the atomic's result leaves in a copy.
func TestAtomicFollowsAPutAcrossHeaps(t *testing.T) {
	r := newRig(t, mode{}, 256)
	r.run(t,
		r.job(0, func(p *wire.Packer) { p.Atomic(200, add64(1), false); p.Value(0, 40, 8) }),
		r.job(1, func(p *wire.Packer) { p.Value(0, 1, 8) }),
		r.job(0, func(p *wire.Packer) { p.Atomic(0, add64(2), false); p.Data(8, make([]byte, 2*storeLimit)) }))
	if got := le.Uint64(r.contents(t)); got != 42 {
		t.Errorf("the word holds %d", got)
	}
}

// Stop cancels the context while a put waits behind a kernel that is held back, and the put is dropped.
func TestNoSignalFollowsDroppedData(t *testing.T) {
	r := newRig(t, mode{shared: true}, 4096)
	ctx, stop := context.WithCancel(r.ctx)
	stop()
	r.pinned[0] = 7
	r.gpu.Driver.Lock()
	r.add(ctx, Job{Data: r.pinned[:1], Address: r.heaps[1] + 64})
	r.add(ctx, Job{Data: r.pinned[:1], Address: r.heaps[1] + 128})
	r.add(ctx, r.job(1, func(p *wire.Packer) { p.Record(wire.Add, 0, 1) }))
	r.issue(ctx)
	r.gpu.Driver.Unlock()
	r.awaitKernel(t)
	if err := r.finish(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("the batch ended with %v", err)
	}
	r.awaitKernel(t)
	if peer := r.contents(t)[r.own.Size:]; peer[0] != 0 && peer[128] != 7 {
		t.Error("the signal came without its data")
	}
}
