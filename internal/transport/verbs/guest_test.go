//go:build !noverbs

package verbs

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/rails"
)

func TestGuestDevices(t *testing.T) {
	verbstest.NeedGuest(t)
	all, err := Devices(Config{})
	must(t, err)
	if len(all) != 2 || !strings.Contains(all[1].Provider, "RoCE v2, GID 1 (192.0.2.2): the first routable IPv4") {
		t.Errorf("got %+v", all)
	}
	_, err = Open(Config{Device: "mlx5_0"})
	expectError(t, err, errs.ErrNotSupported, "mlx5_0", "rxe0, rxe1")
}

// TestGuestConformanceAcrossDevices sends everything over the bridge, in fragments of 64 KiB.
func TestGuestConformanceAcrossDevices(t *testing.T) {
	verbstest.NeedGuest(t)
	conformance.Run(t, func() conformance.Opener {
		a, b := "rxe0", "rxe1"
		return func() (transport.Endpoint, error) {
			a, b = b, a
			e, err := Open(Config{Device: a})
			if err == nil {
				e.(*endpoint).self.MaxMessage = 64 << 10
			}
			return e, err
		}
	})
}

func TestGuestPastTheLargestMessage(t *testing.T) {
	verbstest.NeedGuest(t)
	r := newRig(t, "rxe0", "rxe1")
	a, b := r.nodes[0], r.nodes[1]
	size := int(a.self.MaxMessage) + 4099
	src, dst := r.random(a, size), r.random(b, size)
	r.post(a, rma(transport.WriteImm, 1, src, dst))
	r.take(b, 1)
	r.same(dst.data, src.data)
	must(t, r.take(a, 1)[0].Err)
	r.take(b, 0)
}

func TestGuestRefusedKey(t *testing.T) {
	verbstest.NeedGuest(t)
	testRefusedKey(newRig(t, "rxe0", "rxe1"))
}

func TestGuestWaitingSends(t *testing.T) {
	verbstest.NeedGuest(t)
	testWaitingSends(newRig(t, "rxe0", "rxe1"))
}

func TestGuestIdle(t *testing.T) {
	verbstest.NeedGuest(t)
	testIdle(newRig(t, "rxe0", "rxe1"))
}

// takeDown takes one of the guest's interfaces down until the test ends.
func takeDown(t *testing.T, link string) {
	ip := func(args ...string) {
		if out, err := exec.Command("ip", args...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", args, err, out)
		}
	}
	ip("link", "set", link, "down")
	t.Cleanup(func() {
		ip("link", "set", link, "up")
		ip("neigh", "replace", "192.0.2.1", "lladdr", "02:00:00:00:00:01", "dev", "rail1")
		awaitDevices(t, 2)
	})
}

func awaitDevices(t *testing.T, count int) {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		all, err := Devices(Config{})
		must(t, err)
		if len(all) == count && strings.Contains(all[count-1].Provider, "IPv4") {
			return
		}
		if time.Since(start) > 30*time.Second {
			t.Fatalf("want %d devices, got %+v", count, all)
		}
	}
}

func TestGuestCutLink(t *testing.T) {
	verbstest.NeedGuest(t)
	r := newRig(t, "rxe0", "rxe1", "rxe0")
	a := r.nodes[0]
	a.settings.AckTimeout = 16
	testLostPeer(r, func() { takeDown(t, "port1") })

	a.handshake.timeout = 100 * time.Millisecond // reads have not been used, so their connection is yet to be made
	expectError(t, r.do(a, transport.Op{Kind: transport.Read, Peer: 1}), errs.ErrPeerLost, "peer 1", "192.0.2.2", "rxe0")
}

// TestGuestCutRail cuts the second rail, which alone crosses the bridge, under a split write.
func TestGuestCutRail(t *testing.T) {
	verbstest.NeedGuest(t)
	const size = 1 << 20
	var ends [2]transport.Endpoint
	var regions [2]transport.Region
	for i, second := range []string{"rxe0", "rxe1"} {
		var both []transport.Endpoint
		for _, device := range []string{"rxe0", second} {
			e, err := Open(Config{Device: device})
			must(t, err)
			e.(*endpoint).settings.AckTimeout = 16
			both = append(both, e)
		}
		e, err := rails.Join(both, config.PolicySplit)
		must(t, err)
		defer func() { must(t, e.Close()) }()
		ends[i] = e
		regions[i], err = e.Register(make([]byte, size))
		must(t, err)
	}
	for i, e := range ends {
		_, err := e.Connect(ends[1-i].Address())
		must(t, err)
	}
	write := func() error {
		ops := []transport.Op{{Kind: transport.Write, Local: regions[0], Remote: regions[1].Key(), Length: size}}
		out := make([]transport.Completion, 1)
		for start := time.Now(); time.Since(start) < 30*time.Second; {
			n, err := ends[0].Post(ops)
			must(t, err)
			ops = ops[n:]
			_, err = ends[1].Poll(out)
			must(t, err)
			n, err = ends[0].Poll(out)
			if n == 1 {
				return out[0].Err
			}
			must(t, err)
		}
		return errs.ErrTimeout
	}
	must(t, write())
	takeDown(t, "port1")
	expectError(t, write(), errs.ErrPeerLost, "rail 1", "rxe0", "peer 0", "192.0.2.2")
}

func TestGuestPortDown(t *testing.T) {
	verbstest.NeedGuest(t)
	takeDown(t, "rail1")
	awaitDevices(t, 1)
	_, err := Open(Config{Device: "rxe1"})
	expectError(t, err, errs.ErrNotSupported, "rxe1", "port is down", "bring up")
}

func TestGuestLockedMemoryLimit(t *testing.T) {
	verbstest.NeedGuest(t)
	a := newRig(t, "rxe0").nodes[0]
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: limit.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()

	// The limit does not bind root. This thread gives up its capabilities, and ends with the test.
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		var none [2]unix.CapUserData
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
		if err == nil {
			_, err = a.Register(make([]byte, 4<<20-len(a.handshake.buffers)))
		}
		result <- err
	}()
	expectError(t, <-result, unix.ENOMEM, "rxe0", "limit is 64 KiB", "needs 4096 KiB", "ulimit -l")
}

// TestGuestIncast fills the queues of a target that does not poll. It then shows that the counter counts.
func TestGuestIncast(t *testing.T) {
	verbstest.NeedGuest(t)
	const each = 300
	r := newRig(t, "rxe0", "rxe0", "rxe0", "rxe0")
	target, senders := r.nodes[0], r.nodes[1:]
	inbox := r.random(target, 8)
	burst := func(count int) {
		for _, n := range senders {
			word := r.random(n, 8)
			r.post(n, slices.Repeat([]transport.Op{rma(transport.WriteImm, 0, word, inbox), rma(transport.Send, 0, word, inbox)}, count)...)
		}
		for _, n := range senders {
			for _, done := range r.take(n, 2*count) {
				must(t, done.Err)
			}
		}
		target.paused = false
		r.take(target, 2*count*len(senders))
	}
	r.post(target, slices.Repeat([]transport.Op{rma(transport.Recv, 0, inbox, inbox)}, (1+each)*len(senders))...)
	before := verbstest.ReceiverNotReady(t, "rxe0")
	burst(1) // the handshakes need the target
	target.paused = true
	burst(each)
	if refused := verbstest.ReceiverNotReady(t, "rxe0") - before; refused != 0 {
		t.Errorf("the receiver was not ready %d times", refused)
	}
	r.post(senders[0], rma(transport.Send, 0, r.random(senders[0], 8), inbox))
	r.until("a retry of a send that has no receive", func() bool { return verbstest.ReceiverNotReady(t, "rxe0") > before })
}
