// Package bootstrap brings a job's PEs together before any fabric exists, lets them exchange small
// records, and tells each of them when another has gone. It has three jobs.
//
// The rendezvous forms the group. Rank 0, the root, listens (root.go), and every other rank connects
// to it (client.go). They know the root's address from Options (Join), from a unique id (JoinID), or
// through a launcher's all-gather (JoinOver).
//
// The all-gather then runs over the same connections. Each rank (allgather.go) sends its part to the
// coordinator on rank 0 (coordinator.go), which sends the result to all.
//
// Membership runs over connections of its own, so that it outlives rank 0: see package membership.
//
// A group inside one process (InProcess) needs no rendezvous and no membership mesh. Its members call
// the coordinator directly, and learn of departures from it.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/membership"
	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// MaxPart is the size limit of one contribution to an AllGather, and of a Leave's note.
const MaxPart = protocol.MaxBlob

// MaxQueryPayload is the size limit of a query's request and of a response. Longer ones are truncated.
const MaxQueryPayload = membership.MaxPayload

// Departure says that a member has gone.
type Departure = membership.Departure

// Group is one PE's membership of a job. It is safe for concurrent use.
type Group interface {
	Rank() int
	Size() int

	// LocalRank counts the lower ranks on this host. A network namespace is a host of its own.
	LocalRank() int

	// LocalSize counts the ranks on this host.
	LocalSize() int

	// Address is the local IP address to bind the fabric to: loopback for a job on one host, else
	// the named interface's, or the one that leads to the rendezvous.
	Address() netip.Addr

	// AllGather returns every member's contribution, by rank, in memory that the caller owns.
	// Each member's nth call matches the others' nth, even if ctx ends it early. It fails with
	// ErrPeerLost if a member has gone without contributing, and at ctx's deadline with ErrTimeout
	// and the ranks that never came. Both carry a PeerError. Between processes a round that is not
	// yet complete also fails when rank 0 leaves or any member is lost.
	AllGather(ctx context.Context, mine []byte) ([][]byte, error)

	// Departures reports each other member's departure once. It need not be read, and Leave closes it.
	// A member that has been taken for lost loses all the others.
	Departures() <-chan Departure

	// Serve sets the handler of queries; until then the response is empty. Calls to it may overlap,
	// one request may come twice, and Leave does not wait for a call that has begun.
	Serve(handler func(request []byte) []byte)

	// Query sends a request to every member's handler, this one's included, and returns the responses by
	// rank. That of a member which has gone, or has not responded when ctx ends, is nil.
	Query(ctx context.Context, request []byte) [][]byte

	// Leave hands note to the others, ends this member's calls with ErrClosed and frees all it
	// holds. It is not collective, and repeating it does nothing.
	Leave(note []byte) error
}

// Options says which job to join, and as whom.
type Options struct {
	Rank, Size int
	Rendezvous string // host:port at which rank 0 listens
	Token      string // the job's secret, which is proved and never sent
	Interface  string // name or IP address for a job across hosts; may be empty

	PeerTimeout time.Duration // the peer timeout: a member that is silent this long is taken for lost; 0 for never
	Logger      *slog.Logger  // may be nil

	rootListened bool // rank 0 is known to have begun listening, so a refused connection is final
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

// InProcess returns the members of a job of n PEs inside this process. It opens no socket.
func InProcess(n int) []Group {
	c := newCoordinator(n)
	c.announceAll = true
	groups, members := make([]Group, n), make([]*member, n)
	for rank := range groups {
		m := newMember(rank, n)
		m.localRank, m.localSize, m.address, m.inProcess = rank, n, loopback, members
		m.gatherer.onDeparture = m.report
		c.attachLocal(rank, m.gatherer)
		groups[rank], members[rank] = m, m
	}
	return groups
}

// Join runs the rendezvous with the job's other processes, and returns when all have come. Rank 0
// listens until then and no longer, so the address is at once free for another job; the others keep
// trying to reach it. The ranks that have come fail together if one of them dies, gives up or disagrees
// about the job. ctx governs only the joining.
func Join(ctx context.Context, o Options) (Group, error) {
	g, err := join(ctx, o)
	if err != nil {
		return nil, fmt.Errorf("join the job at %s as rank %d of %d: %w", o.Rendezvous, o.Rank, o.Size, rlimit.Explain(err))
	}
	return g, nil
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
	host, err := findLocalHost(o.Interface)
	switch {
	case err != nil:
		return nil, err
	case o.Size == 1:
		return InProcess(1)[0], nil
	case o.Rank != 0:
		return joinAsClient(ctx, o, host)
	}
	listener, err := listenAtRendezvous(ctx, o.Rendezvous)
	if err != nil {
		return nil, err
	}
	return joinAsRoot(ctx, o, host, listener, protocol.SharedToken(o.Token))
}
