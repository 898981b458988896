package reorder_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/transport"
)

// pair is two endpoints, of which a writes src to b's dst.
type pair struct {
	t rapid.TB
	*reorder.Network
	a, b     transport.Endpoint
	src, dst []byte
	whole    transport.Op
	done     []transport.Completion // a's
}

func newPair(t rapid.TB, opt reorder.Options, src, dst []byte) *pair {
	p := &pair{t: t, Network: reorder.New(opt), src: src, dst: dst}
	p.a, p.b = p.Open(), p.Open()
	_, errA := p.a.Connect(p.b.Address())
	_, errB := p.b.Connect(p.a.Address())
	local, errSrc := p.a.Register(src)
	remote, errDst := p.b.Register(dst)
	p.must(errors.Join(errA, errB, errSrc, errDst))
	p.whole = transport.Op{Kind: transport.Write, Flags: transport.Delivered, Local: local, Remote: remote.Key(), Length: uint64(len(src))}
	return p
}

func small(t rapid.TB, opt reorder.Options) *pair {
	return newPair(t, opt, bytes.Repeat([]byte{1}, 256), make([]byte, 256))
}

func (p *pair) must(err error) {
	if err != nil {
		p.t.Helper()
		p.t.Fatal(err)
	}
}

func (p *pair) poll() {
	var out [8]transport.Completion
	_, err := p.b.Poll(nil)
	p.must(err)
	n, err := p.a.Poll(out[:])
	if !errors.Is(err, errs.ErrClosed) {
		p.must(err)
	}
	p.done = append(p.done, out[:n]...)
}

func (p *pair) until(done func() bool) {
	for start := time.Now(); !done(); p.poll() {
		if time.Since(start) > time.Minute {
			p.t.Fatal("gave up waiting")
		}
	}
}

func (p *pair) post(op transport.Op) {
	p.until(func() bool {
		n, err := p.a.Post([]transport.Op{op})
		p.must(err)
		return n == 1
	})
}

func (p *pair) await(count int) { p.until(func() bool { return len(p.done) >= count }) }
func (p *pair) landed() int     { return bytes.Count(p.dst, []byte{1}) }

func (p *pair) completionOrder() (ids []uint64) {
	for id := range uint64(100) {
		p.whole.ID = id
		p.post(p.whole)
	}
	p.await(100)
	for _, c := range p.done {
		ids = append(ids, c.ID)
	}
	return ids
}

func TestOrder(t *testing.T) {
	if ids := small(t, reorder.Options{}).completionOrder(); !slices.IsSorted(ids) {
		t.Errorf("a prompt network completed in the order %v", ids)
	}
	if ids := small(t, reorder.Options{MaxDelay: 5 * time.Millisecond}).completionOrder(); slices.IsSorted(ids) {
		t.Error("a delaying network kept order")
	}
}

func TestTakesLiberties(t *testing.T) {
	var early, tailFirst, readLate, refused bool
	for seed := uint64(0); !early || !tailFirst || !readLate || !refused; seed++ {
		if seed == 1000 {
			t.Fatalf("early completion %t, tail first %t, late read %t, refusal %t", early, tailFirst, readLate, refused)
		}
		p := small(t, reorder.Options{Seed: seed, MaxDelay: 500 * time.Microsecond, RefuseRate: 0.2})
		p.whole.Flags, p.src[100] = 0, 0
		n, err := p.a.Post([]transport.Op{p.whole})
		p.must(err)
		if n == 0 {
			refused = true
			continue
		}
		p.src[100] = 2
		p.until(func() bool {
			early = early || len(p.done) > 0 && p.landed() == 0
			tailFirst = tailFirst || p.dst[0] < p.dst[255]
			return p.landed() == 255
		})
		readLate = readLate || p.dst[100] == 2
	}
}

func TestPiecesCoverExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := small(t, reorder.Options{Seed: rapid.Uint64().Draw(t, "seed"), MaxDelay: time.Microsecond})
		op := p.whole
		op.RemoteOffset = rapid.Uint64Range(0, 256).Draw(t, "offset")
		op.Length = rapid.Uint64Range(0, 256-op.RemoteOffset).Draw(t, "length")
		p.post(op)
		p.await(1)
		if p.landed() != int(op.Length) || !bytes.Equal(p.dst[op.RemoteOffset:][:op.Length], p.src[:op.Length]) {
			t.Fatalf("the target holds %v", p.dst)
		}
	})
}

func TestLargeWriteIsOvertaken(t *testing.T) {
	p := newPair(t, reorder.Options{LargeWriteDelay: time.Hour}, bytes.Repeat([]byte{1}, reorder.LargeWrite), make([]byte, reorder.LargeWrite))
	p.post(p.whole)
	p.whole.Length = 8
	p.post(p.whole)
	p.await(1)
	if p.landed() != 8 {
		t.Errorf("%d bytes have landed, want 8", p.landed())
	}
}

func TestHoldAndResume(t *testing.T) {
	p := small(t, reorder.Options{})
	p.post(p.whole)
	p.Hold(1)
	p.poll()
	if p.landed() != 0 || len(p.done) != 0 {
		t.Fatal("a held write went through")
	}
	p.Resume(1)
	p.poll()
	if p.landed() != 256 || len(p.done) != 1 {
		t.Fatal("a resumed write did not")
	}
}

func TestFail(t *testing.T) {
	p := small(t, reorder.Options{})
	p.post(p.whole)
	p.Fail(1)
	p.post(p.whole)
	p.await(2)
	if !errors.Is(p.done[0].Err, errs.ErrPeerLost) || !errors.Is(p.done[1].Err, errs.ErrPeerLost) || p.landed() != 0 {
		t.Errorf("got %+v, with %d bytes landed", p.done, p.landed())
	}
}

func TestClosedEndpointIsLeftAlone(t *testing.T) {
	p := small(t, reorder.Options{})
	p.post(p.whole)
	p.whole.Kind = transport.Read
	p.post(p.whole)
	p.must(p.a.Close())
	p.poll()
	if p.landed() != 0 || p.src[0] != 1 {
		t.Error("a closed endpoint's memory was used")
	}
}

func TestLimits(t *testing.T) {
	p := small(t, reorder.Options{MaxTransfer: 255, MaxSend: 255})
	for _, p.whole.Kind = range []transport.Kind{transport.Write, transport.Read, transport.Send} {
		if n, err := p.a.Post([]transport.Op{p.whole}); n != 0 || !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("kind %d past its limit gave %d, %v", p.whole.Kind, n, err)
		}
	}
}

func TestTransferBeyond32Bits(t *testing.T) {
	const size = 1<<32 + 4099
	sparse := func() []byte {
		memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
		if err != nil {
			t.Fatal(err)
		}
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // fewer faults, where it is allowed
		t.Cleanup(func() { _ = unix.Munmap(memory) })
		return memory
	}
	p := newPair(t, reorder.Options{MaxDelay: time.Millisecond}, sparse(), sparse())
	marks := []int{0, 1 << 31, 1<<32 - 1, 1 << 32, size - 1}
	for _, at := range marks {
		p.src[at] = 1
	}
	p.post(p.whole)
	p.await(1)
	for _, at := range marks {
		if p.dst[at] != 1 {
			t.Errorf("byte %d did not arrive", at)
		}
	}
}
