package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/testkit/accepttest"
	"github.com/warprail/warprail/internal/testkit/rlimittest"
)

// idleOpenings are what connections send before they fall idle: nothing, part of a frame, and a
// hello with another token.
func idleOpenings() [][]byte {
	return [][]byte{nil, {0, 0}, helloFrame("another job's", claim{versions: ours, rank: 1, size: 3})}
}

func TestRanksJoinWhileIdleConnectionsKeepComing(t *testing.T) {
	const size = 3
	if address, isChild := rlimittest.Child(); isChild {
		rlimittest.Set(t, unix.RLIMIT_NOFILE, 32)
		gather(t, begin(t, options(address, 0, size), time.Minute).group(t), 0, 10)
		return
	}
	address := freeAddress(t)
	wait := rlimittest.Start(t, address)
	accepttest.KeepConnecting(t, "tcp", address, idleOpenings()...)
	guests := []*attempt{begin(t, options(address, 1, size), time.Minute), begin(t, options(address, 2, size), time.Minute)}
	groups := []Group{guests[0].group(t), guests[1].group(t)}
	together(len(groups), func(i int) { gather(t, groups[i], 0, 10) })
	wait()
}

func TestLargestJobArrivesAtOnceAmongIdleConnections(t *testing.T) {
	const size = config.MaxPEs
	if rlimit.Descriptors() < size+1000 {
		t.Skipf("the open-file limit of %d is too low for %d connections", rlimit.Descriptors(), size)
	}
	if address, isChild := rlimittest.Child(); isChild {
		rlimittest.Set(t, unix.RLIMIT_NOFILE, size+24)
		begin(t, options(address, 0, size), 4*time.Minute).group(t)
		return
	}
	address := freeAddress(t)
	wait := rlimittest.Start(t, address)
	accepttest.KeepConnecting(t, "tcp", address, idleOpenings()...)
	// The guests offer no mesh, whose connections would not fit in one process.
	ctx, failures := within(t, 4*time.Minute), make([]error, size)
	together(size-1, func(i int) {
		conn, err := takeSeat(ctx, options(address, i+1, size), claim{versions: ours, rank: uint64(i + 1), size: size})
		if err == nil {
			_, err = expect(conn, kindStart)
			_ = conn.Close()
		}
		failures[i] = err
	})
	for _, err := range failures {
		if err != nil {
			t.Fatal(err)
		}
	}
	wait()
}

func TestIdleConnectionsToTheMeshLeaveDescriptorsAndLetMembersIn(t *testing.T) {
	if address, isChild := rlimittest.Child(); isChild {
		rlimittest.Set(t, unix.RLIMIT_NOFILE, 48)
		g := begin(t, options(address, 1, 2), time.Minute).group(t)
		gather(t, g, 0, 10)
		if shortage := rlimit.Shortage(); shortage != "" {
			t.Error(shortage)
		}
		gather(t, g, 1, 10)
		return
	}
	address := freeAddress(t)
	wait := rlimittest.Start(t, address)
	g := begin(t, options(address, 0, 2), time.Minute).group(t)
	n := g.(*member).mesh
	accepttest.KeepConnecting(t, "tcp", n.doors[1].String(), idleOpenings()...)
	ctx := within(t, time.Minute)
	conn, err := n.knock(ctx, 1)
	for err != nil && ctx.Err() == nil { // as the mesh does
		conn, err = n.knock(ctx, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	gather(t, g, 0, 10)
	gather(t, g, 1, 10)
	wait()
}

func TestOnlyAFreshHelloWithTheTokenIsAuthentic(t *testing.T) {
	hello := func(token string) message {
		msg, err := decode(helloFrame(token, claim{versions: ours, rank: 1, size: 2})[lengthBytes:])
		if err != nil {
			t.Fatal(err)
		}
		return msg
	}
	var log helloLog
	good, altered := hello("token"), hello("token")
	altered.nums[2]++
	for i, msg := range []message{good, good, altered, hello("another")} {
		if got := log.authentic(msg, only("token")); got != (i == 0) {
			t.Errorf("hello %d: authentic is %t", i, got)
		}
	}
}

// logLines receives each line that is logged.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// exhaustedHost starts rank 0 of a job of two, in a process that has no descriptor left to accept with.
func exhaustedHost(ctx context.Context, t *testing.T) (o Options, host *attempt, release func()) {
	rlimittest.Set(t, unix.RLIMIT_NOFILE, 40)
	listener, lines := listen(t).(*net.TCPListener), make(logLines, 8)
	here, err := locate("")
	if err != nil {
		t.Fatal(err)
	}
	o = options(listener.Addr().String(), 0, 2)
	o.Logger = slog.New(slog.NewTextHandler(lines, nil))
	release, host = rlimittest.UseUpDescriptors(t), &attempt{done: make(chan struct{})}
	go func() {
		host.g, host.err = hostAt(ctx, o, here, listener, only(o.Token))
		close(host.done)
	}()
	rlimittest.WantText(t, errors.New(<-lines), "open-file limit is 40", "ulimit -n")
	return o, host, release
}

func TestRendezvousOutlastsAShortageOfDescriptors(t *testing.T) {
	if !rlimittest.Isolated(t) {
		return
	}
	o, host, release := exhaustedHost(within(t, patience), t)
	release()
	begin(t, options(o.Rendezvous, 1, 2), patience).group(t)
	host.group(t)
}

// manualDeadline is a context whose deadline passes when it is cancelled.
type manualDeadline struct{ context.Context }

func (d manualDeadline) Err() error { return context.Cause(d.Context) }

func TestJoinTimeoutNamesTheDescriptorLimit(t *testing.T) {
	if !rlimittest.Isolated(t) {
		return
	}
	ctx, expire := context.WithCancelCause(t.Context())
	o, host, _ := exhaustedHost(manualDeadline{ctx}, t)
	_, err := takeSeat(within(t, time.Second), options(o.Rendezvous, 1, 2), claim{})
	wantError(t, rlimit.Explain(err), errs.ErrTimeout, noPeer, "open-file limit is 40")
	expire(context.DeadlineExceeded)
	wantError(t, host.failure(), errs.ErrTimeout, 0, "open-file limit is 40")
}

func TestJobTooLargeForTheDescriptorLimitFailsAtOnce(t *testing.T) {
	const size = 40
	if address, isChild := rlimittest.Child(); isChild {
		rlimittest.Set(t, unix.RLIMIT_NOFILE, 32)
		err := begin(t, options(address, 0, size), time.Hour).failure()
		wantError(t, err, unix.EMFILE, noPeer, "a job of 40 needs 48 descriptors")
		rlimittest.WantText(t, err, "open-file limit is 32", "ulimit -n")
		return
	}
	address := freeAddress(t)
	wait := rlimittest.Start(t, address)
	first := seated(t, options(address, 1, size), "")
	for rank := 2; rank < size; rank++ {
		begin(t, options(address, rank, size), time.Minute)
	}
	if msg, err := expect(first, kindAbort); err != nil || !strings.Contains(string(msg.blobs[0]), "open-file limit is 32") {
		t.Errorf("a seated rank was told %q, %v", msg.blobs, err)
	}
	wait()
}

// A member without descriptors loses a hub, and can reach none in its place.
func TestMemberThatCannotDialHasNobodyElseTakenForLost(t *testing.T) {
	const size = 6
	r := newRig(t, size, silence, false)
	hub, next, starved := r.line[0], r.line[hubs], r.line[size-1]
	var refused atomic.Int64
	for _, pair := range [][2]int{{starved, next}, {next, starved}} {
		n := r.members[pair[0]].mesh
		n.locked(func() {
			n.dial = func(ctx context.Context, to int, at netip.AddrPort) (net.Conn, error) {
				if to != pair[1] {
					return dialDoor(ctx, to, at)
				}
				refused.Add(1)
				return nil, fmt.Errorf("dial: %w", os.NewSyscallError("socket", unix.EMFILE))
			}
		})
	}
	r.kill(hub)
	r.want(r.except(hub), goneDied, hub)
	r.until("a dial has failed", func() bool { return refused.Load() > 0 })
	r.wait(lostTicks+2*beatTicks+lastCallTicks, starved, next)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rank := range r.except(hub) {
		if len(r.seen[rank]) != 1 {
			t.Errorf("rank %d heard %+v; the line is %v", rank, r.seen[rank], r.line)
		}
	}
}
