//go:build !nofabric

package fabric_test

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func need(t testing.TB, provider string) {
	_, err := fabric.Devices(fabric.Config{Provider: provider})
	testenv.Need(t, "fabric", err)
}

func eachProvider(t *testing.T, test func(t *testing.T, provider string)) {
	for _, provider := range []string{"tcp", "shm"} {
		t.Run(provider, func(t *testing.T) {
			need(t, provider)
			test(t, provider)
		})
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// party is an endpoint with one region.
type party struct {
	transport.Endpoint
	region transport.Region
	memory []byte
}

func newParty(t testing.TB, provider string, size int) party {
	return openParty(t, fabric.Config{Provider: provider}, size)
}

func openParty(t testing.TB, cfg fabric.Config, size int) party {
	e, err := fabric.Open(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	p := party{Endpoint: e, memory: make([]byte, size)}
	p.region, err = e.Register(p.memory)
	must(t, err)
	return p
}

func connected(t testing.TB, provider string, count, size int) []party {
	parties := make([]party, count)
	for i := range parties {
		parties[i] = newParty(t, provider, size)
	}
	for _, p := range parties {
		for _, other := range parties {
			_, err := p.Connect(other.Address())
			must(t, err)
		}
	}
	return parties
}

func (p party) writeTo(peer int, key transport.Key) transport.Op {
	return transport.Op{Kind: transport.Write, Flags: transport.Delivered, Peer: transport.Peer(peer),
		Local: p.region, Length: key.Length, Remote: key}
}

// run takes one operation to its completion, polling the helpers too.
func (p party) run(op transport.Op, helpers ...party) error {
	ops, done := []transport.Op{op}, make([]transport.Completion, 1)
	for start := time.Now(); time.Since(start) < 10*time.Second; {
		n, err := p.Post(ops)
		if err != nil {
			return err
		}
		ops = ops[n:]
		for _, helper := range helpers {
			if _, err := helper.Poll(nil); err != nil {
				return err
			}
		}
		n, err = p.Poll(done)
		if err != nil || n > 0 {
			return errors.Join(err, done[0].Err)
		}
	}
	return errs.ErrTimeout
}

// resources lists this process's descriptors, and its files and mappings in /dev/shm.
func resources(t *testing.T) (list []string) {
	fds, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	files, err := filepath.Glob("/dev/shm/" + strconv.Itoa(os.Getpid()) + ":*")
	must(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "/dev/shm/") {
			list = append(list, line)
		}
	}
	return append(append(list, fds...), files...)
}

// Each endpoint has a goroutine that writes to all the others and closes at its own time.
func TestCloseUnderLoadLeavesNothing(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		before := resources(t)
		parties := connected(t, provider, 8, 64<<10)
		var group errgroup.Group
		for i, p := range parties {
			p.Endpoint.(transport.Idler).Idle()
			group.Go(func() error {
				done := make([]transport.Completion, 16)
				for start := time.Now(); time.Since(start) < time.Duration(50+20*i)*time.Millisecond; {
					for peer, other := range parties {
						if _, err := p.Post([]transport.Op{p.writeTo(peer, other.region.Key())}); err != nil && !errors.Is(err, errs.ErrPeerLost) {
							return err
						}
					}
					if _, err := p.Poll(done); err != nil {
						return err
					}
				}
				return p.Close()
			})
		}
		must(t, group.Wait())
		if after := resources(t); len(after) != len(before) {
			t.Errorf("before: %q\nafter: %q", before, after)
		}
	})
}

func TestCloseWhileConnectingLeavesNothing(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		before := resources(t)
		all := connected(t, provider, 2, 8)
		_, err := all[0].Post([]transport.Op{all[0].writeTo(1, all[1].region.Key())})
		must(t, err)
		_, err = all[1].Poll(nil)
		must(t, errors.Join(err, all[1].Close(), all[0].Close()))
		if after := resources(t); len(after) != len(before) {
			t.Errorf("before: %q\nafter: %q", before, after)
		}
	})
}

func TestLargeRegion(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		p := connected(t, provider, 1, 1<<20)[0]
		heap := make([]byte, 300<<20)
		region, err := p.Register(heap)
		must(t, err)
		copy(p.memory, bytes.Repeat([]byte("warp"), 1<<18))
		op := p.writeTo(0, region.Key())
		op.Length, op.RemoteOffset = 1<<20, 299<<20
		must(t, p.run(op))
		if !bytes.Equal(heap[299<<20:], p.memory) {
			t.Error("the end of the region is wrong")
		}
	})
}

func TestStalledPeerLeavesRoom(t *testing.T) {
	need(t, "tcp")
	all := connected(t, "tcp", 3, 8)
	a, stalled, live := all[0], all[1], all[2]
	ops := []transport.Op{a.writeTo(1, stalled.region.Key())}
	must(t, a.run(ops[0], stalled))
	for n := 1; n > 0; {
		var err error
		n, err = a.Post(ops)
		must(t, err)
	}
	must(t, a.run(a.writeTo(2, live.region.Key()), live))
}

func TestWrongKeyIsReported(t *testing.T) {
	need(t, "tcp")
	all := connected(t, "tcp", 2, 8)
	key := all[1].region.Key()
	key.Token++
	var failure *fabric.Error
	if err := all[0].run(all[0].writeTo(1, key), all[1]); !errors.As(err, &failure) || !strings.Contains(err.Error(), "write, peer 1") {
		t.Errorf("got %v, want libfabric's error with the operation and the peer", err)
	}
}

func TestIdle(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		all := connected(t, provider, 2, 8)
		a, b := all[0], all[1]
		must(t, a.run(a.writeTo(1, b.region.Key()), b))
		sleeper, err := idle.NewSleeper()
		must(t, err)
		defer func() { must(t, sleeper.Close()) }()
		watch := idle.Watch{Fabric: b.Endpoint.(transport.Idler).Idle()}
		if sleeper.Sleep(watch, 5*time.Millisecond) {
			t.Error("a quiet endpoint woke its sleeper")
		}

		op := a.writeTo(1, b.region.Key())
		op.Kind, op.Flags, op.Imm = transport.WriteImm, 0, 7
		must(t, a.run(op))
		if fd := watch.Fabric.FD; provider == "tcp" {
			n, err := 0, error(unix.EINTR)
			for errors.Is(err, unix.EINTR) {
				n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 5000)
			}
			if n != 1 {
				t.Errorf("descriptor %d did not become readable: %v", fd, err)
			}
		}
		for range 2 {
			if !sleeper.Sleep(watch, 5*time.Second) {
				t.Error("a pending notice did not wake the sleeper")
			}
		}
		done := make([]transport.Completion, 4)
		if n, err := b.Poll(done); n != 1 || err != nil || done[0].Imm != 7 {
			t.Errorf("after the probe, Poll gave %+v, %v", done[:n], err)
		}
		if sleeper.Sleep(watch, 5*time.Millisecond) {
			t.Error("a drained endpoint woke its sleeper")
		}
	})
}

func TestTCPBindsLoopback(t *testing.T) {
	need(t, "tcp")
	for _, address := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.MustParseAddr("::ffff:127.0.0.1")} {
		e, err := fabric.Open(fabric.Config{Provider: "tcp", Address: address})
		must(t, err)
		_, sockaddr, _ := bytes.Cut(e.Address(), []byte{0})
		if got := netip.AddrFrom4([4]byte(sockaddr[4:8])); !got.IsLoopback() {
			t.Errorf("for %v the endpoint listens on %v", address, got)
		}
		must(t, e.Close())
	}
}

func TestConnectNamesTheMismatch(t *testing.T) {
	need(t, "tcp")
	need(t, "shm")
	tcp, shm, gone := newParty(t, "tcp", 8), newParty(t, "shm", 8), newParty(t, "shm", 8)
	if _, err := tcp.Connect(shm.Address()); err == nil || !strings.Contains(err.Error(), "fabric:shm") {
		t.Errorf("connecting across providers: %v", err)
	}
	must(t, gone.Close())
	if _, err := shm.Connect(gone.Address()); !errors.Is(err, errs.ErrPeerLost) {
		t.Errorf("connecting to a closed endpoint: %v", err)
	}
}

func TestDeviceByName(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		devices, err := fabric.Devices(fabric.Config{Provider: provider})
		must(t, err)
		name := devices[0].Device
		e, err := fabric.Open(fabric.Config{Provider: provider, Device: " " + strings.ToUpper(name) + "\r\n"})
		must(t, err)
		if got := e.Info().Device; got != name {
			t.Errorf("asked for %s, got %s", name, got)
		}
		must(t, e.Close())
		_, err = fabric.Open(fabric.Config{Provider: provider, Device: "absent0"})
		if !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), `"absent0"`) || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want the name asked for and those there are", err)
		}
	})
}
