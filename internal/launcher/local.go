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
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
)

const redial = 10 * time.Millisecond

// local is an all-gather of equally long parts among one user's processes on one host. It needs no
// secret, because the kernel vouches for the user at the other end of a Unix socket.
type local struct {
	rank  int
	conns []*net.UnixConn // by rank: rank 0 has one to each other rank, and they to it
}

// greeting is what a rank says first.
type greeting struct{ Rank, Size uint32 }

// meetLocally connects every rank to rank 0, which listens at name until all have come.
func meetLocally(ctx context.Context, name string, rank, size int) (exchange, error) {
	l := &local{rank, make([]*net.UnixConn, size)}
	meet, address := l.visit, &net.UnixAddr{Net: "unix", Name: name}
	if rank == 0 {
		meet = l.host
	}
	if err := meet(ctx, address); err != nil {
		return nil, errors.Join(fmt.Errorf("meet the ranks of this host: %w", err), l.Finalize(ctx))
	}
	return l, nil
}

func (l *local) host(ctx context.Context, address *net.UnixAddr) (err error) {
	listener, err := net.ListenUnix(address.Net, address)
	if err != nil {
		return fmt.Errorf("%w; does another job have this MASTER_PORT?", err)
	}
	defer func() { err = errors.Join(err, listener.Close()) }()
	defer context.AfterFunc(ctx, func() { _ = listener.SetDeadline(time.Now()) })()
	for slices.Contains(l.conns[1:], nil) {
		conn, err := listener.AcceptUnix()
		if err != nil && ctx.Err() != nil {
			first := 1 + slices.Index(l.conns[1:], nil)
			return &errs.PeerError{Rank: first, Err: fmt.Errorf("it never came: %w", context.Cause(ctx))}
		} else if err != nil {
			return err
		}
		var g greeting
		if sameUser(conn) != nil || during(ctx, conn, func() error { return binary.Read(conn, binary.LittleEndian, &g) }) != nil {
			_ = conn.Close() // no rank of this job
			continue
		}
		if size := uint32(len(l.conns)); g.Size != size || g.Rank == 0 || g.Rank >= size || l.conns[g.Rank] != nil {
			return errors.Join(fmt.Errorf("%w: rank %d of %d has no place in this job of %d", errs.ErrMismatch, g.Rank, g.Size, size), conn.Close())
		}
		l.conns[g.Rank] = conn
	}
	return nil
}

func (l *local) visit(ctx context.Context, address *net.UnixAddr) error {
	for {
		conn, err := net.DialUnix(address.Net, nil, address)
		if err == nil {
			l.conns[0] = conn
			if err := sameUser(conn); err != nil {
				return err
			}
			return binary.Write(conn, binary.LittleEndian, greeting{uint32(l.rank), uint32(len(l.conns))})
		}
		if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EAGAIN) {
			return err
		}
		select {
		case <-time.After(redial):
		case <-ctx.Done():
			return &errs.PeerError{Rank: 0, Err: fmt.Errorf("it never came: %w", context.Cause(ctx))}
		}
	}
}

func sameUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	var refusal error
	err = raw.Control(func(fd uintptr) { peer, refusal = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, refusal); err == nil && int(peer.Uid) != os.Geteuid() {
		err = fmt.Errorf("%w: the job's socket is held by user %d", errs.ErrMismatch, peer.Uid)
	}
	return err
}

// during ends f's use of conn when ctx ends.
func during(ctx context.Context, conn *net.UnixConn, f func() error) error {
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

func (l *local) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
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
			if err := during(ctx, conn, func() error { _, err := step(rank); return err }); err != nil {
				return nil, errors.Join(&errs.PeerError{Rank: rank, Err: err}, l.Finalize(ctx))
			}
		}
	}
	return all, nil
}

func (l *local) Finalize(context.Context) (err error) {
	for _, conn := range l.conns {
		if conn != nil {
			err = errors.Join(err, conn.Close())
		}
	}
	clear(l.conns)
	return err
}
