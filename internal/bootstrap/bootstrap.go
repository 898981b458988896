// Package bootstrap brings a job's PEs together before any fabric exists, lets them exchange small
// records, and tells each of them when another has gone.
//
// Every member talks to one board, which collects contributions and announces results and
// departures. In one process the members call the board directly. Between processes rank 0 keeps
// the board, and each of the others holds one TCP connection to it. There departures
// travel over a mesh of their own, which outlives any member.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// MaxPart is the size limit of one contribution to an AllGather, and of a Leave's note.
const MaxPart = 256 << 10

// Group is one PE's membership of a job. It is safe for concurrent use.
type Group interface {
	Rank() int
	Size() int

	// LocalRank counts the lower ranks on this host. A network namespace is a host of its own.
	LocalRank() int

	// LocalSize counts the ranks on this host. If rank 0 speaks only version 1 and the job has
	// several hosts, it counts them only up to this one.
	LocalSize() int

	// Address is the local IP address to bind the fabric to: loopback for a job on one host, else
	// the named interface's, or the one that leads to the rendezvous.
	Address() netip.Addr

	// AllGather returns every member's contribution, by rank, in memory that the caller owns.
	// Each member's nth call meets the others' nth, even if ctx ends it early. It fails with
	// ErrPeerLost if a member has gone without contributing, and at ctx's deadline with ErrTimeout
	// and the ranks that never came. Both carry a PeerError. Between processes a round that is not
	// yet complete also fails when rank 0 leaves or any member is lost.
	AllGather(ctx context.Context, mine []byte) ([][]byte, error)

	// Departures reports each other member's going once. It need not be read, and Leave closes it.
	// A member that has been taken for lost loses all the others. If any member speaks only
	// version 1, nobody is taken for silent, rank 0's report is the last, and Ask reaches nobody else.
	Departures() <-chan Departure

	// Serve sets the function that answers Ask; until then the answer is empty. Calls to it may
	// overlap, one question may come twice, and Leave does not wait for a call that has begun.
	Serve(answer func(question []byte) []byte)

	// Ask returns every member's answer by rank, this one's included. That of a member which has
	// gone, or has not answered when ctx ends, is nil.
	Ask(ctx context.Context, question []byte) [][]byte

	// Leave hands note to the others, ends this member's calls with ErrClosed and frees all it
	// holds. It is not collective, and repeating it does nothing.
	Leave(note []byte) error
}

// Departure says that a member has gone.
type Departure struct {
	Rank int
	Note []byte // what it gave to Leave
	Err  error  // nil after a Leave; else why it is taken for dead, with ErrPeerLost and a PeerError

	// Silent says that it is only taken for lost, and its process may still run.
	Silent bool
}

// Options says which job to join, and as whom.
type Options struct {
	Rank, Size int
	Rendezvous string // host:port at which rank 0 listens
	Token      string // the job's secret, which is proved and never sent
	Interface  string // name or IP address for a job across hosts; may be empty

	Patience time.Duration // a member that is silent this long is taken for lost; 0 for never
	Logger   *slog.Logger  // may be nil

	dial      dialFunc // for tests; nil for dialDoor
	listening bool     // rank 0 has listened already, so a refused connection is final
}

func (o Options) log() *slog.Logger {
	if o.Logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return o.Logger
}

func (o Options) checkRank() error {
	if o.Size < 1 || o.Size > config.MaxPEs || o.Rank < 0 || o.Rank >= o.Size {
		return fmt.Errorf("%w: a job has 1 to %d PEs, ranked from 0", errs.ErrOutOfRange, config.MaxPEs)
	}
	return nil
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// InProcess returns the members of a job of n PEs inside this process. It opens no socket.
func InProcess(n int) []Group {
	b := newBoard(n)
	groups, near := make([]Group, n), make([]*member, n)
	for rank := range groups {
		m := b.seatLocal(rank)
		m.localRank, m.localSize, m.address, m.near = rank, n, loopback, near
		groups[rank], near[rank] = m, m
	}
	return groups
}

// Join meets the job's other processes, and returns when all have come. Rank 0 listens until then
// and no longer, so the address is at once free for another job; the others keep trying to reach
// it. The ranks that have come fail together if one of them dies, gives up or disagrees about the
// job. ctx governs only the joining.
func Join(ctx context.Context, o Options) (Group, error) {
	m, err := join(ctx, o)
	if err != nil {
		return nil, fmt.Errorf("join the job at %s as rank %d of %d: %w", o.Rendezvous, o.Rank, o.Size, rlimit.Explain(err))
	}
	return m, nil
}

func join(ctx context.Context, o Options) (Group, error) {
	if err := o.checkRank(); err != nil {
		return nil, err
	}
	if err := config.CheckRendezvous(o.Rendezvous); err != nil {
		return nil, err
	}
	if o.Token == "" {
		return nil, errors.New("the job's token is empty")
	}
	here, err := locate(o.Interface)
	switch {
	case err != nil:
		return nil, err
	case o.Size == 1:
		return InProcess(1)[0], nil
	case o.Rank == 0:
		return hostJob(ctx, o, here)
	}
	return visitJob(ctx, o, here)
}
