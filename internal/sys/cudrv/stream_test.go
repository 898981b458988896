package cudrv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const rigSize = 64 << 10

// rig is a stream with as much device memory as pinned memory.
type rig struct {
	*Stream
	host             []byte
	hostAddr, device uint64
}

func newRig(t testing.TB) rig {
	t.Helper()
	c, err := Open(0)
	testenv.Need(t, "gpu", err)
	var r rig
	r.host, err = unix.Mmap(-1, 0, rigSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	r.hostAddr, err = c.Pin(r.host)
	must(t, err)
	r.device, err = c.Alloc(rigSize)
	must(t, err)
	r.Stream, err = c.NewStream(true)
	must(t, err)
	t.Cleanup(func() {
		must(t, errors.Join(c.Synchronize(), r.Close(), c.Free(r.device), c.Unpin(r.host), unix.Munmap(r.host)))
	})
	return r
}

func TestGPUOpen(t *testing.T) {
	c, err := Open(0)
	testenv.Need(t, "gpu", err)
	t.Logf("%+v; stores without a barrier: %v", c.Properties(), c.RelaxedStores())
	if again, err := Open(0); again != c {
		t.Errorf("a second Open gave another context, and error %v", err)
	}
	n, err := Count()
	must(t, err)
	for _, ordinal := range []int{-1, n} {
		if _, err := Open(ordinal); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("Open(%d): %v", ordinal, err)
		}
	}
	_, err = c.Alloc(1 << 50)
	if _, ok := errors.AsType[*Error](err); !ok {
		t.Errorf("allocating a petabyte: %v", err)
	}
}

func TestGPUCopyAndStore(t *testing.T) {
	r := newRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range r.host {
		r.host[i] = byte(random.Uint32())
	}
	want := bytes.Clone(r.host)
	must(t, r.CopyIn(r.device, r.host))

	// Enough words for several batches, with gaps that must keep their bytes.
	var words []Word
	for i := range uint64(1000) {
		w := Word{Addr: r.device + 16*i, Value: random.Uint64(), Size: 4 << (i % 2), Ordered: i%7 == 0}
		copy(want[16*i:], binary.NativeEndian.AppendUint64(nil, w.Value)[:w.Size])
		words = append(words, w)
	}
	must(t, r.Store(words))
	must(t, r.Store(nil))
	for _, bad := range []Word{{Addr: r.device, Size: 2}, {Addr: r.device + 4, Size: 8}} {
		if err := r.Store([]Word{{Addr: r.device, Size: 8}, bad}); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("storing %+v: %v", bad, err)
		}
	}
	must(t, r.Synchronize())

	clear(r.host)
	must(t, r.CopyOut(r.host, r.device))
	must(t, r.Synchronize())
	if !bytes.Equal(r.host, want) {
		t.Error("device memory differs from what was copied and stored")
	}

	must(t, r.Store([]Word{{Addr: r.hostAddr, Value: 77, Size: 8, Ordered: true}}))
	must(t, r.Synchronize())
	if got := binary.NativeEndian.Uint64(r.host); got != 77 {
		t.Errorf("a store to pinned memory left %d", got)
	}
	if done, err := r.Query(); !done {
		t.Errorf("an idle stream is not done: %v", err)
	}
	must(t, r.Close())
	if err := r.CopyIn(r.device, r.host); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("a copy after Close: %v", err)
	}
}

func TestGPUStreamCallsDoNotAllocate(t *testing.T) {
	r := newRig(t)
	allocs := testing.AllocsPerRun(100, func() {
		words := [1]Word{{Addr: r.device, Size: 8}}
		must(t, r.CopyIn(r.device, r.host[:8]))
		must(t, r.Store(words[:]))
		must(t, r.CopyOut(r.host[8:16], r.device))
		_, err := r.Query()
		must(t, err)
		must(t, r.Synchronize())
	})
	if allocs != 0 {
		t.Errorf("%v allocations a round", allocs)
	}
}

func TestRealGPUExportsADMABuf(t *testing.T) {
	c, err := Open(0)
	testenv.Need(t, "gpu", err)
	const size = 2 << 20
	ptr, err := c.Alloc(size)
	must(t, err)
	defer func() { must(t, c.Free(ptr)) }()
	flush, err := c.PrepareRDMA(ptr)
	must(t, errors.Join(err, c.FlushRDMA()))
	t.Logf("a NIC's writes need a flush: %v", flush)
	fd, err := c.ExportDMABuf(ptr, size)
	testenv.Need(t, "gpu", err)
	length, err := unix.Seek(fd, 0, unix.SEEK_END)
	must(t, errors.Join(err, unix.Close(fd)))
	if length != size {
		t.Errorf("the dma-buf has %d bytes, want %d", length, size)
	}
}
