package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// The pause between tries to reach rank 0 doubles from the first to the last.
const (
	firstPause = time.Millisecond
	lastPause  = 200 * time.Millisecond
)

// visitJob is the side of the rendezvous of every rank but 0.
func visitJob(ctx context.Context, o Options, here place) (Group, error) {
	conn, err := takeSeat(ctx, o, claim{ours, uint64(o.Rank), uint64(o.Size), here.host, ourFeatures})
	if err != nil {
		return nil, err
	}
	l := newLink(conn, lingerTime)
	g := &guest{self: newMember(o.Rank, o.Size), token: o.Token, place: here, local: conn.LocalAddr(), decided: make(chan error, 1)}
	g.self.send, g.self.release = l.send, l.close
	l.start(o.Size*partFrame, g.handle, g.ended)
	select {
	case err = <-g.decided:
	case <-ctx.Done():
		err = ctx.Err()
		if expired(ctx) {
			l.send(frame(kindGiveUp, nil))
			select {
			case err = <-g.decided:
			case <-time.After(answerTime):
				err = late(0, "rank 0 does not answer")
			}
		}
	}
	if err != nil {
		if l.close(); g.door != nil {
			_ = g.door.Close()
		}
		return nil, err
	}
	if g.self.meshed {
		return newMesh(g.self, o, g.roster, g.key, g.door).start()
	}
	return g.self, nil
}

// takeSeat tries until rank 0 gives a seat or a refusal.
func takeSeat(ctx context.Context, o Options, c claim) (*net.TCPConn, error) {
	var last, otherJob error
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		conn, err := knock(ctx, o, c)
		switch {
		case errors.Is(err, errOtherJob):
			otherJob = err
		case err == nil || errors.Is(err, errs.ErrMismatch) || errors.Is(err, errProtocol):
			return conn, err
		case o.listening && errors.Is(err, syscall.ECONNREFUSED):
			return nil, errors.Join(lost(0, "the id's maker has stopped listening at "+o.Rendezvous+"; it must be rank 0, and an id serves one job"), otherJob)
		case last == nil || ctx.Err() == nil:
			if rlimit.OutOfDescriptors(err) && !rlimit.OutOfDescriptors(last) {
				o.log().Warn("cannot connect to the rendezvous, and will keep trying", "pe", o.Rank, "why", rlimit.Explain(err))
			}
			last = err
		}
		select {
		case <-time.After(pause):
			continue
		case <-ctx.Done():
		}
		switch {
		case !expired(ctx):
			return nil, ctx.Err()
		case rlimit.OutOfDescriptors(last):
			return nil, fmt.Errorf("%w: %w", deadlineError("this process cannot connect"), last)
		case otherJob != nil:
			return nil, fmt.Errorf("%w; %w", late(0, "no job had a seat for this rank"), otherJob)
		}
		return nil, late(0, "rank 0 never came, or the job began without this process: "+last.Error())
	}
}

// dialer marks its sockets reusable. While nobody listens, a try can be given the rendezvous port as
// its own, and its remains would otherwise keep rank 0 from binding that port for a minute.
var dialer = net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
	control := raw.Control(func(fd uintptr) {
		err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	})
	return errors.Join(control, err)
}}

func knock(ctx context.Context, o Options, c claim) (*net.TCPConn, error) {
	conn, err := dialer.DialContext(ctx, "tcp", o.Rendezvous)
	if err != nil {
		return nil, err
	}
	return enter(ctx, conn, o.Token, c)
}

// enter introduces this process on a new connection, which it closes on failure.
func enter(ctx context.Context, conn net.Conn, token string, c claim) (*net.TCPConn, error) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := introduce(conn, token, c)
	if !keep() {
		err = errors.New("the listener did not answer")
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// guest follows what rank 0 says to a seated rank. Its methods run on the link's reader.
type guest struct {
	self    *member
	token   string
	place   place
	local   net.Addr
	decided chan error // gets one value: nil if the job starts
	started bool
	aborted error

	// For the mesh.
	door   *net.TCPListener
	key    string
	roster roster
}

func (g *guest) handle(msg message) error {
	size := uint64(g.self.size)
	switch {
	case g.started && msg.kind == kindLeft && msg.nums[0] == 0:
		msg.nums[1] = 0 // the board goes with rank 0, whatever it has contributed
		return errors.Join(g.self.handle(msg), io.EOF)
	case g.started:
		return g.self.handle(msg)
	case msg.kind == kindSeated && g.door == nil && msg.nums[1]&featureMesh != 0:
		g.key = string(seal(msg.blobs[1], g.token, msg.blobs[0]))
		if g.door, g.aborted = openDoor(g.place.bind(msg.nums[0], g.local)); g.aborted == nil {
			g.self.send(doorFrame(g.door))
		}
		return g.aborted
	case msg.kind == kindRoster && g.door != nil:
		g.roster, g.aborted = readRoster(msg, g.self.size)
		g.self.meshed = true
		return g.aborted
	case msg.kind == kindStart && msg.nums[0] < size && g.self.meshed == (g.door != nil):
		g.self.localRank, g.self.address = int(msg.nums[0]), g.place.bind(msg.nums[1], g.local)
		g.self.localSize = int(min(max(msg.optional(2), msg.nums[0]+1), size))
		if msg.nums[1] == 1 {
			g.self.localSize = g.self.size
		}
		g.started = true
		g.decided <- nil
		return nil
	case msg.kind == kindAbort && msg.nums[1] < size:
		g.aborted = abortError(msg.nums[0], int(msg.nums[1]), string(msg.blobs[0]))
		return g.aborted
	}
	return msg.unexpected()
}

func (g *guest) ended(err error) {
	switch {
	case g.started:
		_ = g.self.handle(message{kindDied, []uint64{0, 0}, [][]byte{[]byte(whyEnded(err))}}) // well formed
	case g.aborted != nil:
		g.decided <- g.aborted
	default:
		g.decided <- lost(0, whyEnded(err))
	}
}
