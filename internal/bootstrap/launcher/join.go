package launcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// Options are the fields of bootstrap.Options that no launcher decides.
type Options struct {
	Interface   string
	PeerTimeout time.Duration
	Logger      *slog.Logger // may be nil
}

// Join returns a new group of the job's ranks. It may be called any number of times, if every rank
// makes its calls in the same order. The process may exit at any time afterwards, unless it has an MPI
// library: it must then Leave first. ctx governs only the joining.
func (j Job) Join(ctx context.Context, o Options) (group bootstrap.Group, err error) {
	options := bootstrap.Options{Rank: j.Rank, Size: j.Size, Rendezvous: j.rendezvous, Token: j.token,
		Interface: o.Interface, PeerTimeout: o.PeerTimeout, Logger: o.Logger}
	switch {
	case j.rendezvous != "":
		group, err = bootstrap.Join(ctx, options)
	case j.Size == 1:
		group = bootstrap.InProcess(1)[0]
	default:
		group, err = j.joinOverBaseGroup(ctx, options)
		if err != nil {
			err = fmt.Errorf("under %s: %w", j.Name, rlimit.Diagnose(errs.Timeout(err)))
		}
	}
	if err == nil && j.localRank != nil && *j.localRank < group.LocalSize() {
		group = withLocalRank{group, *j.localRank}
	}
	return group, err
}

// withLocalRank is a member whose local rank the launcher chose.
type withLocalRank struct {
	bootstrap.Group
	localRank int
}

func (p withLocalRank) LocalRank() int { return p.localRank }

// service is what a launcher offers its ranks before they have any connection: PMIx, PMI-1, or under
// torchrun a Unix socket.
type service interface {
	AllGather(ctx context.Context, mine []byte) ([][]byte, error)
	Finalize(ctx context.Context) error
}

// A launcher must be finalized before the process exits, for which Go has no hook, and cannot be
// relied on after that. So it is used once, to form a base group that lasts as long as the
// process. Every Join then uses the base group's all-gather.
var (
	baseLock         = make(chan struct{}, 1) // guards the three below; a channel, so that a wait for it can end with a context
	baseGroup        bootstrap.Group
	deferredFinalize func() error // a Finalize that waits for the first Leave
	errBaseGroup     error
)

func (j Job) joinOverBaseGroup(ctx context.Context, o bootstrap.Options) (bootstrap.Group, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	select {
	case baseLock <- struct{}{}:
		defer func() { <-baseLock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if baseGroup == nil && errBaseGroup == nil {
		baseGroup, errBaseGroup = j.formBaseGroup(ctx, o.Interface)
	}
	if errBaseGroup != nil {
		return nil, errBaseGroup
	}
	group, err := bootstrap.JoinOver(ctx, o, baseGroup.AllGather)
	if err == nil && deferredFinalize != nil {
		group = finalizing{group, deferredFinalize}
	}
	return group, err
}

// finalizing is a member that finalizes the launcher when it leaves.
type finalizing struct {
	bootstrap.Group
	finalize func() error
}

func (f finalizing) Leave(note []byte) error { return errors.Join(f.Group.Leave(note), f.finalize()) }

// formBaseGroup uses the launcher's service, and finalizes it. After a failure it does not finalize, so
// that the launcher ends the ranks that still wait.
func (j Job) formBaseGroup(ctx context.Context, iface string) (bootstrap.Group, error) {
	x, err := j.connect(ctx, j)
	if err != nil {
		return nil, err
	}
	group, err := bootstrap.JoinOver(ctx, bootstrap.Options{Rank: j.Rank, Size: j.Size, Token: j.token, Interface: iface}, x.AllGather)
	if err != nil {
		return nil, err
	}
	if _, ok := x.(finalizedLate); ok {
		deferredFinalize = sync.OnceValue(func() error {
			ctx, cancel := defaultTimeout()
			defer cancel()
			return x.Finalize(ctx)
		})
	} else if err := x.Finalize(ctx); err != nil {
		return nil, errors.Join(err, group.Leave(nil))
	}
	return group, nil
}
