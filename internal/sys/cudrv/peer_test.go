package cudrv

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// put fills device memory of the rig's size with one byte.
func (r rig) put(t *testing.T, address uint64, value byte) {
	t.Helper()
	copy(r.host, bytes.Repeat([]byte{value}, rigSize))
	must(t, errors.Join(r.CopyIn(address, r.host), r.Synchronize()))
}

func (r rig) expect(t *testing.T, address uint64, value byte) {
	t.Helper()
	clear(r.host)
	must(t, errors.Join(r.CopyOut(r.host, address), r.Synchronize()))
	if n := bytes.Count(r.host, []byte{value}); n != rigSize {
		t.Fatalf("%d of %d bytes are %d", n, rigSize, value)
	}
}

func TestGPUImportOutlivesItsExporter(t *testing.T) {
	r := newRig(t)
	switch role, fate := os.Getenv("IPC_ROLE"), os.Getenv("IPC_FATE"); role {
	case "exporter":
		export(t, r, fate)
	case "importer":
		outlive(t, r, fate)
	default:
		// The importer is a process of its own too, since a fault would ruin its context.
		for _, fate := range []string{"frees", "exits", "killed"} {
			t.Run(fate, func(t *testing.T) {
				cudatest.Rerun(t, "^TestGPUImportOutlivesItsExporter$", "IPC_ROLE=importer", "IPC_FATE="+fate)
			})
		}
	}
}

// newSegment returns the address of a range of one granule, which back fills, and a function that releases both.
func newSegment(t *testing.T, c *Context, back func(address, n uint64) error) (address uint64, release func() error) {
	address, err := c.Reserve(Granule)
	must(t, errors.Join(err, back(address, Granule)))
	return address, func() error { return errors.Join(c.Decommit(address, Granule), c.Unreserve(address, Granule)) }
}

// export sends a segment over the socket that it has inherited, and checks what the importer writes there.
func export(t *testing.T, r rig, fate string) {
	const socket = 3
	address, release := newSegment(t, r.ctx, r.ctx.Commit)
	r.put(t, address, 1)
	fd, err := r.ctx.ExportSegment(address)
	must(t, err)
	must(t, errors.Join(unix.Sendmsg(socket, []byte{0}, unix.UnixRights(fd), nil, 0), unix.Close(fd)))
	fmt.Println("sent")
	var word string
	_, err = fmt.Scanln(&word)
	must(t, err)
	r.expect(t, address, 2)
	if fate == "frees" {
		must(t, release())
	}
	fmt.Println("seen")
	_, err = io.Copy(io.Discard, os.Stdin)
	must(t, err)
}

func outlive(t *testing.T, r rig, fate string) {
	self, err := os.Executable()
	must(t, err)
	exporter := exec.CommandContext(t.Context(), self, "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	exporter.Env, exporter.Stderr = append(os.Environ(), "IPC_ROLE=exporter"), os.Stderr
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	exporter.ExtraFiles = []*os.File{os.NewFile(uintptr(sockets[1]), "socket")}
	to, err := exporter.StdinPipe()
	must(t, err)
	from, err := exporter.StdoutPipe()
	must(t, errors.Join(err, exporter.Start()))
	hear := func(format string, args ...any) {
		t.Helper()
		if _, err := fmt.Fscanf(from, format, args...); err != nil {
			rest, _ := io.ReadAll(from)
			t.Fatalf("from the exporter: %v\n%s", err, rest)
		}
	}
	hear("sent\n")
	control := make([]byte, unix.CmsgSpace(4))
	_, _, _, _, err = unix.Recvmsg(sockets[0], make([]byte, 1), control, unix.MSG_DONTWAIT)
	must(t, err)
	messages, err := unix.ParseSocketControlMessage(control)
	must(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	must(t, err)
	address, release := newSegment(t, r.ctx, func(address, n uint64) error {
		return errors.Join(r.ctx.ImportSegment(address, n, fds[0]), unix.Close(fds[0]))
	})
	r.expect(t, address, 1)
	r.put(t, address, 2)
	_, err = fmt.Fprintln(to, "written")
	must(t, err)
	hear("seen\n")

	switch fate {
	case "frees":
		defer func() { must(t, errors.Join(to.Close(), exporter.Wait())) }()
	case "exits":
		must(t, errors.Join(to.Close(), exporter.Wait()))
	default:
		must(t, exporter.Process.Kill())
		if exporter.Wait() == nil {
			t.Fatal("the exporter was not killed")
		}
	}
	time.Sleep(20 * time.Millisecond) // for a driver that tears down late
	r.expect(t, address, 2)
	r.put(t, address, 3)
	r.put(t, r.device, 4)
	r.expect(t, address, 3)
	must(t, r.Copy(address, r.device, rigSize))
	must(t, r.Store([]Word{{Addr: address, Value: 0x04040404, Size: 4, Ordered: true}}))
	r.expect(t, address, 4)
	must(t, release())
}

func TestGPUPeerAccess(t *testing.T) {
	r := newRig(t)
	c := r.ctx
	if access, atomics, err := c.PeerAccess(c.PCI()); !access || !atomics || err != nil {
		t.Errorf("a GPU does not reach itself in full: %v", err)
	}
	const absent = "ffff:ff:1f.7"
	if access, _, err := c.PeerAccess(absent); access || !errors.Is(err, ErrHidden) || !errors.Is(err, errs.ErrNotSupported) {
		t.Errorf("an absent GPU: %v", err)
	}
	n, err := Count()
	must(t, err)
	peer, err := Open(n - 1) // itself, if it is alone
	must(t, err)
	access, atomics, err := c.PeerAccess(peer.PCI())
	must(t, err)
	t.Logf("on GPU %d: peer access %v, native atomics %v", n-1, access, atomics)
	if !access {
		if atomics {
			t.Error("native atomics without peer access")
		}
		return
	}
	there, release := newSegment(t, peer, peer.Commit)
	must(t, c.Allow(there, Granule))
	r.put(t, r.device, 5)
	must(t, r.Copy(there, r.device, rigSize))
	r.put(t, r.device, 6)
	must(t, r.Copy(r.device, there, rigSize))
	r.expect(t, r.device, 5)
	must(t, release())
}

func TestGPUManagedMemory(t *testing.T) {
	r := newRig(t)
	host, address, err := r.ctx.AllocManaged(rigSize)
	if os.Getenv("MOCK_CUDA_STRICT") == "1" {
		if !errors.Is(err, errs.ErrNotSupported) {
			t.Errorf("without concurrent access: %v", err)
		}
		return
	}
	testenv.Need(t, "gpu", err)
	if n := bytes.Count(host, []byte{0}); n != rigSize {
		t.Errorf("%d of %d bytes are zero", n, rigSize)
	}
	copy(host, bytes.Repeat([]byte{7}, rigSize))
	r.expect(t, address, 7)
	r.put(t, address, 8)
	if n := bytes.Count(host, []byte{8}); n != rigSize {
		t.Errorf("the host sees %d of %d bytes", n, rigSize)
	}
	must(t, r.ctx.Free(address))
}
