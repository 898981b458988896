package device

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// How long a raced kernel has to begin in the program's context. Making the private context costs time and memory.
const racePatience, racePatienceWithoutPrivate = 20 * time.Millisecond, 200 * time.Millisecond

// Race is a kernel that the program cannot hold back. It is launched in the program's context, from another
// goroutine than the caller's, and again in the private context if it does not begin in time. So the kernel's blocks must see to it
// that only one of the two does the work, however late the other runs.
type Race struct {
	memory   *Memory
	launch   *Launch
	start    time.Duration
	private  bool        // it has been launched there
	returned atomic.Bool // the launch in the program's context has
	failure  atomic.Pointer[error]
}

// raceStreams is the streams of a Memory's races. A kernel that waits has one to itself.
type raceStreams struct {
	mu    sync.Mutex
	spare [2][]LaunchStream // of the program's context, and of the private one
	// blocked is a race whose launch in the program's context has taken too long, or nil.
	blocked atomic.Pointer[Race]
	// next hands a race to the launcher that lingers. It is nil without one, and noRace until that has been given one.
	next atomic.Pointer[Race]
}

var noRace = new(Race)

// Race launches one of the library's collective kernels. Waking a thread takes longer than a short collective, so
// the goroutine that launches it then polls for the next, for as long as the policy allows.
func (m *Memory) Race(l *Launch, linger idle.Policy) *Race {
	r := &Race{memory: m, launch: l, start: idle.Now()}
	if blocked := m.races.blocked.Load(); blocked != nil && !blocked.returned.Load() {
		r.launchPrivately() // a second launch in the program's context would only be blocked too
	} else if !m.races.next.CompareAndSwap(noRace, r) {
		m.Go(func(ctx context.Context) {
			for next := r; next != nil; next = m.races.awaitNext(ctx, linger) {
				next.launchIn(false)
			}
		})
	}
	return r
}

// awaitNext returns the next race. It returns nil if none comes soon, or if another launcher lingers already.
func (p *raceStreams) awaitNext(ctx context.Context, linger idle.Policy) *Race {
	if !p.next.CompareAndSwap(nil, noRace) {
		return nil
	}
	const longest = 5 * time.Millisecond
	linger.Hold, linger.Awake = nil, min(linger.Awake, longest)
	for backoff := (idle.Backoff{Policy: linger}); p.next.Load() == noRace && ctx.Err() == nil && backoff.Pause(); {
		idle.Relax()
	}
	if r := p.next.Swap(nil); r != noRace {
		return r
	}
	return nil
}

// Poll must be called until the kernel has ended. begun says whether all of its blocks have. Poll does not block.
func (r *Race) Poll(begun bool) error {
	m, waited := r.memory, idle.Now()-r.start
	if err := r.failure.Load(); err != nil {
		return *err
	}
	if waited < racePatience {
		return nil
	}
	if !begun && !r.private && (m.gpu.HasPrivateContext() || waited > racePatienceWithoutPrivate) {
		m.races.blocked.Store(r)
		r.launchPrivately()
	}
	return m.ProgramFailure()
}

func (r *Race) launchPrivately() {
	r.private = true
	r.memory.Go(func(context.Context) { r.launchIn(true) })
}

// launchIn may block.
func (r *Race) launchIn(private bool) {
	s, err := r.memory.takeStream(private)
	if err == nil {
		err = s.Run(r.launch)
		r.memory.races.keep(private, s)
	}
	if err != nil {
		r.failure.Store(&err)
	}
	if !private {
		r.returned.Store(true)
	}
}

func indexOf(private bool) int {
	if private {
		return 1
	}
	return 0
}

// takeStream returns an idle stream. Past a limit, that is one behind whose kernels the next would wait anyway.
func (m *Memory) takeStream(private bool) (LaunchStream, error) {
	const most = 32
	for tried := 0; ; tried++ {
		s, count := m.races.takeOldest(private)
		if s == nil {
			return m.gpu.LaunchStream(private)
		}
		if done, err := s.Query(); done || err != nil || !private && count >= most {
			return s, nil
		}
		m.races.keep(private, s)
		if tried+1 >= count {
			return m.gpu.LaunchStream(private)
		}
	}
}

// takeOldest returns the spare stream that has been kept longest, or nil, and how many there were.
func (p *raceStreams) takeOldest(private bool) (s LaunchStream, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	spare := &p.spare[indexOf(private)]
	count = len(*spare)
	if count > 0 {
		s, *spare = (*spare)[0], (*spare)[1:]
	}
	return s, count
}

func (p *raceStreams) keep(private bool, s LaunchStream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare[indexOf(private)] = append(p.spare[indexOf(private)], s)
}

// close needs every launch to have returned.
func (p *raceStreams) close() (err error) {
	for _, spare := range p.spare {
		for _, s := range spare {
			err = errors.Join(err, s.Close())
		}
	}
	return err
}
