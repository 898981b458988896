package bootstrap

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/testkit/accepttest"
	"github.com/warprail/warprail/internal/testkit/rlimittest"
)

// idleOpenings are what connections send before they fall idle: nothing, part of a frame, and a
// hello with another token.
func idleOpenings() [][]byte {
	return [][]byte{nil, {0, 0}, protocol.NewHello(1, 3, "").Frame("another job's")}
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
	clients := []*attempt{begin(t, options(address, 1, size), time.Minute), begin(t, options(address, 2, size), time.Minute)}
	groups := []Group{clients[0].group(t), clients[1].group(t)}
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
		wantError(t, begin(t, options(address, 0, size), 4*time.Minute).failure(), errs.ErrPeerLost, noPeer, "its ")
		return
	}
	address := freeAddress(t)
	wait := rlimittest.Start(t, address)
	accepttest.KeepConnecting(t, "tcp", address, idleOpenings()...)
	// The clients hang up once all are admitted, since the mesh's connections would not fit in one process.
	ctx, failures := within(t, 4*time.Minute), make([]error, size)
	together(size-1, func(i int) {
		conn, err := connectToRoot(ctx, options(address, i+1, size), protocol.NewHello(i+1, size, ""))
		if err == nil {
			_, err = expect(conn, protocol.KindListen)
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
	accepttest.KeepConnecting(t, "tcp", n.Roster.Addresses[1].String(), idleOpenings()...)
	asMember := Options{Rendezvous: n.Roster.Addresses[1].String(), Token: n.TokenOf(1)}
	conn, err := connectToRoot(within(t, time.Minute), asMember, protocol.NewHello(0, 2, "")) // it tries again, as the mesh does
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	gather(t, g, 0, 10)
	gather(t, g, 1, 10)
	wait()
}

// logLines receives each line that is logged.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// exhaustedRoot starts rank 0 of a job of two, in a process that has no descriptor left to accept with.
func exhaustedRoot(ctx context.Context, t *testing.T) (o Options, root *attempt, release func()) {
	rlimittest.Set(t, unix.RLIMIT_NOFILE, 40)
	listener, lines := listen(t).(*net.TCPListener), make(logLines, 8)
	host, err := findLocalHost("")
	if err != nil {
		t.Fatal(err)
	}
	o = options(listener.Addr().String(), 0, 2)
	o.Logger = slog.New(slog.NewTextHandler(lines, nil))
	release, root = rlimittest.UseUpDescriptors(t), &attempt{done: make(chan struct{})}
	go func() {
		root.g, root.err = joinAsRoot(ctx, o, host, listener, protocol.SharedToken(o.Token))
		close(root.done)
	}()
	rlimittest.WantText(t, errors.New(<-lines), "open-file limit is 40", "ulimit -n")
	return o, root, release
}

func TestRendezvousOutlastsAShortageOfDescriptors(t *testing.T) {
	if !rlimittest.Isolated(t) {
		return
	}
	o, root, release := exhaustedRoot(within(t, waitLimit), t)
	release()
	begin(t, options(o.Rendezvous, 1, 2), waitLimit).group(t)
	root.group(t)
}

// manualDeadline is a context whose deadline passes when it is cancelled.
type manualDeadline struct{ context.Context }

func (d manualDeadline) Err() error { return context.Cause(d.Context) }

func TestJoinTimeoutNamesTheDescriptorLimit(t *testing.T) {
	if !rlimittest.Isolated(t) {
		return
	}
	ctx, expire := context.WithCancelCause(t.Context())
	o, root, _ := exhaustedRoot(manualDeadline{ctx}, t)
	_, err := connectToRoot(within(t, time.Second), options(o.Rendezvous, 1, 2), protocol.Hello{})
	wantError(t, rlimit.Explain(err), errs.ErrTimeout, noPeer, "open-file limit is 40")
	expire(context.DeadlineExceeded)
	wantError(t, root.failure(), errs.ErrTimeout, 0, "open-file limit is 40")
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
	first := admitted(t, options(address, 1, size), "")
	for rank := 2; rank < size; rank++ {
		begin(t, options(address, rank, size), time.Minute)
	}
	if msg, err := expect(first, protocol.KindAbort); err != nil || !strings.Contains(string(msg.Blobs[0]), "open-file limit is 32") {
		t.Errorf("an admitted rank was told %q, %v", msg.Blobs, err)
	}
	wait()
}
