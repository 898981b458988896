//go:build !nofabric

package fabric_test

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
	"github.com/warprail/warprail/internal/testkit/cxx"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// TestEFAWithGPUs has testdata/cuda.cc stand in for the CUDA support that the installed libfabric lacks.
func TestEFAWithGPUs(t *testing.T) {
	needVersion(t, "2.4")
	library := filepath.Join(t.TempDir(), "libfabric.so.1")
	if !inChild() {
		source, err := os.ReadFile("testdata/cuda.cc")
		must(t, err)
		testenv.Need(t, "g++", cxx.BuildLibrary(t.Context(), library, string(source), "-Wl,--version-script=testdata/cuda.map", "-ldl"))
	}
	for _, c := range []struct{ provider, host, dmabufRefusal, addressRefusal string }{
		{"efa", "2.4 p2p dmabuf peermem", "", ""},
		{"efa-direct", "2.4 p2p dmabuf peermem", "", ""},
		{"efa", "1.18 p2p dmabuf peermem", "libfabric 1.20", ""},
		{"efa", "1.20 p2p dmabuf", "", "nvidia-peermem"},
		{"efa", "2.4 p2p peermem", "open kernel modules", ""},
		{"efa", "2.4", "CUDA API", "CUDA API"},
		{"efa-direct", "2.4", "open kernel modules", "GPUDirect"},
	} {
		t.Run(caseName(c.provider, c.host), func(t *testing.T) {
			if onEFAHost(t, verbstest.EFAWithUnsolicited, "CUDA_STANDIN="+c.host, fabric.LibraryEnv+"="+library,
				"CUDA_STANDIN_LIBFABRIC="+dl.Path(fabric.LibraryEnv, "libfabric.so.1")) {
				registersGPU(c.dmabufRefusal, c.addressRefusal)(t, c.provider)
				if c.addressRefusal == "" {
					flushesByReading(t, c.provider)
				}
			}
		})
	}
}

// pinnedGPU has no dma-bufs, so its memory is registered by address.
type pinnedGPU struct{}

func (pinnedGPU) Ordinal() int                          { return 0 }
func (pinnedGPU) PrepareRDMA(uint64) (bool, error)      { return false, nil }
func (pinnedGPU) ExportDMABuf(_, _ uint64) (int, error) { return -1, errs.ErrNotSupported }
func (pinnedGPU) FlushRDMA() error                      { return nil }

// flushesByReading makes the flusher of a Grace host, which reads through each NIC once as it starts.
func flushesByReading(t *testing.T, provider string) {
	m, _ := gpuMemory(t, 8, false)
	rails := transport.Info{Transport: "fabric:" + provider, Device: "rdmap32s27,rdmap16s27,rdmap32s27"}
	var opened []string
	flusher, err := gpudirect.NewReadFlusher(rails, pinnedGPU{}, m.Address, func(nic string) (transport.Endpoint, error) {
		opened = append(opened, nic)
		return backend.OpenRail(rails, nic, backend.Options{})
	})
	must(t, err)
	must(t, flusher.Flush())
	must(t, flusher.Close())
	wantError(t, flusher.Flush(), errs.ErrClosed)
	if want := []string{"rdmap16s27", "rdmap32s27"}; !slices.Equal(opened, want) {
		t.Errorf("it opened %q, want %q", opened, want)
	}
}

// gpuMemory returns memory that starts within a page, and a view of its bytes. Given a dma-buf,
// the CPU faults if it touches the address.
func gpuMemory(t *testing.T, size int, dmabuf bool) (transport.DeviceMemory, []byte) {
	const offset = 256
	fd, err := unix.MemfdCreate("gpu", unix.MFD_CLOEXEC)
	must(t, err)
	must(t, unix.Ftruncate(fd, int64(offset+size)))
	view, err := unix.Mmap(fd, 0, offset+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	m, addressed := transport.DeviceMemory{Length: uint64(size), DMABuf: -1}, view
	if dmabuf {
		m.DMABuf, m.Offset = fd, offset
		addressed, err = unix.Mmap(fd, 0, offset+size, unix.PROT_NONE, unix.MAP_SHARED)
		must(t, err)
	}
	m.Address = uint64(uintptr(unsafe.Pointer(unsafe.SliceData(addressed)))) + offset
	return m, view[offset:]
}

// registersGPU expects each means to work, or to be refused with these words.
func registersGPU(dmabufRefusal, addressRefusal string) func(*testing.T, string) {
	return func(t *testing.T, provider string) {
		const size = 4096
		all := connected(t, provider, 2, size)
		a, b := all[0], all[1]
		for i, refusal := range []string{dmabufRefusal, addressRefusal} {
			m, view := gpuMemory(t, size, i == 0)
			region, err := a.Endpoint.(transport.DeviceRegistrar).RegisterDevice(m)
			if refusal != "" {
				wantError(t, err, errs.ErrNotSupported, a.Info().Device, refusal)
				must(t, a.run(a.writeTo(1, b.region.Key()), b))
				continue
			}
			must(t, err)
			if m.DMABuf >= 0 {
				must(t, unix.Close(m.DMABuf))
			}
			moveThroughGPU(t, a, b, region, view)
			must(t, region.Close())
		}
	}
}

func moveThroughGPU(t *testing.T, a, b party, region transport.Region, view []byte) {
	for _, length := range []uint64{8, uint64(len(view))} { // the first would be injected from host memory
		for _, kind := range []transport.Kind{transport.Write, transport.Read} {
			_, _ = rand.Read(view) // never fails
			must(t, a.run(transport.Op{Kind: kind, Peer: 1, Local: region, Length: length, Remote: b.region.Key()}, b))
			if !bytes.Equal(view[:length], b.memory[:length]) {
				t.Errorf("kind %d moved the wrong %d bytes", kind, length)
			}
		}
	}
	_, _ = rand.Read(b.memory) // never fails
	must(t, b.run(b.writeTo(0, region.Key()), a))
	if !bytes.Equal(view, b.memory) {
		t.Error("a peer's write left the wrong bytes")
	}
}

func TestSoftwareHasNoGPUDirect(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		p := newParty(t, provider, 8)
		_, err := p.Endpoint.(transport.DeviceRegistrar).RegisterDevice(transport.DeviceMemory{Address: 1 << 40, Length: 4096, DMABuf: -1})
		wantError(t, err, errs.ErrNotSupported, "fabric:"+provider, "RDMA NIC")
	})
}
