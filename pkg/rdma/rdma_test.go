package rdma_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/rdma"
)

// open returns an endpoint that is its own peer 0.
func open(t testing.TB, transport string) *rdma.Endpoint {
	e, err := rdma.Open(rdma.Config{Transport: transport})
	testenv.Need(t, "fabric", err)
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	must(e.Connect(e.Address()))
	return e
}

func TestLongBatchThenBadOperation(t *testing.T) {
	for _, transport := range []string{"fabric:tcp", " Fabric:SHM\r\n"} {
		e := open(t, transport)
		const count = 1000
		src, dst := must(e.Register(make([]byte, 4*count))), must(e.Alloc(4*count))
		must(rand.Read(src.Bytes()))
		runtime.GC()
		ops := make([]rdma.Op, count+1)
		for i := range uint64(len(ops)) {
			ops[i] = rdma.Op{Kind: rdma.Write, Flags: rdma.Delivered, ID: i, Local: src, Offset: 4 * i, Length: 4, Remote: dst.Key(), RemoteOffset: 4 * i}
		}
		ids := map[uint64]bool{}
		for _, c := range run(e, count, ops[:count]...) {
			ids[c.ID] = true
		}
		if len(ids) != count || !bytes.Equal(dst.Bytes(), src.Bytes()) {
			t.Errorf("%s: %d distinct completions of %d, or wrong bytes", e.Info().Transport, len(ids), count)
		}
		if n, err := e.Post(ops[count-1:]); n != 1 || !errors.Is(err, rdma.ErrOutOfRange) {
			t.Errorf("%s: one write past the end gave %d, %v", e.Info().Transport, n, err)
		}
	}
}

func TestRails(t *testing.T) {
	for _, theirs := range []string{"1", "2"} {
		a, err := rdma.Open(rdma.Config{Rails: " 3 ", RailPolicy: "Split"})
		testenv.Need(t, "fabric", err)
		b := must(rdma.Open(rdma.Config{Rails: theirs}))
		if info := a.Info(); info.Rails != 3 || info.RailPolicy != "split" || info.Device != "lo,lo,lo" {
			t.Errorf("opened %+v", info)
		}
		must(a.Connect(b.Address()))
		must(b.Connect(a.Address()))
		src, dst := must(a.Alloc(1<<20)), must(b.Alloc(1<<20))
		must(rand.Read(src.Bytes()))
		var key rdma.Key
		check(key.UnmarshalText(must(dst.Key().MarshalText())))
		both(func(i int) {
			if i == 0 {
				run(a, 1, rdma.Op{Kind: rdma.WriteImm, Flags: rdma.Delivered, Local: src, Length: 1 << 20, Remote: key})
				return
			}
			run(b, 1)
			if !bytes.Equal(dst.Bytes(), src.Bytes()) {
				t.Errorf("to %s rails, the wrong bytes arrived", theirs)
			}
		})
		check(errors.Join(a.Close(), b.Close()))
	}
	if info := open(t, "").Info(); info.Rails != 1 || info.RailPolicy != "single" {
		t.Errorf("the default is %+v", info)
	}
}

func TestNoAllocation(t *testing.T) {
	e := open(t, "")
	r := must(e.Alloc(16))
	ops := []rdma.Op{{Kind: rdma.Read, Local: r, Length: 8, Remote: r.Key(), RemoteOffset: 8}}
	run(e, 1, ops...)
	done := make([]rdma.Completion, 1)
	allocations := testing.AllocsPerRun(100, func() {
		for pending := must(e.Post(ops)); pending > 0; {
			pending -= must(e.Poll(done))
		}
	})
	if allocations != 0 {
		t.Errorf("a read allocates %v times", allocations)
	}
}

func TestClose(t *testing.T) {
	e := open(t, "")
	first, second := must(e.Alloc(8)), must(e.Alloc(8))
	check(errors.Join(first.Close(), first.Close()))
	if _, err := e.Post([]rdma.Op{{Kind: rdma.Recv, Local: first}}); !errors.Is(err, rdma.ErrClosed) {
		t.Errorf("posting a closed region: %v", err)
	}
	check(errors.Join(e.Close(), second.Close()))
	if first.Bytes() != nil || second.Bytes() != nil {
		t.Error("a closed region still offers its memory")
	}
	_, alloc := e.Alloc(8)
	_, post := e.Post(nil)
	_, poll := e.Poll(nil)
	for _, err := range []error{alloc, post, poll} {
		if !errors.Is(err, rdma.ErrClosed) {
			t.Errorf("after Close, got %v", err)
		}
	}
}

func TestBadInput(t *testing.T) {
	if _, err := rdma.Open(rdma.Config{Transport: "pigeon"}); err == nil || !strings.Contains(err.Error(), "fabric:tcp") {
		t.Errorf("an unknown transport gave %v", err)
	}
	e := open(t, "")
	for _, size := range []int{0, -1, 1 << 60} {
		if _, err := e.Alloc(size); err == nil {
			t.Errorf("Alloc(%d) succeeded", size)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add([]byte{})
	f.Add(append([]byte{1}, bytes.Repeat([]byte{0xfe, 3, 7, 0}, 20)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		var key, again rdma.Key
		if key.UnmarshalBinary(data) != nil {
			if key != (rdma.Key{}) {
				t.Fatal("a refused key was changed")
			}
			return
		}
		if got := must(key.MarshalBinary()); !bytes.Equal(got, data) {
			t.Fatalf("%x became %x", data, got)
		}
		if err := again.UnmarshalText(must(key.MarshalText())); err != nil || again != key {
			t.Fatalf("through text, %v became %v: %v", key, again, err)
		}
	})
}

// both runs side 0 and side 1 at once, and waits for them.
func both(side func(i int)) {
	var other sync.WaitGroup
	other.Go(func() { side(1) })
	side(0)
	other.Wait()
}
