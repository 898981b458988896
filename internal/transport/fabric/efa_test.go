//go:build !nofabric

package fabric_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// TestEFA runs each case in a process of its own, on the stand-in that testdata/efa/standin.h describes.
func TestEFA(t *testing.T) {
	library := filepath.Join(t.TempDir(), "libfabric.so.1")
	if !inChild() {
		sources, err := filepath.Glob("testdata/efa/*.c")
		must(t, err)
		flags := []string{"-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror",
			"-Wl,--version-script=testdata/efa/standin.map", "-Wl,-Bsymbolic", "-o", library}
		flags = append(flags, strings.Fields(os.Getenv("CGO_CFLAGS"))...)
		if out, err := exec.CommandContext(t.Context(), "cc", append(flags, sources...)...).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	const newest, gpu = "2.5 unsolicited", " cuda p2p dmabuf peermem"
	for _, c := range []struct {
		name, provider, host string
		run                  func(t *testing.T, provider string)
	}{
		{"conforms", "efa", newest + gpu, conforms},
		{"conforms", "efa", "1.17", conforms},
		{"conforms", "efa-direct", newest + gpu, conforms},
		{"conforms", "efa-direct", "2.4", conforms},
		{"conforms", "efa-direct", "2.1 unsolicited", conforms},
		{"limits", "efa-direct", newest, directLimits},
		{"absent", "efa-direct", "1.22", directAbsent},
		{"absent", "efa-direct", "2.1", directAbsent},
		{"devices", "efa", newest + gpu, namesDevices},
		{"flood", "efa", newest, survivesFlood},
		{"flood", "efa-direct", newest, survivesFlood},
		{"errors", "efa-direct", newest, mapsErrors},
		{"exec", "efa", newest, survivesExec},
		{"memlock", "efa", newest + " memlock", explainsLockLimit},
		{"gpu", "efa", newest + gpu, registersGPU("", "")},
		{"gpu", "efa-direct", newest + gpu, registersGPU("", "")},
		{"gpu", "efa", "1.17" + gpu, registersGPU("libfabric 1.20", "")},
		{"gpu", "efa", "1.18" + gpu, registersGPU("libfabric 1.20", "")},
		{"gpu", "efa", "1.20 cuda p2p dmabuf", registersGPU("", "nvidia-peermem")},
		{"gpu", "efa", newest + " cuda p2p peermem", registersGPU("open kernel modules", "")},
		{"gpu", "efa", newest + " cuda", registersGPU("CUDA API", "CUDA API")},
		{"gpu", "efa-direct", newest + " cuda", registersGPU("open kernel modules", "GPUDirect")},
		{"gpu", "efa", newest, registersGPU("built with CUDA", "built with CUDA")},
	} {
		t.Run(strings.NewReplacer(" ", "-", ".", "_").Replace(c.name+" "+c.provider+" "+c.host), func(t *testing.T) {
			if inChild() {
				c.run(t, c.provider)
			} else if out, err := child(t, fabric.LibraryEnv+"="+library, "EFA_STANDIN="+c.host).CombinedOutput(); err != nil ||
				bytes.Contains(out, []byte("no tests to run")) {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

func conforms(t *testing.T, provider string) {
	conformance.Run(t, func() conformance.Opener {
		return func() (transport.Endpoint, error) { return fabric.Open(fabric.Config{Provider: provider}) }
	})
}

func wantError(t *testing.T, err, sentinel error, words ...string) {
	t.Helper()
	if !errors.Is(err, sentinel) || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		t.Errorf("got %v, want %v with %q", err, sentinel, words)
	}
}

func directLimits(t *testing.T, provider string) {
	p := connected(t, provider, 1, 1<<20)[0]
	if info := p.Info(); info.MaxSend != 8928 || info.MaxTransfer != 1<<30 || info.Software {
		t.Errorf("got %+v", info)
	}
	if n, err := p.Post([]transport.Op{{Kind: transport.Recv, Local: p.region, Length: 1 << 20}}); n != 1 {
		t.Errorf("a receive larger than any message: %v", err)
	}
	wantError(t, p.run(transport.Op{Kind: transport.Send, Local: p.region, Length: 8929}), errs.ErrOutOfRange, "8928")
}

func directAbsent(t *testing.T, provider string) {
	_, err := fabric.Open(fabric.Config{Provider: provider})
	wantError(t, err, errs.ErrNotSupported, "libfabric 2.1")
}

func namesDevices(t *testing.T, provider string) {
	for _, name := range []string{"rdmap32s27", "rdmap32s27-rdm"} {
		e, err := fabric.Open(fabric.Config{Provider: provider, Device: name})
		must(t, err)
		if got := e.Info().Device; got != "rdmap32s27" {
			t.Errorf("%s opened %s", name, got)
		}
		must(t, e.Close())
	}
	_, err := fabric.Open(fabric.Config{Provider: provider, Device: "mlx5_0"})
	wantError(t, err, errs.ErrNotSupported, "mlx5_0", "rdmap16s27, rdmap32s27")
}

// survivesFlood sends more notices than a completion queue holds, to a target that is slow to take them.
func survivesFlood(t *testing.T, provider string) {
	const count = 6000
	all := connected(t, provider, 2, 8)
	a, b := all[0], all[1]
	_, err := b.Post(slices.Repeat([]transport.Op{{Kind: transport.Recv}}, 200))
	must(t, err)
	op := a.writeTo(1, b.region.Key())
	op.Kind = transport.WriteImm
	ops, done := slices.Repeat([]transport.Op{op}, count), make([]transport.Completion, 256)
	for round, noticed, start := 0, 0, time.Now(); noticed < count; round++ {
		n, err := a.Post(ops)
		must(t, err)
		ops = ops[n:]
		_, err = a.Poll(done)
		must(t, err)
		room := len(done)
		if round < 200 {
			room = 0
		}
		n, err = b.Poll(done[:room])
		must(t, err)
		noticed += n
		if time.Since(start) > 20*time.Second {
			t.Fatalf("only %d notices came", noticed)
		}
	}
}

func mapsErrors(t *testing.T, provider string) {
	a, b := newParty(t, provider, 8), newParty(t, provider, 8)
	_, err := a.Connect(b.Address())
	must(t, err)
	write := a.writeTo(0, b.region.Key())
	wantError(t, a.run(write), errs.ErrPeerLost, "peer 0", "rdmap16s27", "the device's own account") // b does not know a yet
	_, err = b.Connect(a.Address())
	must(t, err)
	must(t, a.run(write))
	_, err = b.Post([]transport.Op{{Kind: transport.Recv}})
	must(t, err)
	wantError(t, a.run(transport.Op{Kind: transport.Send, Local: a.region, Length: 8}), errs.ErrOutOfRange, "send")
	write.Remote.Token++
	wantError(t, a.run(write), unix.EINVAL, "write")
}

// survivesExec relies on os/exec, which neither copies the address space nor runs fork handlers.
func survivesExec(t *testing.T, provider string) {
	p := connected(t, provider, 1, 8)[0]
	must(t, exec.CommandContext(t.Context(), "true").Run())
	must(t, p.run(p.writeTo(0, p.region.Key())))
}

func explainsLockLimit(t *testing.T, provider string) {
	must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: 64 << 10}))
	p := connected(t, provider, 1, 8)[0]
	_, err := p.Register(make([]byte, 1<<20))
	wantError(t, err, unix.ENOMEM, "1048576 bytes on rdmap16s27", "limit is 64 KiB", "needs", "ulimit -l")
	must(t, p.run(p.writeTo(0, p.region.Key())))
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
		for _, kind := range []transport.Kind{transport.Write, transport.Read, transport.Send} {
			_, _ = rand.Read(view) // never fails
			if kind == transport.Send {
				_, err := b.Post([]transport.Op{{Kind: transport.Recv, Local: b.region, Length: length}})
				must(t, err)
			}
			must(t, a.run(transport.Op{Kind: kind, Peer: 1, Local: region, Length: length, Remote: b.region.Key()}, b))
			if !bytes.Equal(view[:length], b.memory[:length]) {
				t.Errorf("kind %d moved the wrong %d bytes", kind, length)
			}
		}
		_, err := b.Poll(make([]transport.Completion, 1))
		must(t, err)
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
