package trigger

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/testkit/standin"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// idleWork is a proxy's work that never has anything to do.
type idleWork struct{}

func (idleWork) Step() bool                { return false }
func (idleWork) Watch() (idle.Watch, bool) { return idle.Nothing, false }
func (idleWork) Urgent() bool              { return false }

// rig is a board on the stand-in, with a progress loop that polls it.
type rig struct {
	*Board
	gpu    *standin.GPU
	loop   *progress.Loop
	errors asyncerr.State
	shared shared.Proxy
}

func newRig(t *testing.T, dedicatedCores bool) *rig {
	r := &rig{gpu: &standin.GPU{}, errors: asyncerr.State{Raised: func(error) {}}}
	memory, err := device.NewMemory(r.gpu, 0)
	must(t, err)
	pinned, err := memory.Map(Size)
	must(t, err)
	r.loop, err = progress.New(progress.Config{Work: idleWork{}, Errors: &r.errors, Clock: idle.SystemClock{}, Shared: &r.shared})
	must(t, err)
	r.loop.Pace = progress.Pace{Policy: idle.Policy{Spin: time.Microsecond, Awake: time.Millisecond, Hold: new(idle.Hold), Dedicated: dedicatedCores}}
	must(t, r.loop.Start(-1))
	r.Board = New(pinned.Bytes, pinned.Address, r.loop)
	t.Cleanup(func() {
		r.loop.Stop()
		r.Close(r.gpu)
		must(t, errors.Join(r.loop.Free(), memory.Close()))
	})
	return r
}

// awaitSleep returns once the proxy sleeps and the board has no goroutine.
func (r *rig) awaitSleep(t *testing.T) {
	t.Helper()
	for start := time.Now(); r.workers.Load() != 0 || !r.shared.Asleep.Load(); time.Sleep(time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			t.Fatalf("%d workers are left with nothing to do, or the proxy is awake", r.workers.Load())
		}
	}
}

func TestWorkRunsInOrderAcrossTheCarry(t *testing.T) {
	r := newRig(t, false)
	r.numbers[0], r.words.gate[0] = 1<<32-3, 1<<32-3
	s := r.gpu.NewUserStream()
	var steps []Step
	var ran []int
	for i := range 6 {
		steps = append(steps, Step{Work: func() { ran = append(ran, i) }})
	}
	must(t, errors.Join(r.Post(s, s, steps), s.Close()))
	r.awaitSleep(t)
	if !slices.Equal(ran, []int{0, 1, 2, 3, 4, 5}) {
		t.Errorf("steps %v ran", ran)
	}
}

func TestSleepingProxyFindsAGraphsTrigger(t *testing.T) {
	for _, c := range []struct{ dedicated, broken bool }{{false, false}, {true, false}, {false, true}} {
		r := newRig(t, c.dedicated)
		s, ran := r.gpu.NewUserStream(), make(chan time.Duration, 1)
		graph := s.Capture(func() { must(t, r.Capture(s, []Step{{Work: func() { ran <- idle.Now() }}}, nil)) })
		if c.broken {
			r.loop.Lock()
			r.errors.Break(errors.New("the fabric has failed"))
			r.loop.Unlock()
		}
		for range 2 {
			r.awaitSleep(t)
			s.Replay(graph)
			select {
			case at := <-ran:
				r.awaitSleep(t)
				if awake := idle.Now() - at; awake < 30*time.Millisecond {
					t.Errorf("%+v: the proxy slept %v after a hand-off", c, awake)
				}
			case <-time.After(10 * time.Second):
				t.Fatalf("%+v: the work has not run", c)
			}
		}
		graph.Close()
		must(t, s.Close())
	}
}

func TestOneStreamTooManyIsRefused(t *testing.T) {
	b := newRig(t, false)
	s, open := b.gpu.NewUserStream(), make(chan struct{})
	s.Launch(func() { <-open })
	defer func() {
		close(open)
		must(t, s.Close())
	}()
	steps := []Step{{Work: func() {}}}
	for key := range MaxStreams {
		must(t, b.Post(s, key, steps))
	}
	if err := b.Post(s, MaxStreams, steps); !errors.Is(err, errs.ErrOutOfRange) {
		t.Errorf("got error %v, want ErrOutOfRange", err)
	}
	must(t, b.Post(s, 0, steps))
}
