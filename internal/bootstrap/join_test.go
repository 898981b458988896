package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
)

// Started as "peer ADDRESS RANK SIZE", the test binary joins a job and stays until its input ends.
func TestMain(m *testing.M) {
	if os.Args[0] != "peer" {
		m.Run()
		return
	}
	rank, _ := strconv.Atoi(os.Args[2])
	size, _ := strconv.Atoi(os.Args[3])
	if _, err := Join(context.Background(), options(os.Args[1], rank, size)); err != nil {
		panic(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// joinWithPeer returns a job of three in which one rank is another process, and has no Group here.
func joinWithPeer(t *testing.T, peerRank int, peerTimeout time.Duration) (groups []Group, peer *os.Process) {
	address := freeAddress(t)
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"peer", address, strconv.Itoa(peerRank), "3"}, Stderr: os.Stderr}
	_, err := cmd.StdinPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	o := options(address, (peerRank+1)%3, 3)
	o.PeerTimeout = peerTimeout
	first := begin(t, o, waitLimit)
	o.Rank = (peerRank + 2) % 3
	second := begin(t, o, waitLimit)
	return []Group{first.group(t), second.group(t)}, cmd.Process
}

// attempt is a Join in progress.
type attempt struct {
	done chan struct{}
	g    Group
	err  error
}

func begin(t *testing.T, o Options, limit time.Duration) *attempt {
	a, ctx := &attempt{done: make(chan struct{})}, within(t, limit)
	go func() {
		a.g, a.err = Join(ctx, o)
		close(a.done)
	}()
	return a
}

func (a *attempt) failure() error {
	<-a.done
	return a.err
}

func (a *attempt) group(t *testing.T) Group {
	t.Helper()
	if err := a.failure(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { leave(t, a.g) })
	return a.g
}

func dial(t *testing.T, address string) net.Conn {
	for ctx := within(t, waitLimit); ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		}
	}
	t.Fatal("nobody listens at", address)
	return nil
}

// admitted returns the bare connection of a client that rank 0 has admitted.
func admitted(t *testing.T, o Options, host string) net.Conn {
	conn := dial(t, o.Rendezvous)
	if err := protocol.Handshake(conn, o.Token, protocol.NewHello(o.Rank, o.Size, host)); err != nil {
		t.Fatal(err)
	}
	return conn
}

// expect reads the next message, which must be of the given kind.
func expect(conn net.Conn, kind protocol.Kind) (protocol.Message, error) {
	msg, err := protocol.Read(conn, protocol.BlobFrame)
	if err == nil && msg.Kind != kind {
		err = msg.Unexpected()
	}
	return msg, err
}

// finishRendezvous plays the rest of the rendezvous on an admitted connection, and returns the KindListen
// and KindStart that it gets. It gives the mesh the address of l, where nobody answers.
func finishRendezvous(t *testing.T, conn net.Conn, l net.Listener) (listen, start protocol.Message) {
	listen, err := expect(conn, protocol.KindListen)
	if err == nil {
		_, err = conn.Write(addressFrame(l.(*net.TCPListener)))
	}
	if err == nil {
		_, err = expect(conn, protocol.KindRoster)
	}
	if err == nil {
		start, err = expect(conn, protocol.KindStart)
	}
	if err != nil {
		t.Error(err)
	}
	return listen, start
}

func TestKilledProcessIsReported(t *testing.T) {
	for _, victim := range []int{0, 2} {
		groups, peer := joinWithPeer(t, victim, 0)
		time.AfterFunc(10*time.Millisecond, func() { _ = peer.Kill() })
		together(2, func(i int) {
			_, err := groups[i].AllGather(within(t, waitLimit), nil)
			wantError(t, err, errs.ErrPeerLost, victim, "connection")
		})
		for _, g := range groups {
			wantError(t, nextDeparture(t, g).Err, errs.ErrPeerLost, victim, "connection")
		}
	}
}

func pause(t *testing.T, peer *os.Process) {
	stopErr := peer.Signal(syscall.SIGSTOP)
	_, err := syscall.Wait4(peer.Pid, nil, syscall.WUNTRACED, nil)
	if err := errors.Join(stopErr, err); err != nil {
		t.Fatal(err)
	}
}

func TestSilenceEndsARound(t *testing.T) {
	t.Parallel()
	groups, peer := joinWithPeer(t, 0, 1500*time.Millisecond)
	pause(t, peer)
	_, err := groups[0].AllGather(within(t, waitLimit), nil)
	wantError(t, err, errs.ErrPeerLost, 0, "silent for 1.5s")
}

func TestPausedProcessHoldsNobody(t *testing.T) {
	t.Parallel()
	for victim, text := range map[int]string{0: "rank 0 does not answer", 2: "rank 2 never came"} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			groups, peer := joinWithPeer(t, victim, 0)
			pause(t, peer)
			_, _ = contributeOnly(groups[0], nil)
			_, err := groups[1].AllGather(within(t, 10*time.Millisecond), nil)
			wantError(t, err, errs.ErrTimeout, victim, text)
			together(2, func(i int) { leave(t, groups[i]) })
		})
	}
}

func TestJoinTimeoutNamesTheMissing(t *testing.T) {
	t.Parallel()
	for _, limits := range [][2]time.Duration{{time.Second, waitLimit}, {waitLimit, time.Second}} {
		address := freeAddress(t)
		for _, a := range []*attempt{begin(t, options(address, 0, 6), limits[0]), begin(t, options(address, 2, 6), limits[1])} {
			wantError(t, a.failure(), errs.ErrTimeout, 1, "ranks 1, 3-5 never came")
		}
	}
	alone := begin(t, options(freeAddress(t), 1, 2), 20*time.Millisecond)
	wantError(t, alone.failure(), errs.ErrTimeout, 0, "rank 0 never came")
}

func TestJoinIsCancelled(t *testing.T) {
	for rank := range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		_, err := Join(ctx, options(freeAddress(t), rank, 2))
		wantError(t, err, context.Canceled, noPeer, "")
	}
}

func TestDeathBeforeTheStart(t *testing.T) {
	address := freeAddress(t)
	root := begin(t, options(address, 0, 3), waitLimit)
	_ = admitted(t, options(address, 2, 3), "").Close()
	wantError(t, root.failure(), errs.ErrPeerLost, 2, "")
}

func TestOutsidersDoNotDisturbAJob(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	root := begin(t, options(address, 0, 3), waitLimit)
	dial(t, address) // stays silent
	_ = dial(t, address).Close()
	for _, junk := range []string{"GET / HTTP/1.1\r\n\r\n", "\x00\x00\x00\x09half", string(protocol.Frame(protocol.KindLeave, nil, nil))} {
		if _, err := dial(t, address).Write([]byte(junk)); err != nil {
			t.Fatal(err)
		}
	}
	stranger := options(address, 1, 3)
	stranger.Token = "another"
	wantError(t, begin(t, stranger, waitLimit).failure(), errs.ErrMismatch, noPeer, "different tokens")
	wantError(t, begin(t, options(address, 3, 4), time.Second).failure(), errs.ErrMismatch, noPeer, "rank 3 has a job size of 4, and rank 0 of 3")
	wantError(t, begin(t, options(address, 0, 3), waitLimit).failure(), syscall.EADDRINUSE, noPeer, "rank 0 too")

	one, twin := begin(t, options(address, 1, 3), waitLimit), begin(t, options(address, 1, 3), waitLimit)
	select {
	case <-one.done:
		one, twin = twin, one
	case <-twin.done:
	}
	wantError(t, twin.failure(), errs.ErrMismatch, noPeer, "two processes claim rank 1")

	two := begin(t, options(address, 2, 3), waitLimit)
	groups := []Group{root.group(t), one.group(t), two.group(t)}
	together(3, func(rank int) { gather(t, groups[rank], 0, 10) })
}

func TestDifferentSizesFailBothSides(t *testing.T) {
	address := freeAddress(t)
	root, client := begin(t, options(address, 0, 2), waitLimit), begin(t, options(address, 1, 3), waitLimit)
	const text = "rank 1 has a job size of 3, and rank 0 of 2"
	wantError(t, root.failure(), errs.ErrMismatch, 1, text)
	wantError(t, client.failure(), errs.ErrMismatch, noPeer, text)
}

// tap records both directions of a connection.
type tap struct {
	net.Conn
	sent, received bytes.Buffer
}

func (c *tap) Read(p []byte) (int, error)  { return io.TeeReader(c.Conn, &c.received).Read(p) }
func (c *tap) Write(p []byte) (int, error) { return io.MultiWriter(c.Conn, &c.sent).Write(p) }

func TestTokenIsNotSentAndProofsAreFresh(t *testing.T) {
	o := options(freeAddress(t), 0, 2)
	root, conn := begin(t, o, waitLimit), &tap{Conn: dial(t, o.Rendezvous)}
	if err := protocol.Handshake(conn, o.Token, protocol.NewHello(1, 2, "")); err != nil {
		t.Fatal(err)
	}
	_, err := expect(conn, protocol.KindListen) // which carries the mesh's key
	if err := errors.Join(err, conn.Close()); err != nil {
		t.Fatal(err)
	}
	wantError(t, root.failure(), errs.ErrPeerLost, 1, "")
	if strings.Contains(conn.sent.String()+conn.received.String(), o.Token) {
		t.Error("the token was sent")
	}
	err = authenticate(script{&conn.sent, io.Discard}, o.Token)
	wantError(t, err, protocol.ErrWrongToken, noPeer, "")
	wantError(t, protocol.Handshake(script{&conn.received, io.Discard}, o.Token, protocol.NewHello(1, 2, "")), protocol.ErrWrongToken, noPeer, "")
}

func TestAnotherServiceAtTheAddress(t *testing.T) {
	l := listen(t)
	client := begin(t, options(l.Addr().String(), 1, 2), waitLimit)
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
	wantError(t, client.failure(), protocol.ErrProtocol, noPeer, l.Addr().String())
}

func TestMalformedFrameLosesOnlyItsSender(t *testing.T) {
	address := freeAddress(t)
	root, client := begin(t, options(address, 0, 3), waitLimit), begin(t, options(address, 1, 3), waitLimit)
	conn := admitted(t, options(address, 2, 3), "")
	l := listen(t)
	finishRendezvous(t, conn, l)
	groups := []Group{root.group(t), client.group(t)}
	_, _ = conn.Write([]byte{0xff, 0xff, 0xff, 0xff})
	for _, g := range groups {
		_, err := g.AllGather(within(t, waitLimit), nil)
		wantError(t, err, errs.ErrPeerLost, 2, "a frame of 4294967295 bytes")
	}
	_ = l.Close()
	for _, g := range groups {
		wantError(t, nextDeparture(t, g).Err, errs.ErrPeerLost, 2, "")
	}
}

func TestJobAcrossHosts(t *testing.T) {
	address := freeAddress(t)
	named := options(address, 3, 4)
	named.Interface = "lo"
	root, last := begin(t, options(address, 0, 4), waitLimit), begin(t, named, waitLimit)
	others := []net.Conn{admitted(t, options(address, 1, 4), "elsewhere"), admitted(t, options(address, 2, 4), "elsewhere")}
	listeners := []net.Listener{listen(t), listen(t)}
	together(len(others), func(i int) {
		listen, start := finishRendezvous(t, others[i], listeners[i])
		if !slices.Equal(listen.Nums, []uint64{2}) || !slices.Equal(start.Nums, []uint64{uint64(i), 2}) {
			t.Errorf("rank %d was told of %v hosts, and a local rank and size of %v", i+1, listen.Nums, start.Nums)
		}
	})
	defer together(len(others), func(i int) { _, _ = others[i].Close(), listeners[i].Close() })
	if got := root.group(t).Address(); got != netip.MustParseAddrPort(address).Addr() {
		t.Errorf("rank 0 of %s binds %v", address, got)
	}
	if g := last.group(t); g.LocalRank() != 1 || g.Address() != loopback {
		t.Errorf("rank 3 has local rank %d and binds %v", g.LocalRank(), g.Address())
	}
	elsewhere := localHost{named: netip.MustParseAddr("127.9.9.9")}
	if got := elsewhere.bindAddress(2, others[0].LocalAddr()); got != elsewhere.named {
		t.Errorf("the named interface gave way to %v", got)
	}
}

func TestBadOptions(t *testing.T) {
	for text, change := range map[string]func(*Options){
		"1 to 4096 PEs":            func(o *Options) { o.Size = 4097 },
		"rank 2 of 2":              func(o *Options) { o.Rank = 2 },
		"token is empty":           func(o *Options) { o.Token = "" },
		"not the wildcard":         func(o *Options) { o.Rendezvous = ":" + strings.Split(o.Rendezvous, ":")[1] },
		`"nosuch0" has no address`: func(o *Options) { o.Interface = "nosuch0" },
	} {
		o := options(freeAddress(t), 0, 2)
		change(&o)
		if _, err := Join(within(t, waitLimit), o); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func countDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

// Ranks run through the jobs at their own pace, so one that sits a job out connects early for the next.
func TestJoinAgainAtOnceAndLeakNothing(t *testing.T) {
	address := freeAddress(t)
	descriptors, goroutines := countDescriptors(t), runtime.NumGoroutine()
	together(4, func(rank int) {
		for job := range 30 {
			size := []int{2, 3, 3, 1, 4, 2}[job%6]
			if rank >= size {
				continue
			}
			g, err := Join(within(t, waitLimit), options(address, rank, size))
			if err != nil {
				t.Errorf("job %d: %v", job, err)
				return
			}
			if job%2 == 0 {
				gather(t, g, job, 0)
			}
			leave(t, g)
		}
	})
	if now := countDescriptors(t); now > descriptors {
		t.Errorf("descriptors went from %d to %d", descriptors, now)
	}
	for ctx := within(t, waitLimit); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("goroutines went from %d to %d", goroutines, runtime.NumGoroutine())
		}
	}
}

func TestManyRanks(t *testing.T) {
	groups := joinAll(t, freeAddress(t), 32)
	together(len(groups), func(rank int) { gather(t, groups[rank], 0, 100) })
}
