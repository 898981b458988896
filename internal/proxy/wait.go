package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// errIsolated ends a wait for words when every other PE is gone.
var errIsolated = errors.New("isolated")

// Waits is how a host caller waits for something that peers do, while it drives progress.
type Waits struct {
	e         *Engine
	watches   []*watch
	delivered delivered
}

// Until drives progress until check returns true or an error, or an error sticks to the PE. check runs
// with the heaps safe from Close, unless it is slow: then it runs beside progress, and must see to that
// itself. describe words the wait for an error or a stall report.
func (s *Waits) Until(ctx context.Context, slow bool, check func() (bool, error), describe func() string) error {
	return s.wait(ctx, s.e.Policy(), slow, false, check, describe)
}

// ForCallers is Until for something that the peers' callers do, and not their proxies. While it spins, it offers its
// core to other processes only after share, in case the system has put one of those callers there.
func (s *Waits) ForCallers(ctx context.Context, share time.Duration, check func() (bool, error), describe func() string) error {
	policy := s.e.Policy()
	policy.Share = share
	return s.wait(ctx, policy, false, false, check, describe)
}

// ForWords is Until for words that any PE may write. It also ends when no other PE is left, once this PE's
// own threads and kernels have had ring.IsolationTime to write them.
func (s *Waits) ForWords(ctx context.Context, slow bool, check func() (bool, error), describe func() string) error {
	return s.wait(ctx, s.e.Policy(), slow, true, check, describe)
}

// ForPeer is Until for something that only the PE with that rank can do, and so ends if that PE closes.
func (s *Waits) ForPeer(ctx context.Context, rank int, check func() bool, describe func() string) error {
	return s.Until(ctx, false, func() (bool, error) {
		if check() {
			return true, nil
		}
		return false, s.e.RMA.Peer(rank).Err()
	}, describe)
}

func (s *Waits) wait(ctx context.Context, policy idle.Policy, slow, needsPeers bool, check func() (bool, error), describe func() string) error {
	e := s.e
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	e.Loop.EndBurst()
	e.kernels.pollFault()
	start := e.clock.Now()
	err := e.Loop.Drive(ctx, policy, func() (ok bool, err error) {
		lastLook := needsPeers && e.Peers.closures.isolated && e.clock.Now()-start >= ring.IsolationTime
		switch {
		case e.Async.Unreported(): // the failure comes first, whatever check would say
		case slow:
			e.Loop.Aside(func() { ok, err = check() })
		default:
			ok, err = check()
		}
		if ok || err != nil {
			return ok, err
		}
		if lastLook && e.Async.Sticky() == nil {
			return false, errIsolated
		}
		return false, e.Async.Report()
	}, describe)
	switch {
	case err == errIsolated: //nolint:errorlint // never wrapped
		return e.Diag.Isolated(describe())
	case err != nil:
		return e.Diag.WaitError(err, describe(), nil)
	}
	return nil
}

// Poll is for a caller that polls a word and has found it wanting. It makes progress once, and returns
// the error that would end a wait.
func (s *Waits) Poll() error {
	e := s.e
	if e.QuietIsFree() {
		return nil
	}
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	e.Loop.EndBurst()
	stepper{e}.Step()
	return e.Async.Report()
}

// Wake has sleeping waits check again.
func (s *Waits) Wake() {
	s.e.Loop.Lock()
	defer s.e.Loop.Unlock()
	s.e.Loop.Unpark()
}

// Track puts a wait that the engine does not drive, and that has already lasted that long, in the stall
// reports until the result is called.
func (s *Waits) Track(age time.Duration, describe func() string) (untrack func()) {
	return s.e.Loop.Dump.Track(age, describe)
}
