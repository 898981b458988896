package ring

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
)

const producers = `
#include <warprail/detail/inline_delivery.cuh>
#include <warprail/proxy.cuh>
using namespace warprail;

// Round i of thread t pushes an all-zero command, a store with no value, or sixteen stores that
// carry t and i. A failed push ends the thread, which its missing commands show.
extern "C" __global__ void produce(Context ctx, warprail_u64 rounds) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  for (warprail_u64 i = 0; i < rounds; ++i) {
    Command many[WARPRAIL_MAX_PUSH];
    for (unsigned k = 0; k < WARPRAIL_MAX_PUSH; ++k) many[k] = store_command<8>(t, device_address(k), i);
    const Status status = i % 3 == 0   ? push(ctx.ring, Command{})
                          : i % 3 == 1 ? push(ctx.ring, store_command<1>(t, host_address(i), 0))
                                       : push(ctx.ring, many);
    if (status != WARPRAIL_OK) return;
  }
}

// Takes a ticket and does not fill its slot, like a kernel that is slow to.
extern "C" __global__ void take_ticket(Context ctx) { detail::fetch_add(&ctx.ring.device->counters.head, 1); }

// Fills such a slot with an all-zero command.
extern "C" __global__ void catch_up(Context ctx, Ticket ticket) {
  const warprail_u64 lap = ticket >> ctx.ring.log2_slots << WARPRAIL_LAP_BIT;
  detail::store_slot(&ctx.ring.slots[ticket % (1u << ctx.ring.log2_slots)], lap, 0);
}

// Pushes the checksum that a receiver expects of the inline delivery that is posted.
extern "C" __global__ void checksum(Context ctx, warprail_u64 lease) {
  const warprail_slot stores[] = {detail::load_slot(ctx.ring.host->inline_delivery.stores[0]), detail::load_slot(ctx.ring.host->inline_delivery.stores[1])};
  push(ctx.ring, store_command<8>(0, host_address(0), detail::checksum_of(stores, lease)));
}
`

var compiled = sync.OnceValues(func() (*hostkernel.Module, error) { return hostkernel.Compile(producers) })

func newMemory(t *testing.T) *device.Memory {
	t.Helper()
	m, err := device.NewMemory(&standin.GPU{}, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

// rig is the smallest ring, and a way to run kernels on it.
type rig struct {
	*Ring
	run func(c Context, kernel string, threads int, numbers []uint64) error
}

func onStandIn(t *testing.T, placement string) rig {
	t.Helper()
	module, err := compiled()
	testenv.Need(t, "g++", err)
	if placement == config.QueueGDRCopy {
		gdrcopytest.Use(t)
	}
	r, err := New(t.Context(), newMemory(t), Options{Slots: MinSlots, Placement: placement})
	if err != nil {
		t.Fatal(err)
	}
	return rig{r, func(c Context, kernel string, threads int, numbers []uint64) error {
		args := [][]byte{c.Bytes()}
		for _, n := range numbers {
			args = append(args, binary.NativeEndian.AppendUint64(nil, n))
		}
		return module.Run(kernel, threads, args...)
	}}
}

func onGPU(t *testing.T, placement string) rig {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dev, err := gpu.Open(0)
	testenv.Need(t, "gpu", err)
	module, err := dev.Compile(producers)
	testenv.Need(t, "nvrtc", err)
	t.Cleanup(func() { must(module.Close()) })
	stream, err := dev.NewStream()
	must(err)
	t.Cleanup(func() { must(stream.Close()) })
	driver, err := device.Open(0)
	must(err)
	m, err := device.NewMemory(driver, time.Minute)
	must(err)
	t.Cleanup(func() { must(m.Close()) })
	r, err := New(t.Context(), m, Options{Slots: MinSlots, Placement: placement})
	if placement == config.QueueGDRCopy {
		testenv.Need(t, "gdrcopy", err)
	}
	testenv.Need(t, "gpu", err)
	return rig{r, func(c Context, name string, threads int, numbers []uint64) error {
		kernel, err := module.Kernel(name)
		if err != nil {
			return err
		}
		args := []any{c}
		for _, n := range numbers {
			args = append(args, n)
		}
		block := min(threads, 16)
		if err := kernel.Launch(stream, gpu.Shape{Grid: threads / block, Block: block}, args...); err != nil {
			return err
		}
		return stream.Synchronize(t.Context())
	}}
}

// eachPlacement runs a test in each placement, on the stand-ins and on a GPU.
func eachPlacement(t *testing.T, test func(t *testing.T, r rig)) {
	for _, placement := range config.Queues {
		t.Run("standin/"+placement, func(t *testing.T) { test(t, onStandIn(t, placement)) })
		t.Run("gpu/"+placement, func(t *testing.T) { test(t, onGPU(t, placement)) })
	}
}

// runKernel runs a kernel whose waits have that timeout.
func runKernel(t *testing.T, r rig, timeout time.Duration, kernel string, threads int, numbers ...uint64) {
	c := r.Context()
	c.TimeoutNanos = uint64(timeout)
	if err := r.run(c, kernel, threads, numbers); err != nil {
		t.Error(err)
	}
}

// discard takes every slot up to the first unwritten one.
func (r rig) discard() {
	for slots := r.Peek(MinSlots); len(slots) > 0; slots = r.Peek(MinSlots) {
		r.Advance(len(slots))
	}
}

// slotsIn is how many slots a thread of produce fills in that many rounds, a multiple of 3.
func slotsIn(rounds int) int { return rounds / 3 * 18 }

func TestSlowConsumerTakesEachCommandOnceAcrossTheWrap(t *testing.T) { eachPlacement(t, slowConsumer) }

func slowConsumer(t *testing.T, r rig) {
	const threads, rounds = 48, 60 // more threads than their pushes have room for
	var running sync.WaitGroup
	defer running.Wait()
	defer r.SetError(Closed)
	running.Go(func() { runKernel(t, r, time.Minute, "produce", threads, rounds) })

	var taken []Slot
	for turn, start := 0, time.Now(); len(taken) < threads*slotsIn(rounds); turn++ {
		if time.Since(start) > time.Minute {
			t.Fatalf("only %d slots came", len(taken))
		}
		slots := r.Peek(1 + turn%97)
		if turn%16 == 0 || len(slots) == 0 {
			time.Sleep(100 * time.Microsecond) // slots must last until Advance
		}
		taken = append(taken, slots...)
		r.Advance(len(slots))
	}
	running.Wait()
	if r.Pending() || r.End() != r.Tail() || r.Tail() >= firstTicket {
		t.Fatalf("the tail is %d and the end %d, after a start at %d", r.Tail(), r.End(), uint64(firstTicket))
	}

	zeros, next := 0, [threads]uint64{}
	for i := 0; i < len(taken); i++ {
		s := taken[i]
		if s.Header&^(1<<lapBit) == 0 && s.Value == 0 {
			zeros++
			continue
		}
		round := &next[s.PE()]
		if *round%3 == 0 {
			*round++
			if s.Op() != 1 || s.Address() != *round || s.Value != 0 || s.More() {
				t.Fatalf("slot %d is %+v, in round %d of thread %d", i, s, *round, s.PE())
			}
			continue
		}
		*round++
		for k, part := range taken[i:][:16] {
			if part.Op() != 8 || part.PE() != s.PE() || part.Address() != DeviceBit|uint64(k) || part.Value != *round || part.More() != (k < 15) {
				t.Fatalf("slot %d is %+v, as part %d in round %d of thread %d", i+k, part, k, *round, s.PE())
			}
		}
		*round++
		i += 15
	}
	if zeros != threads*rounds/3 || slices.Min(next[:]) != rounds {
		t.Errorf("%d all-zero commands, and these rounds: %v", zeros, next)
	}
}

func TestEndFindsAWrittenSlotBehindAnUnwrittenOne(t *testing.T) { eachPlacement(t, gaps) }

func gaps(t *testing.T, r rig) {
	// The first gap lies just before the wrap, and the slots behind it cross that.
	for _, rounds := range []int{15, 15, 60, 3, 78, 78, 0} {
		first, before := r.Tail(), slotsIn(rounds)
		runKernel(t, r, time.Minute, "produce", 1, uint64(rounds))
		runKernel(t, r, time.Minute, "take_ticket", 1)
		gap := first + uint64(before)
		if end := r.End(); end != gap {
			t.Fatalf("with nothing behind the gap at %d, the end is %d", gap, end)
		}
		runKernel(t, r, time.Minute, "produce", 1, 3)
		r.discard()
		end := gap + 1 + uint64(slotsIn(3))
		if r.Tail() != gap || r.Pending() || r.End() != end {
			t.Fatalf("the tail is %d and the end %d, want %d and %d", r.Tail(), r.End(), gap, end)
		}
		word, idle := r.Watch()
		if *word != idle {
			t.Fatalf("the watched word is %#x in an empty ring, want %#x", *word, idle)
		}
		runKernel(t, r, time.Minute, "catch_up", 1, gap)
		if atomic.LoadUint64(word) == idle || !r.Pending() {
			t.Fatal("an all-zero command went unseen")
		}
		r.discard()
		if r.Tail() != end {
			t.Fatalf("with the gap filled the tail is %d, want %d", r.Tail(), end)
		}
	}
}

// The ring is laid out by hand, from any ticket on, and with any slots written.
func TestPeekAndEndMatchAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := &Ring{state: new(hostState), slots: make([]Slot, 16)}
		r.Advance(rapid.IntRange(-40, 40).Draw(t, "tail"))
		written := rapid.SliceOfN(rapid.Bool(), 0, 16).Draw(t, "written")
		store(&r.state.horizon, r.tail+uint64(len(written)+rapid.IntRange(0, 40).Draw(t, "lead")))
		end := r.tail
		for i := range uint64(16) {
			r.slots.at(r.tail + i).Header = r.slots.lap(r.tail + i - 16)
			if i < uint64(len(written)) && written[i] {
				r.slots.at(r.tail+i).Header, end = r.slots.lap(r.tail+i), r.tail+i+1
			}
		}
		limit := rapid.IntRange(1, 20).Draw(t, "limit")
		want := min(slices.Index(append(written, false), false), limit, int(16-r.tail%16))
		if got := len(r.Peek(limit)); got != want || r.End() != end || r.Pending() != (want > 0) {
			t.Fatalf("%d slots and the end at %d, want %d and %d", got, r.End(), want, end)
		}
	})
}

func TestPushesEndWhenNothingDrainsTheRing(t *testing.T) {
	r := onStandIn(t, "")
	runKernel(t, r, time.Millisecond, "produce", 4, 3000)
	f := r.Fault()
	if f == nil || f.Status() != Timeout || f.Activity != InPush {
		t.Fatalf("got fault %+v, want a timeout in a push", f)
	}
	r.Acknowledge()
	if r.Fault() != nil {
		t.Error("the fault outlasted Acknowledge")
	}

	r = onStandIn(t, "")
	r.SetError(Closed)
	runKernel(t, r, 20*time.Second, "produce", 4, 3000)
	if f := r.Fault(); f != nil {
		t.Errorf("pushes to a closed ring ended with fault %+v", f)
	}
}

func TestBadSizesAreRefused(t *testing.T) {
	m := newMemory(t)
	for _, slots := range []int{-MinSlots, 0, MinSlots / 2, 3 * MinSlots} {
		if _, err := New(t.Context(), m, Options{Slots: slots}); err == nil || !strings.Contains(err.Error(), "power of two") {
			t.Errorf("%d slots: got error %v", slots, err)
		}
	}
}
