package launcher

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/bootstrap/accept"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

const redial = 10 * time.Millisecond

// unixGather is an all-gather of equally long parts among one user's processes on one host. It needs no
// secret, because the kernel vouches for the user at the other end of a Unix socket.
type unixGather struct {
	rank  int
	conns []*net.UnixConn // by rank: rank 0 has one to each other rank, and they to it
}

// hello is what a rank says first.
type hello struct{ Rank, Size uint32 }

// helloAck is the byte with which rank 0 says that it has read a hello.
const helloAck = 1

// connectUnix connects every rank to rank 0, which listens at name until all have come.
func connectUnix(ctx context.Context, name string, rank, size int) (service, error) {
	l := &unixGather{rank, make([]*net.UnixConn, size)}
	connect, address := l.connectToRoot, &net.UnixAddr{Net: "unix", Name: name}
	if rank == 0 {
		connect = l.acceptRanks
	}
	if err := connect(ctx, address); err != nil {
		return nil, errors.Join(fmt.Errorf("connect the ranks of this host: %w", rlimit.Explain(err)), l.Finalize(ctx))
	}
	return l, nil
}

func (l *unixGather) acceptRanks(ctx context.Context, address *net.UnixAddr) error {
	listener, err := net.ListenUnix(address.Net, address)
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("%w; does another job have this MASTER_PORT?", err)
	} else if err != nil {
		return err
	}
	server := accept.New(listener)
	defer context.AfterFunc(ctx, server.Close)()
	var mu sync.Mutex // guards l.conns, and the three below
	var fatal error
	var acceptErr error // unless a rank has come since
	missing := len(l.conns) - 1
	server.Serve(func(conn *accept.Conn) {
		var g hello
		socket := conn.Conn.(*net.UnixConn)
		if sameUser(socket) != nil || binary.Read(conn, binary.LittleEndian, &g) != nil || !conn.Trust() {
			return // no rank of this job
		}
		_, _ = socket.Write([]byte{helloAck}) // if the rank has gone, the all-gather finds that
		mu.Lock()
		defer mu.Unlock()
		if size := uint32(len(l.conns)); g.Size != size || g.Rank == 0 || g.Rank >= size || l.conns[g.Rank] != nil {
			fatal = errors.Join(fmt.Errorf("%w: rank %d of %d has no place in this job of %d", errs.ErrMismatch, g.Rank, g.Size, size), socket.Close())
		} else {
			l.conns[g.Rank], acceptErr = socket, nil
			missing--
		}
		if fatal != nil || missing == 0 {
			server.Close()
		}
	}, func(err error) {
		mu.Lock()
		defer mu.Unlock()
		acceptErr = err
		if l.tooLarge(err) && missing > 0 {
			fatal = fmt.Errorf("rank 0 needs two descriptors for each of %d ranks: %w", len(l.conns), err)
			server.Close()
		}
	})
	switch {
	case fatal != nil || missing == 0:
		return fatal
	case acceptErr != nil:
		return fmt.Errorf("%w: rank 0 cannot accept connections: %w", context.Cause(ctx), acceptErr)
	}
	first := 1 + slices.Index(l.conns[1:], nil)
	return &errs.PeerError{Rank: first, Err: fmt.Errorf("it never came: %w", context.Cause(ctx))}
}

// tooLarge reports whether an accept has failed because rank 0 can never hold a job of this size.
// The join that follows needs a second connection to each rank.
func (l *unixGather) tooLarge(acceptErr error) bool {
	return errors.Is(acceptErr, unix.EMFILE) && 2*len(l.conns) > rlimit.Descriptors()
}

// connectToRoot connects until rank 0 acknowledges the hello. Rank 0 may close a connection that
// seems idle, so one try is not enough.
func (l *unixGather) connectToRoot(ctx context.Context, address *net.UnixAddr) error {
	for listened := false; ; {
		conn, err := net.DialUnix(address.Net, nil, address)
		switch {
		case err == nil:
			listened = true
			err = l.sendHello(ctx, conn)
			if err == nil {
				l.conns[0] = conn
				return nil
			}
			_ = conn.Close()
			if errors.Is(err, errs.ErrMismatch) {
				return err
			}
		case errors.Is(err, unix.ECONNREFUSED) && listened:
			return &errs.PeerError{Rank: 0, Err: fmt.Errorf("%w: it has stopped listening", errs.ErrPeerLost)}
		case !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EAGAIN):
			return err
		}
		select {
		case <-time.After(redial):
			continue
		case <-ctx.Done():
		}
		why := "it never came"
		if listened {
			why = "it does not answer"
		}
		return &errs.PeerError{Rank: 0, Err: fmt.Errorf("%s: %w", why, context.Cause(ctx))}
	}
}

// sendHello sends this rank's hello, and waits for the acknowledgement.
func (l *unixGather) sendHello(ctx context.Context, conn *net.UnixConn) error {
	if err := sameUser(conn); err != nil {
		return err
	}
	return withContext(ctx, conn, func() error {
		if err := binary.Write(conn, binary.LittleEndian, hello{uint32(l.rank), uint32(len(l.conns))}); err != nil {
			return err
		}
		var ack [1]byte
		_, err := io.ReadFull(conn, ack[:])
		return err
	})
}

func sameUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	var refusal error
	err = raw.Control(func(fd uintptr) { peer, refusal = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	err = errors.Join(err, refusal)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		err = fmt.Errorf("%w: the job's socket is held by user %d", errs.ErrMismatch, peer.Uid)
	}
	return err
}

// withContext runs f, and interrupts its use of conn when ctx ends.
func withContext(ctx context.Context, conn *net.UnixConn, f func() error) error {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	switch err := f(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return fmt.Errorf("%w: %w", errs.ErrPeerLost, err)
	}
}

func (l *unixGather) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	whole := make([]byte, len(l.conns)*len(mine))
	all := slices.Collect(slices.Chunk(whole, len(mine)))
	copy(all[l.rank], mine)
	steps := []func(rank int) (int, error){
		func(int) (int, error) { return l.conns[0].Write(mine) },
		func(int) (int, error) { return io.ReadFull(l.conns[0], whole) },
	}
	if l.rank == 0 {
		steps[0] = func(rank int) (int, error) { return io.ReadFull(l.conns[rank], all[rank]) }
		steps[1] = func(rank int) (int, error) { return l.conns[rank].Write(whole) }
	}
	for _, step := range steps {
		for rank, conn := range l.conns {
			if conn == nil {
				continue
			}
			if err := withContext(ctx, conn, func() error { _, err := step(rank); return err }); err != nil {
				return nil, errors.Join(&errs.PeerError{Rank: rank, Err: err}, l.Finalize(ctx))
			}
		}
	}
	return all, nil
}

func (l *unixGather) Finalize(context.Context) (err error) {
	for _, conn := range l.conns {
		if conn != nil {
			err = errors.Join(err, conn.Close())
		}
	}
	clear(l.conns)
	return err
}
