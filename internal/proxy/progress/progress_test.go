package progress

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
)

// work finds something to do in the first step after pending is set.
type work struct {
	loop    *Loop
	pending atomic.Bool
	done    bool
}

func (w *work) Step() bool {
	if !w.pending.Swap(false) {
		return false
	}
	w.done = true
	w.loop.Unpark()
	return true
}

func (*work) Watch() (idle.Watch, bool) { return idle.Nothing, true }
func (*work) Urgent() bool              { return false }

func start(t *testing.T, cfg Config) (*Loop, *work) {
	w := new(work)
	cfg.Work, cfg.Clock, cfg.Shared = w, idle.SystemClock{}, new(shared.Proxy)
	cfg.Errors = &asyncerr.State{Raised: func(error) { w.loop.Unpark() }}
	l, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	w.loop, l.Pace = l, ChoosePace(Host{PEs: 1})
	if err := l.Start(-1); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		l.Stop()
		_ = l.Free()
	})
	return l, w
}

func await(ctx context.Context, l *Loop, w *work) error {
	l.Lock()
	defer l.Unlock()
	return l.Await(ctx, "put", 3, func() (bool, error) { return w.done, nil })
}

func TestEveryWaitHasAWayOut(t *testing.T) {
	cause := errors.New("cause")
	for name, c := range map[string]struct {
		end  func(l *Loop, w *work, cancel context.CancelCauseFunc)
		want error
	}{
		"its work":    {func(_ *Loop, w *work, _ context.CancelCauseFunc) { w.pending.Store(true) }, nil},
		"its context": {func(_ *Loop, _ *work, cancel context.CancelCauseFunc) { cancel(cause) }, cause},
		"a stop": {func(l *Loop, _ *work, _ context.CancelCauseFunc) {
			l.Lock()
			defer l.Unlock()
			l.cfg.Errors.Stop(cause)
		}, cause},
	} {
		l, w := start(t, Config{})
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(30*time.Millisecond, func() { c.end(l, w, cancel) }) // the caller has parked by then
		if err := await(ctx, l, w); !errors.Is(err, c.want) {
			t.Errorf("a wait that is ended by %s returned %v", name, err)
		}
	}
}

func TestATimeoutDumpsEveryWait(t *testing.T) {
	var waits []Wait
	l, w := start(t, Config{Timeout: 20 * time.Millisecond, TimedOut: func(all []Wait) { waits = all }})
	defer l.Dump.Track(time.Hour, func() string { return "lock" })()
	err := await(t.Context(), l, w)
	if !errors.Is(err, ErrOverdue) || len(waits) != 2 || waits[0].What != "host: put, waiting for PE 3" || !strings.HasPrefix(waits[1].String(), "host: lock, for 1h0m") {
		t.Errorf("got %v, and the waits %q", err, waits)
	}
}
