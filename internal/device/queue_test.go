package device_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// bench is a queue with a reserved range and a buffer of the program's, and a model of both, end to end.
type bench struct {
	*device.Queue
	memory *device.Memory
	bases  [2]uint64
	want   []byte
	pinned []byte
	random *rand.Rand
}

const areaSize = 5 << 20 // more than two buffers of a copy that passes through pinned memory

func newBench(t *testing.T, gpu device.GPU) *bench {
	b := &bench{memory: open(t, gpu), want: make([]byte, 2*areaSize), random: rand.New(rand.NewPCG(testenv.Seed(t), 1))}
	t.Cleanup(func() { must(t, b.memory.Close()) })
	var failures [4]error
	var pinned device.Mapping
	b.bases[0], failures[0] = b.memory.Alloc(areaSize)
	b.bases[1], failures[1] = gpu.Alloc(areaSize)
	pinned, failures[2] = b.memory.Map(4 << 20)
	b.Queue, failures[3] = b.memory.NewQueue(idle.For(2))
	must(t, errors.Join(failures[:]...))
	b.memory.OnFree(func() error { return gpu.Free(b.bases[1]) })
	b.pinned = pinned.Bytes
	_, _ = rand.NewChaCha8([32]byte{}).Read(b.want)
	for i, base := range b.bases {
		must(t, b.memory.CopyIn(t.Context(), base, b.want[i*areaSize:][:areaSize]))
	}
	return b
}

// place draws where n bytes lie in one of that many areas. Half lie near its start, so that they meet.
func (b *bench) place(areas, n int) (address uint64, model []byte) {
	area, at := b.random.IntN(areas), b.random.IntN(areaSize-n)
	if b.random.IntN(2) == 0 {
		at = min(at, b.random.IntN(200))
	}
	at &^= 1<<b.random.IntN(5) - 1
	return b.bases[area] + uint64(at), b.want[area*areaSize+at:][:n]
}

// round queues random operations, and checks what they have copied out.
func (b *bench) round(t *testing.T, areas int) {
	var got, want [][]byte
	spare := b.pinned
	take := func(n int) (host []byte) {
		skip := b.random.IntN(8)
		host, spare = spare[skip:][:n], spare[skip+n:]
		for i := range host[:min(n, 300)] {
			host[i] = byte(b.random.Uint32())
		}
		return host
	}
	for range 1 + b.random.IntN(40) {
		n := max((1+b.random.IntN([...]int{16, 16, 200, 200, 20_000, 90_000}[b.random.IntN(6)]))&^(1<<b.random.IntN(4)-1), 1)
		switch address, model := b.place(areas, n); b.random.IntN(8) {
		case 0, 1:
			host := take(n)
			b.CopyIn(address, host)
			copy(model, host)
		case 2:
			got, want = append(got, take(n)), append(want, bytes.Clone(model))
			b.CopyOut(got[len(got)-1], address)
		case 3, 4:
			if b.random.IntN(100) == 0 {
				n = 4<<20 + b.random.IntN(1<<19)
				address, model = b.place(areas, n)
			}
			from, source := b.place(areas, n)
			[...]func(dst, src, n uint64){b.Copy, b.Get}[b.random.IntN(2)](address, from, uint64(n))
			copy(model, source)
		case 5:
			address, model = b.place(1, n)
			b.Zero(address, uint64(n))
			clear(model)
		case 6:
			at, value := 8*b.random.IntN(30), b.random.Uint64()
			b.Barrier()
			b.Store(b.bases[0]+uint64(at), value, 8)
			b.Barrier()
			binary.LittleEndian.PutUint64(b.want[at:], value)
		default:
			host, first := take(n+1), uint64(n+1)/2
			address, model = b.place(areas, n+10)
			b.CopyParts(host, address, []device.Part{{Length: first}, {Offset: first + 9, Length: uint64(n+1) - first}}, true)
			copy(model, host[:first])
			copy(model[first+9:], host[first:])
		}
	}
	must(t, b.Wait(t.Context()))
	for i := range got {
		if !bytes.Equal(got[i], want[i]) {
			t.Fatalf("a copy of %d bytes out of the device is wrong", len(got[i]))
		}
	}
}

func (b *bench) check(t *testing.T) {
	got := make([]byte, areaSize)
	for i, base := range b.bases {
		must(t, b.memory.CopyOut(t.Context(), got, base))
		if !bytes.Equal(got, b.want[i*areaSize:][:areaSize]) {
			t.Fatalf("area %d holds wrong bytes", i)
		}
	}
}

func TestQueueMatchesAModelWhateverHoldsItsKernelsBack(t *testing.T) {
	free := func(g *standin.GPU) sync.Locker { return &g.Primary }
	full := func(g *standin.GPU) sync.Locker { return &g.SMs }
	for name, c := range map[string]struct {
		gpu      *standin.GPU
		engines  bool
		obstacle func(*standin.GPU) sync.Locker
	}{
		"kernels alone":      {gpu: &standin.GPU{}},
		"with copy engines":  {gpu: &standin.GPU{}, engines: true},
		"no kernels":         {gpu: &standin.GPU{NoJIT: true}},
		"beside a free":      {gpu: &standin.GPU{}, obstacle: free},
		"beside a free, MPS": {gpu: &standin.GPU{UnderMPS: true}, obstacle: free, engines: true},
		"on a full GPU":      {gpu: &standin.GPU{}, obstacle: full, engines: true},
		"on a full GPU, MPS": {gpu: &standin.GPU{UnderMPS: true}, obstacle: full},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, c.gpu)
			if c.engines {
				must(t, b.memory.UseCopyEngines())
			}
			release := func() {}
			if c.obstacle != nil {
				c.obstacle(c.gpu).Lock()
				release = sync.OnceFunc(c.obstacle(c.gpu).Unlock)
				defer release()
			}
			for range 15 {
				b.round(t, 2)
			}
			b.check(t)
			release()
			must(t, c.gpu.Synchronize())
			b.round(t, 2)
			b.check(t) // no withdrawn kernel has stored anything
		})
	}
}

func TestHeapsNeedNeitherTheDriverNorAnSM(t *testing.T) {
	gpu := &standin.GPU{UnderMPS: true}
	b := newBench(t, gpu)
	gpu.Primary.Lock()
	gpu.SMs.Lock()
	for range 15 {
		b.round(t, 1)
	}
	gpu.SMs.Unlock()
	gpu.Primary.Unlock()
	b.check(t)
}

// The obstacle comes and goes, so that kernels are withdrawn about when they begin.
func TestWithdrawalRacesTheKernel(t *testing.T) {
	gpu := &standin.GPU{}
	b := newBench(t, gpu)
	must(t, b.memory.UseCopyEngines())
	ctx, stop := context.WithCancel(t.Context())
	var toggling sync.WaitGroup
	toggling.Go(func() {
		for ctx.Err() == nil {
			gpu.SMs.Lock()
			time.Sleep(time.Duration(500+rand.IntN(1000)) * time.Microsecond)
			gpu.SMs.Unlock()
			idle.Yield()
		}
	})
	defer toggling.Wait()
	defer stop()
	for range 30 {
		b.round(t, 2)
	}
	b.check(t)
}

// shortRun copies single words to and fro, with pauses around the time that a kernel lingers. Each source was last
// written by the CPU or by another queue, which a lingering kernel's cache must not hide.
func (b *bench) shortRun(t *testing.T, rounds int) {
	in, out := b.pinned[:8], b.pinned[64:72]
	for range rounds {
		at, pause := 8*b.random.Uint64N(4), time.Duration(b.random.IntN(4)/3*b.random.IntN(25_000))
		binary.LittleEndian.PutUint64(in, b.random.Uint64())
		copy(b.want[at:], in)
		if b.random.IntN(20) == 0 {
			must(t, b.memory.CopyIn(t.Context(), b.bases[0]+at, in))
		} else {
			b.CopyIn(b.bases[0]+at, in)
			must(t, b.Wait(t.Context()))
		}
		for start := time.Now(); time.Since(start) < pause; {
			idle.Relax()
		}
		b.CopyOut(out, b.bases[0]+at)
		must(t, b.Wait(t.Context()))
		if !bytes.Equal(out, in) {
			t.Fatalf("read %x after writing %x", out, in)
		}
	}
	b.check(t)
}

func TestRunOfShortCopiesSharesAKernel(t *testing.T) {
	device.WidenRuns(t)
	gpu := &standin.GPU{}
	b := newBench(t, gpu)
	for start := time.Now(); gpu.Posted.Load() < 200; {
		if time.Since(start) > time.Minute {
			t.Fatalf("kernels have taken only %d copies from a mailbox", gpu.Posted.Load())
		}
		b.shortRun(t, 500)
	}
	must(t, gpu.Synchronize()) // the last kernel ends by itself
}

func TestTimeoutFiresWhileTheDriverIsBlocked(t *testing.T) {
	gpu := &standin.GPU{UnderMPS: true}
	m, err := device.NewMemory(gpu, time.Second)
	must(t, err)
	heap, err := m.Alloc(8)
	must(t, err)
	buffer, err := gpu.Alloc(8)
	must(t, err)
	gpu.Primary.Lock()
	gpu.SMs.Lock()
	failed := make(chan error)
	go func() { failed <- m.CopyIn(t.Context(), buffer, []byte{1}) }()
	for start := time.Now(); m.CopyWaiting() < 300*time.Millisecond; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("the wait does not show")
		}
	}
	must(t, m.CopyIn(t.Context(), heap, []byte{2})) // a heap's copies pass the one that is held up
	if err := <-failed; !errors.Is(err, errs.ErrTimeout) || !strings.Contains(err.Error(), "SM") {
		t.Errorf("the copy gave %v", err)
	}
	gpu.SMs.Unlock()
	gpu.Primary.Unlock()
	must(t, errors.Join(m.CopyIn(t.Context(), buffer, []byte{3}), m.Close(), gpu.Free(buffer)))
}

func TestGPUQueueMatchesAModel(t *testing.T) {
	gpu, err := device.Open(0)
	testenv.Need(t, "gpu", err)
	b := newBench(t, gpu)
	for range 2 {
		t.Logf("with a private context: %v", gpu.HasPrivateContext())
		for range 200 {
			b.OneGPU = b.random.IntN(2) == 0
			b.round(t, 2)
		}
		b.shortRun(t, 2000)
		must(t, b.memory.UseCopyEngines())
	}

	// The stream of a kernel that never begins stands in for a blocked driver.
	b = newBench(t, &heldGPU{GPU: gpu})
	for range 100 {
		b.round(t, 2)
	}
	b.check(t)
}

// heldGPU loses every launch in the program's context.
type heldGPU struct{ device.GPU }

type heldStream struct{ device.KernelStream }

func (g *heldGPU) KernelStream(private bool) (device.KernelStream, error) {
	s, err := g.GPU.KernelStream(private)
	if private || err != nil {
		return s, err
	}
	return heldStream{s}, nil
}

func (heldStream) Offer(*device.Work) error { return nil }

// crampedGPU has no room for a private context.
type crampedGPU struct{ *standin.GPU }

var errNoRoom = errors.New("create a second CUDA context: out of memory")

func (crampedGPU) CopyStream() (device.CopyStream, error) { return nil, errNoRoom }

func TestKernelIsWaitedForWithoutAPrivateContext(t *testing.T) {
	gpu := &standin.GPU{}
	m, err := device.NewMemory(crampedGPU{gpu}, 2*time.Second)
	must(t, err)
	heap, err := m.Alloc(8)
	must(t, err)
	q, err := m.NewQueue(idle.For(2))
	must(t, err)
	gpu.SMs.Lock()
	time.AfterFunc(300*time.Millisecond, gpu.SMs.Unlock)
	got := []byte{0}
	must(t, errors.Join(m.CopyIn(t.Context(), heap, []byte{7}), m.CopyOut(t.Context(), got, heap)))
	if got[0] != 7 {
		t.Errorf("the byte is %d", got[0])
	}

	gpu.SMs.Lock()
	q.Zero(heap, 8)
	if err := q.Wait(t.Context()); !errors.Is(err, errNoRoom) {
		t.Errorf("a kernel that never began gave %v", err)
	}
	gpu.SMs.Unlock()
	must(t, m.Close())
}

func TestWorkThatALingeringKernelDeclinesLateIsLaunched(t *testing.T) {
	device.WidenRuns(t)
	gpu := &standin.GPU{}
	m, err := device.NewMemory(crampedGPU{gpu}, 5*time.Second)
	must(t, err)
	heap, err := m.Alloc(8)
	must(t, err)
	must(t, errors.Join(m.CopyIn(t.Context(), heap, []byte{1}), gpu.Synchronize()))
	gpu.Declines.Lock()
	must(t, m.CopyIn(t.Context(), heap, []byte{2})) // the second of a run, so its kernel lingers
	for start := time.Now(); gpu.Declining.Load() == 0; time.Sleep(time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			t.Fatal("no kernel has lingered")
		}
	}
	time.AfterFunc(300*time.Millisecond, gpu.Declines.Unlock) // longer than the queue's patience
	got := []byte{0}
	must(t, errors.Join(m.CopyIn(t.Context(), heap, []byte{7}), m.CopyOut(t.Context(), got, heap)))
	if got[0] != 7 {
		t.Errorf("the byte is %d", got[0])
	}
	must(t, m.Close())
}

// slowGPU makes its private context only once it is let.
type slowGPU struct {
	*standin.GPU
	begun func()
	let   chan struct{}
}

func (g slowGPU) CopyStream() (device.CopyStream, error) {
	g.begun()
	<-g.let
	return g.GPU.CopyStream()
}

func TestLateKernelDoesNotWaitForThePrivateContext(t *testing.T) {
	gpu := &standin.GPU{}
	slow := slowGPU{GPU: gpu, begun: sync.OnceFunc(gpu.SMs.Unlock), let: make(chan struct{})}
	m, err := device.NewMemory(slow, 20*time.Second)
	must(t, err)
	heap, err := m.Alloc(8)
	must(t, err)
	gpu.SMs.Lock()
	got := []byte{0}
	must(t, m.CopyIn(t.Context(), heap, []byte{7}))
	must(t, m.CopyOut(t.Context(), got, heap))
	if got[0] != 7 {
		t.Errorf("the byte is %d", got[0])
	}
	time.AfterFunc(6*time.Second, func() { close(slow.let) }) // longer than Close waits for a kernel
	must(t, m.Close())
}

// onceCrampedGPU fails to make its private context the first time, once it is let.
type onceCrampedGPU struct {
	slowGPU
	failed *atomic.Bool
}

func (g onceCrampedGPU) CopyStream() (device.CopyStream, error) {
	if g.failed.Swap(true) {
		return g.GPU.CopyStream()
	}
	g.begun()
	<-g.let
	return nil, errNoRoom
}

func TestFailureToMakeThePrivateContextIsNotKeptForLater(t *testing.T) {
	gpu := &standin.GPU{}
	cramped := onceCrampedGPU{slowGPU{GPU: gpu, begun: gpu.SMs.Unlock, let: make(chan struct{})}, new(atomic.Bool)}
	m, err := device.NewMemory(cramped, 5*time.Second)
	must(t, err)
	heap, err := m.Alloc(8)
	must(t, err)
	gpu.SMs.Lock()
	must(t, m.CopyIn(t.Context(), heap, []byte{1})) // by the late kernel
	close(cramped.let)
	gpu.SMs.Lock()
	got := []byte{0}
	err = errors.Join(m.CopyIn(t.Context(), heap, []byte{7}), m.CopyOut(t.Context(), got, heap))
	gpu.SMs.Unlock()
	if err != nil || got[0] != 7 {
		t.Errorf("the byte is %d: %v", got[0], err)
	}
	must(t, m.Close())
}
