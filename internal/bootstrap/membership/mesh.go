// Package membership tells the processes of a running job which of them have left, died or fallen
// silent. It has no leader, so it outlives any member, rank 0 included.
//
// The members form a mesh of TCP connections. All know one random order of the ranks, and each connects
// to the first three in that order that respond. Those three, the hubs, are thus connected to everybody,
// and forward what they learn. When a hub departs, the next rank in the order becomes one just by being
// dialled. Since the order is random, hubs change about 3 ln N times in whatever order the members depart.
//
// What travels is one notice for each rank that has departed. The first notice of a rank that a member
// receives is final. Two members that connect begin by sending each other the notices that the other lacks.
//
//	mesh.go       the life cycle, and the loop that acts on the state
//	peer.go       the state kept for one other member
//	hubs.go       choosing hubs
//	connect.go    dialling and accepting
//	gossip.go     receiving and forwarding notices; view.go stores them
//	keepalive.go  detecting silence
//	suspect.go    deciding that a member which refuses connections has died
//	leave.go      leaving in good order; oneway.go reaches members that do not respond
//	query.go      requests to all members, for stall reports
package membership

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// Departure says that a member has gone.
type Departure struct {
	Rank int
	Note []byte // what it gave to Leave
	Err  error  // nil after a Leave; else why it is taken for lost, with ErrPeerLost and a PeerError

	// Silent says that it was not seen to die, so its process may still run.
	Silent bool
}

// Config is what one member needs to take part in the mesh.
type Config struct {
	Rank, Size  int
	Roster      Roster
	Key         string           // the mesh's secret, the same on every member
	Listener    *net.TCPListener // at Roster.Addresses[Rank]; the mesh closes it
	PeerTimeout time.Duration    // a member that is silent this long is taken for lost; 0 for never
	Logger      *slog.Logger

	// OnDeparture is called once for each other member that goes. It must not block or call the mesh.
	OnDeparture func(Departure)

	// OnQuery returns the response to another member's request, or nil to send none. It may block.
	OnQuery func(request []byte) []byte
}

// TokenOf returns the token of a rank's listener. It differs for each rank and job, so that a port
// which another process has taken over is not mistaken for the rank.
func (c *Config) TokenOf(rank int) string { return fmt.Sprint(c.Key, rank) }

// scaled returns a time that grows with the size of the job.
func (c *Config) scaled(base, perRank time.Duration) time.Duration {
	return base + perRank*time.Duration(c.Size)
}

// Mesh is one member's part of the mesh. Its unexported methods, and those of its components, are
// called with mu held unless they say otherwise.
type Mesh struct {
	Config

	ctx     context.Context // ends when the mesh stops
	cancel  context.CancelFunc
	wake    chan struct{}
	running sync.WaitGroup

	mu         sync.Mutex
	phase      phase
	view       view
	peers      map[int]*peer // by rank
	hubSince   time.Time     // zero unless this member is a hub
	evicted    bool          // another member has taken this one for lost
	nextUpdate time.Time     // when update must run even if nothing happens; zero for never

	connector connector
	keepalive keepalive
	suspects  suspects
	queries   queries
	leaver    leaver
}

// phase is the life cycle of a Mesh. It only moves forward.
//
//	running ──Leave──► leaving ──FIN delivered, or time is up──► stopped
//	   └────────────────Start fails────────────────────────────────┘
type phase byte

const (
	running phase = iota
	leaving       // it has sent its FIN, and still forwards notices, but declares no suspect dead
	stopped       // its goroutines are ending, and no longer touch the state
)

func (m *Mesh) enter(next phase) {
	m.phase = max(m.phase, next)
	if m.phase == stopped {
		m.cancel()
	}
}

// New returns a mesh that does nothing until Start.
func New(c Config) *Mesh {
	m := &Mesh{Config: c, wake: make(chan struct{}, 1), view: newView(c.Size), peers: make(map[int]*peer)}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.connector = connector{mesh: m, dialTCP: dialTCP, auth: protocol.NewAuthenticator(protocol.SharedToken(c.TokenOf(c.Rank)))}
	m.keepalive = keepalive{mesh: m}
	m.suspects = suspects{mesh: m}
	m.queries = queries{mesh: m, pending: make(map[uint64]*query), serving: make(map[queryKey]*conn)}
	m.leaver = leaver{mesh: m}
	return m
}

// Start begins to connect to the other members, in the background. If it fails, it has closed the listener.
func (m *Mesh) Start() error {
	if m.PeerTimeout > 0 {
		if err := m.keepalive.start(); err != nil {
			m.locked(func() { m.enter(stopped) })
			return errors.Join(err, m.Listener.Close())
		}
	}
	m.running.Go(m.connector.accept)
	m.running.Go(m.loop)
	m.requestUpdate()
	return nil
}

// locked takes mu and runs f, unless the mesh has stopped. It reports whether f ran.
func (m *Mesh) locked(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.phase == stopped {
		return false
	}
	f()
	return true
}

// requestUpdate has the loop run update soon. It needs no lock.
func (m *Mesh) requestUpdate() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// due reports whether t has come. If not, it has the loop run update again at t.
func (m *Mesh) due(t time.Time) bool {
	if !time.Now().Before(t) {
		return true
	}
	if m.nextUpdate.IsZero() || t.Before(m.nextUpdate) {
		m.nextUpdate = t
	}
	return false
}

// loop runs update on request and when a time is due, until the mesh stops. It runs without mu.
func (m *Mesh) loop() {
	var timer <-chan time.Time
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.wake:
		case <-timer:
		}
		m.locked(func() {
			timer, m.nextUpdate = nil, time.Time{}
			m.update()
			if !m.nextUpdate.IsZero() {
				timer = time.After(time.Until(m.nextUpdate))
			}
		})
		// A hub's update writes to every member. The pause lets notices collect, to be sent together.
		time.Sleep(m.scaled(0, 10*time.Microsecond))
	}
}

// update does whatever the present state calls for. Events only change the state and request an update.
func (m *Mesh) update() {
	m.suspects.resolve()
	m.chooseHubs()
	for _, p := range m.peers {
		if len(p.conns) == 0 && p.dial == dialIdle {
			m.connector.dial(p)
		}
	}
	m.forwardNotices()
	m.suspects.sendProbes()
	m.leaver.acknowledgeFINs()
}
