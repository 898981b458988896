package device_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/standin"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, gpu device.GPU) *device.Memory {
	m, err := device.NewMemory(gpu, time.Minute)
	must(t, err)
	return m
}

// segment returns the address of a new segment of a GPU, and a function that releases it.
func segment(t *testing.T, gpu device.GPU) (address uint64, release func() error) {
	address, err := gpu.Reserve(device.Granule)
	must(t, errors.Join(err, gpu.Commit(address, device.Granule)))
	return address, func() error {
		return errors.Join(gpu.Decommit(address, device.Granule), gpu.Unreserve(address, device.Granule))
	}
}

func TestMemoryOutlivesPeersOnOtherGPUs(t *testing.T) {
	gpus := standin.Several(2)
	a, b := open(t, gpus[0]), open(t, gpus[1])
	a.SyncBeforeFree(gpus[1])
	b.SyncBeforeFree(gpus[0])
	address, release := segment(t, gpus[0])
	a.OnFree(release)
	must(t, a.CopyIn(t.Context(), address, []byte("survives")))
	must(t, gpus[1].Allow(address, device.Granule))
	var order []int
	for i := range 2 {
		a.OnFree(func() error { order = append(order, i); return nil })
	}
	must(t, a.Close())
	got := make([]byte, 8)
	if err := b.CopyOut(t.Context(), got, address); string(got) != "survives" || order != nil {
		t.Errorf("after its owner closed: %q, %v, frees %v", got, err, order)
	}
	must(t, b.Close())
	if live := gpus[0].Live() + gpus[1].Live(); live != 0 || !slices.Equal(order, []int{1, 0}) {
		t.Errorf("%d things are left, after frees %v", live, order)
	}
}

func TestStandInPeersNeedAccess(t *testing.T) {
	gpus := standin.Several(3)
	gpus[1].NoNativeAtomics, gpus[2].NoPeerAccess = true, true
	for i, want := range []struct{ access, atomics bool }{{true, true}, {true, false}, {false, false}} {
		address, release := segment(t, gpus[i])
		reaches := func() bool {
			m := open(t, gpus[0])
			defer func() { must(t, m.Close()) }()
			return m.CopyIn(t.Context(), address, []byte{1}) == nil
		}
		before, refused := reaches(), errors.Is(gpus[0].Allow(address, device.Granule), errs.ErrNotSupported)
		if after := reaches(); before != (i == 0) || refused == want.access || after != want.access {
			t.Errorf("GPU %d: reached before: %v; refused: %v; reached after: %v", i, before, refused, after)
		}
		if got := gpus[0].Link(gpus[i].PCI()).Atomics; got != want.atomics {
			t.Errorf("GPU %d: native atomics: %v", i, got)
		}
		must(t, release())
	}
}

func TestAdoptedAndManagedMemory(t *testing.T) {
	gpu := &standin.GPU{}
	m := open(t, gpu)
	mapped, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	must(t, err)
	if adopted, err := m.Adopt(mapped); err != nil || adopted.Address == 0 {
		t.Errorf("adopted memory is not pinned: %v", err)
	}
	managed, err := m.Managed(3)
	must(t, err)
	must(t, m.CopyIn(t.Context(), managed.Address, []byte{1, 2}))
	if !bytes.Equal(managed.Bytes, []byte{1, 2, 0}) {
		t.Errorf("managed memory holds %v", managed.Bytes)
	}
	must(t, m.Close())
	if gpu.Live() != 0 || unix.Munmap(mapped) == nil {
		t.Error("memory is left")
	}
	if _, err := open(t, nil).Managed(1); !errors.Is(err, errs.ErrNotSupported) {
		t.Errorf("managed memory without a GPU: %v", err)
	}
}

func TestMemoryOutlivesAWithdrawnKernel(t *testing.T) {
	gpu := &standin.GPU{}
	m := open(t, gpu)
	address, err := m.Alloc(16)
	must(t, err)
	freed := make(chan struct{})
	m.OnFree(func() error { close(freed); return nil })
	gpu.SMs.Lock()
	must(t, m.Zero(t.Context(), address, 16))
	closed := make(chan error)
	go func() { closed <- m.Close() }()
	select {
	case <-freed:
		t.Fatal("the memory was freed under a kernel")
	case <-time.After(20 * time.Millisecond):
	}
	gpu.SMs.Unlock()
	must(t, <-closed)
}
