package kernel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

const kernelTinyHeap = 64 << 10

// kernelWholeHeaps runs mistakes on PE 0 of two, whose arrays span their heaps. recovered checks
// that the host was told, that nothing has changed on either PE, and that kernels work again.
func kernelWholeHeaps(t *testing.T, m *kernelMachine, cfg Config, mistakes func(pe *shmem.PE, heaps [2]uint64, recovered func(sentinel error, text ...string))) {
	ready := NewBarrier(2)
	cfg.HeapSize, cfg.HostHeapSize = kernelTinyHeap, kernelTinyHeap
	var arrays [2][2]*shmem.Array[byte]
	model := func(rank, heap int) []byte { return kernelPattern(kernelTinyHeap, int32(2*rank+heap)) }
	m.Run(t, 2, cfg, func(pe *shmem.PE) {
		mine := AllocPair[byte](t, pe, kernelTinyHeap)
		for heap, a := range mine {
			Check(a.CopyIn(0, model(pe.Rank(), heap)))
		}
		arrays[pe.Rank()] = mine
		ready()
		if pe.Rank() == 1 {
			return
		}
		heaps := [2]uint64{kerneltest.Address(mine[shmem.Host], 0), kerneltest.Address(mine[shmem.Device], 0)}
		mistakes(pe, heaps, func(sentinel error, text ...string) {
			for _, err := range []error{pe.Quiet(t.Context()), pe.Quiet(t.Context()), pe.Acknowledge()} {
				ExpectError(err, sentinel, -1)
				ExpectText(err, text...)
			}
			Check(pe.Acknowledge())
			Check(pe.Quiet(t.Context()))
			for i, a := range slices.Concat(arrays[0][:], arrays[1][:]) {
				ExpectEqual(fmt.Sprintf("after %q, PE %d's %v heap", text, i/2, a.Memory()), Contents(a), model(i/2, i%2))
			}
			m.play(pe, m.threads(), []kernelStep{
				kernelStatusIs(ring.OK), {op: kernelPut, pe: 1, dest: heaps[shmem.Host], source: heaps[shmem.Device], bytes: 200}, {op: kernelQuiet},
			}).verify(fmt.Sprintf("after %q", text))
			ExpectEqual("a put after Acknowledge", arrays[1][shmem.Host].Local()[:200], model(0, 1)[:200])
			copy(arrays[1][shmem.Host].Local(), model(1, 0))
		})
	})
}

func kernelPlace(offset uint64, heap shmem.Memory) string {
	return fmt.Sprintf("offset %d of a %v heap", offset, heap)
}

func TestKernelBadCallsChangeNothing(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		kernelWholeHeaps(t, m, cfg, func(pe *shmem.PE, heaps [2]uint64, recovered func(error, ...string)) {
			const size = kernelTinyHeap
			host, device, outside := heaps[shmem.Host], heaps[shmem.Device], m.Global(256)
			try := func(s kernelStep, text ...string) {
				forms := m.forms()
				if s.op > kernelPutSignalNBI && (s.op < kernelGet || s.op > kernelIget) {
					forms = forms[:1]
				}
				s.want = uint64(ring.OutOfRange)
				if s.givesValue() {
					s.want = s.onFailure()
				}
				for _, form := range forms {
					// Several threads make the mistake at once, and a later kernel's quiet fails too.
					program := []kernelStep{s, kernelStatusIs(ring.OutOfRange)}
					m.play(pe, form, program, program, program).verify(fmt.Sprint(text))
					m.play(pe, form, []kernelStep{{op: kernelQuiet, want: uint64(ring.OutOfRange)}}).verify(fmt.Sprint(text))
					recovered(shmem.ErrOutOfRange, text...)
				}
			}
			for _, rank := range []int32{-1, 2, 1<<16 + 1} {
				name := fmt.Sprintf("PE %d ", rank)
				try(kernelStep{op: kernelP, pe: rank, word: host + 64}, name, kernelPlace(64, shmem.Host), "length 8")
				try(kernelStep{op: kernelPut, pe: rank, dest: device + 64, source: host, bytes: 300}, name, kernelPlace(64, shmem.Device), "length 300")
			}
			for heap, base := range heaps {
				try(kernelStep{op: kernelPutNBI, pe: 1, dest: base + size - 7, source: outside, bytes: 8},
					"PE 1 ", kernelPlace(size-7, shmem.Memory(heap)), "length 8")
				try(kernelStep{op: kernelPutSignal, pe: 1, dest: base + 1, source: host, bytes: size, word: host},
					"PE 1 ", kernelPlace(1, shmem.Memory(heap)), fmt.Sprint("length ", size))
				try(kernelStep{op: kernelPut, pe: 1, dest: host, source: base + size - 299, bytes: 300},
					"PE 1 from", kernelPlace(size-299, shmem.Memory(heap)), "length 300")
				try(kernelStep{op: kernelPutSignalNBI, pe: 1, dest: host, source: device, bytes: 300, word: base + 4},
					"PE 1 ", kernelPlace(4, shmem.Memory(heap)), "length 8", "aligned")
				if base+size != heaps[1-heap] { // the heaps can be neighbours
					try(kernelStep{op: kernelP, pe: 1, word: base + size}, "PE 1 ", kernelPlace(size, shmem.Memory(heap)), "length 8")
				}
			}
			try(kernelStep{op: kernelPut, pe: 1, dest: host + 8, source: device, bytes: 1<<64 - 1}, "PE 1 ", kernelPlace(8, shmem.Host), "length 18446744073709551615")
			try(kernelStep{op: kernelPut, pe: 1, dest: host + 8, source: device, bytes: 1<<32 + 8}, "PE 1 ", kernelPlace(8, shmem.Host), "length 4294967304")
			try(kernelStep{op: kernelP, pe: 1, word: outside + 8}, "PE 1 ", fmt.Sprintf("%#x, which is outside", outside+8), "length 8")
			try(kernelStep{op: kernelPut, pe: 1, source: host, bytes: 5}, "PE 1 ", "0x0, which is outside", "length 5")
			try(kernelStep{op: kernelPut, pe: 1, dest: host, bytes: 5}, "PE 1 from 0x0", "length 5")
			try(kernelStep{op: kernelPutSignal, pe: 1, dest: host, source: device, bytes: 8, word: outside + 8}, "signal word of PE 1 ", "outside")
			try(kernelStep{op: kernelPutSignal, pe: 1, dest: host, source: device, bytes: 8, word: host + 8, how: 7}, "unknown signal operation", " 7")
			try(kernelStep{op: kernelWait, word: device + 12}, "PE 0 ", kernelPlace(12, shmem.Device), "aligned")
			try(kernelStep{op: kernelWait, word: outside + 8}, "PE 0 ", "outside")
			try(kernelStep{op: kernelWait, word: host, how: 6}, "comparison 6")

			for _, rank := range []int32{-1, 2, 1<<12 + 1} {
				name := fmt.Sprintf("PE %d ", rank)
				try(kernelStep{op: kernelG, pe: rank, word: device + 64}, "get from "+name, kernelPlace(64, shmem.Device), "length 8")
				try(kernelStep{op: kernelGet, pe: rank, dest: host + 64, source: device, bytes: 300}, "get from "+name, kernelPlace(64, shmem.Host), "length 300")
				try(kernelStep{op: kernelAtomicAdd, pe: rank, word: device + 64, value: 1}, "atomic on "+name, kernelPlace(64, shmem.Device))
				try(kernelStep{op: kernelIput, pe: rank, dest: host, source: device, how: 4, bytes: 2, word: 1, value: 1}, "put to "+name)
				try(kernelStep{op: kernelSignal, pe: rank, word: device, value: 1}, name)
			}
			for heap, base := range heaps {
				end := func(back uint64) string { return kernelPlace(size-back, shmem.Memory(heap)) }
				try(kernelStep{op: kernelGetNBI, pe: 1, dest: base + size - 7, source: host, bytes: 8}, "get from PE 1 ", end(7), "length 8")
				try(kernelStep{op: kernelGet, pe: 1, dest: host, source: base + size - 299, bytes: 300}, "PE 1 to", end(299), "length 300")
				try(kernelStep{op: kernelFetchAdd, pe: 1, word: base + 4, value: 1}, "atomic on PE 1 ", kernelPlace(4, shmem.Memory(heap)), "length 8", "aligned")
				try(kernelStep{op: kernelIput, pe: 1, dest: base + size - 83, source: host, how: 4, bytes: 3, word: 10, value: 1}, "put to PE 1 ", end(83), "length 84")
				try(kernelStep{op: kernelIget, pe: 1, dest: host, source: base + size - 83, how: 4, bytes: 3, word: 1, value: 10}, "PE 1 to", end(83), "length 84")
				try(kernelStep{op: kernelWaitAny, word: base + size - 16, bytes: 3}, end(16), "length 24")
			}
			try(kernelStep{op: kernelGet, pe: 1, dest: host, bytes: 5}, "PE 1 to 0x0", "length 5")
			try(kernelStep{op: kernelG, pe: 1, word: outside + 8}, "get from PE 1 ", "outside")
			try(kernelStep{op: kernelIput, pe: 1, dest: host, source: device, how: 4, bytes: 2, value: 1}, "stride 0")
			try(kernelStep{op: kernelIget, pe: 1, dest: host, source: device, how: 4, bytes: 2, word: 1, value: 1<<64 - 2}, "stride -2")
			// Spans that wrap to a few bytes.
			try(kernelStep{op: kernelIput, pe: 1, dest: host, source: device, how: 4, bytes: 5, word: 1 << 62, value: 1}, "length 18446744073709551615")
			try(kernelStep{op: kernelIget, pe: 1, dest: host, source: outside, how: 4, bytes: 2, word: 1, value: 1 << 62}, "length 18446744073709551615")
			try(kernelStep{op: kernelSetLock, word: device + 4}, kernelPlace(4, shmem.Device), "aligned")
			try(kernelStep{op: kernelWaitAny, word: host, bytes: 2, how: -1}, "comparison -1")
		})
	})
}

// kernelBytes is a launch argument as it stands.
type kernelBytes []byte

func (b kernelBytes) KernelArg(*gpu.Device) ([]byte, error) { return b, nil }

func TestKernelBadCommandsAreRefusedByTheProxy(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		kernelWholeHeaps(t, m, cfg, func(pe *shmem.PE, heaps [2]uint64, recovered func(error, ...string)) {
			const size = kernelTinyHeap
			for which, text := range [][]string{ // in the order of push_mistake's commands
				{"PE 2 of 2", kernelPlace(8, shmem.Host), "length 8"},
				{"PE 65535 of 2"},
				{"PE 65535 of 2"},
				{"PE 1 ", kernelPlace(size-1, shmem.Host), "length 2"},
				{"PE 1 ", kernelPlace(size, shmem.Device), "length 1"},
				{"PE 1 ", kernelPlace(ring.DeviceBit-1, shmem.Host), "length 1"},
				{"PE 1 ", "offset 4", "length 8", "not aligned"},
				{"PE 1 ", kernelPlace(size, shmem.Device), "length 8"},
				{"unknown command 30"},
				{"without its source"},
				{"without its put"},
				{"PE 1 ", kernelPlace(1, shmem.Host), fmt.Sprint("length ", size)},
				{"PE 1 ", kernelPlace(8, shmem.Device), "length 18446744073709551615"},
				{"PE 1 from", kernelPlace(size-4095, shmem.Device), "length 4096"},
			} {
				report, at := kerneltest.Pinned[uint64](m.Machine, 2)
				m.Start("push_mistake", kerneltest.OneThread, pe.Context(), int32(which), at)()
				ExpectEqual(fmt.Sprint("statuses after ", text), report, []uint64{uint64(ring.OutOfRange), uint64(ring.OutOfRange)})
				recovered(shmem.ErrOutOfRange, text...)
			}

			other := kernelBytes(slices.Clone(Must(pe.Context().KernelArg(m.Device))))
			other[0]++ // the ABI version
			m.playWith([2]gpu.Arg{other, other}, m.threads(),
				[]kernelStep{{op: kernelP, pe: 1, word: heaps[shmem.Host], want: uint64(ring.OutOfRange)}}).verify()
			recovered(shmem.ErrMismatch, "ABI version", "recompile")
		})
	})
}

// kernelStuck is a call of PE 0 that cannot end while PE 1 is held.
type kernelStuck struct {
	name string
	step func(m *kernelMachine, host, device uint64) kernelStep
	text string // in the host's error after a timeout
}

var kernelStucks = []kernelStuck{
	{"signal", func(_ *kernelMachine, _, device uint64) kernelStep {
		return kernelStep{op: kernelWait, word: device + 16, how: int32(shmem.Equal), value: 77}
	}, "signal wait at offset 16 of a device heap"},
	{"quiet", func(*kernelMachine, uint64, uint64) kernelStep { return kernelStep{op: kernelQuiet} }, "PE 1: wait for puts to complete"},
	{"put", func(_ *kernelMachine, host, _ uint64) kernelStep {
		return kernelStep{op: kernelPut, pe: 1, dest: host, source: host, bytes: 1 << 20}
	}, "PE 1: wait for puts to complete"},
	{"any", func(_ *kernelMachine, host, _ uint64) kernelStep {
		return kernelStep{op: kernelWaitAny, word: host + 16, bytes: 1, how: int32(shmem.Equal), value: 77}
	}, "wait at offset 16 of a host heap"},
	{"get", func(m *kernelMachine, host, _ uint64) kernelStep {
		return kernelStep{op: kernelGet, pe: 1, dest: host, source: m.Global(5000), bytes: 5000}
	}, "PE 1: wait for a get or an atomic"},
	{"ring", func(m *kernelMachine, host, _ uint64) kernelStep {
		return kernelStep{op: kernelPut, pe: 1, dest: host, source: m.Global(1 << 20), bytes: 1 << 20}
	}, "PE 1: a kernel's operations were dropped"},
}

// kernelEndWait has three programs get stuck, calls end to end them with status, and returns the job's
// error. fail cuts PE 1 off; finish checks the programs' outcomes, and lets PE 1 go.
func kernelEndWait(ctx context.Context, t *testing.T, m *kernelMachine, stuck kernelStuck, status ring.Status, end func(pe *shmem.PE, fail, finish func())) error {
	cfg, network := OverReorder(m.Config, kernelNarrow(t))
	cfg.Hooks.RingSlots = ring.MinSlots
	if status == ring.Timeout {
		cfg.Timeout = time.Second
	}
	ready := NewBarrier(2)
	return m.Job(ctx, 2, cfg, func(pe *shmem.PE) {
		a := AllocPair[byte](t, pe, 1<<20)
		ready()
		if pe.Rank() == 1 {
			return
		}
		network.Hold(1)
		defer network.Resume(1)
		// A write ends only when it lands, so a quiet waits for this one and a failed link reports it.
		Check(a[shmem.Host].PutNBI(1, 0, a[shmem.Host].Local()[:100_000]))
		step := stuck.step(m, kerneltest.Address(a[shmem.Host], 0), kerneltest.Address(a[shmem.Device], 0))
		// A proxy that still runs empties the ring by dropping commands.
		if step.givesValue() {
			step.want = step.onFailure()
		} else if stuck.name != "ring" || status == ring.Closed {
			step.want = uint64(status)
		}
		program := []kernelStep{step, kernelStatusIs(status)}
		// Dropping a put frees its source, which the kernel may see first. Then a quiet has to tell.
		freed := stuck.name == "put" && status == ring.PeerLost
		if freed {
			program = slices.Insert(program, 1, kernelStep{op: kernelQuiet, want: uint64(status)})
		}
		script := m.play(pe, m.widest(), program, program, program)
		for p := range 3 {
			script.reach(p, 0)
		}
		time.Sleep(30 * time.Millisecond) // long enough for the waiters to back off
		end(pe, func() { network.Fail(1) }, func() {
			defer network.Resume(1)
			script.ended()
			for i := range script.steps {
				if s := &script.steps[i]; freed && s.op == kernelPut && s.got == 0 {
					s.want = 0
				}
			}
			script.verify()
		})
	})
}

func TestConcurrentKernelWaitsEnd(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		for _, stuck := range kernelStucks {
			ends := func(name string, status ring.Status, end func(t *testing.T, pe *shmem.PE, fail, finish func())) {
				t.Run(stuck.name+"/"+name, func(t *testing.T) {
					if err := kernelEndWait(t.Context(), t, m, stuck, status, func(pe *shmem.PE, fail, finish func()) { end(t, pe, fail, finish) }); err != nil {
						t.Fatal(err)
					}
				})
			}
			ends("timeout", ring.Timeout, func(t *testing.T, pe *shmem.PE, _, finish func()) {
				finish()
				ExpectError(pe.Quiet(t.Context()), shmem.ErrTimeout, -1)
				err := pe.Acknowledge()
				ExpectError(err, shmem.ErrTimeout, -1)
				ExpectText(err, stuck.text)
				m.play(pe, m.threads(), []kernelStep{{op: kernelQuiet}, kernelStatusIs(ring.OK)}).verify("after Acknowledge")
			})
			ends("peer lost", ring.PeerLost, func(t *testing.T, pe *shmem.PE, fail, finish func()) {
				fail()
				finish()
				ExpectError(pe.Quiet(t.Context()), shmem.ErrPeerLost, 1)
				ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
				Check(pe.Quiet(t.Context()))
			})
			ends("close", ring.Closed, func(_ *testing.T, pe *shmem.PE, _, finish func()) {
				closed := make(chan error, 1)
				go func() { closed <- pe.Close() }()
				finish()
				Check(<-closed)
			})
			t.Run(stuck.name+"/cancel", func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				err := kernelEndWait(ctx, t, m, stuck, ring.Closed, func(pe *shmem.PE, _, finish func()) {
					cancel()
					finish()
					Check(pe.Quiet(t.Context()))
				})
				if !errors.Is(err, context.Canceled) {
					t.Fatalf("got error %v, want %v", err, context.Canceled)
				}
			})
		}
	})
}

func TestKernelLeftoversForALostPeerEndWithAcknowledge(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const n = 2 << 20 // most of which stays in the ring
		cfg, network := OverReorder(m.Config, kernelNarrow(t))
		cfg.Hooks.RingSlots = n / 8
		ready := NewBarrier(2)
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			a := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host))
			ready()
			if pe.Rank() == 1 {
				return
			}
			network.Hold(1)
			Check(a.PutNBI(1, 0, a.Local()[:100_000]))
			m.play(pe, m.widest(), []kernelStep{{op: kernelPut, pe: 1, dest: kerneltest.Address(a, 0), source: m.Global(n), bytes: n}}).verify()
			network.Fail(1)
			ExpectError(pe.Quiet(t.Context()), shmem.ErrPeerLost, 1)
			ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
			Check(pe.Quiet(t.Context()))
		})
	})
}
