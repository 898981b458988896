package bootstrap

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/membership"
)

// member implements Group. It joins the all-gather and the membership mesh into one life cycle.
type member struct {
	rank, size           int
	localRank, localSize int
	address              netip.Addr

	gatherer   *gatherer
	mesh       *membership.Mesh // nil in a group inside one process
	inProcess  []*member        // the members that a query reaches by a call, this one among them
	closeLinks func()           // closes the connections of the all-gather

	leaveOnce sync.Once
	left      chan struct{} // closed by Leave, under mu

	mu         sync.Mutex
	departures chan Departure // has room for every rank
	sawLoss    bool
	handler    func(request []byte) []byte
}

func newMember(rank, size int) *member {
	m := &member{
		rank: rank, size: size, gatherer: newGatherer(size), closeLinks: func() {},
		left: make(chan struct{}), departures: make(chan Departure, size),
	}
	m.inProcess = []*member{m}
	return m
}

// meshSetup is what the rendezvous prepares for the membership mesh.
type meshSetup struct {
	key      string
	listener *net.TCPListener // nil until it is opened
	roster   membership.Roster
}

// abandon frees a setup after a failed rendezvous.
func (s *meshSetup) abandon() {
	if s.listener != nil {
		_ = s.listener.Close()
	}
}

// startMesh completes a member after the rendezvous. If it fails, it has freed the member.
func (m *member) startMesh(o Options, s meshSetup) (Group, error) {
	m.mesh = membership.New(membership.Config{
		Rank: m.rank, Size: m.size, Roster: s.roster, Key: s.key, Listener: s.listener,
		PeerTimeout: o.PeerTimeout, Logger: o.log(), OnDeparture: m.report, OnQuery: m.respond,
	})
	if err := m.mesh.Start(); err != nil {
		m.closeLinks()
		return nil, err
	}
	return m, nil
}

func (m *member) Rank() int                    { return m.rank }
func (m *member) Size() int                    { return m.size }
func (m *member) LocalRank() int               { return m.localRank }
func (m *member) LocalSize() int               { return m.localSize }
func (m *member) Address() netip.Addr          { return m.address }
func (m *member) Departures() <-chan Departure { return m.departures }

func (m *member) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	return m.gatherer.allGather(ctx, mine)
}

func (m *member) Leave(note []byte) (err error) {
	m.leaveOnce.Do(func() {
		err = checkPart(note)
		if err != nil {
			note = nil
		}
		m.mu.Lock()
		close(m.left)
		close(m.departures)
		m.mu.Unlock()
		m.gatherer.leave(note)
		var leaving sync.WaitGroup
		if m.mesh != nil {
			leaving.Go(func() { m.mesh.Leave(note) })
		}
		m.closeLinks()
		leaving.Wait()
	})
	return err
}

func (m *member) hasLeft() bool {
	select {
	case <-m.left:
		return true
	default:
		return false
	}
}

// resultGrace is how long an all-gather's result that was complete before a loss may take to follow the
// notice of that loss, which travels on other connections.
const resultGrace = 250 * time.Millisecond

// report delivers another member's departure. The first loss also fails the all-gather, since the
// coordinator may be the one that is lost, or may not notice a silent member.
func (m *member) report(d Departure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hasLeft() {
		return
	}
	m.departures <- d
	if d.Err != nil && !m.sawLoss {
		m.sawLoss = true
		time.AfterFunc(resultGrace, func() { m.gatherer.fail(d.Err) })
	}
}

func (m *member) Serve(handler func(request []byte) []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handler = handler
}

// truncate returns a copy of a request or response that is within the size limit, and is never nil.
func truncate(payload []byte) []byte {
	return append([]byte{}, payload[:min(len(payload), MaxQueryPayload)]...)
}

// respond calls the handler. It returns nil only after Leave.
func (m *member) respond(request []byte) []byte {
	m.mu.Lock()
	handler := m.handler
	m.mu.Unlock()
	switch {
	case m.hasLeft():
		return nil
	case handler == nil:
		return []byte{}
	}
	return truncate(handler(bytes.Clone(request)))
}

func (m *member) Query(ctx context.Context, request []byte) [][]byte {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request = truncate(request)
	responses := make(chan membership.Response, m.size)
	for _, other := range m.inProcess {
		go other.queryDirectly(ctx, request, responses)
	}
	if m.mesh != nil {
		go m.mesh.Query(ctx, request, responses)
	}
	payloads := make([][]byte, m.size)
	for range m.size {
		select {
		case r := <-responses:
			payloads[r.Rank] = r.Payload
		case <-m.left:
			return payloads
		case <-ctx.Done():
			return payloads
		}
	}
	return payloads
}

// queryDirectly delivers m's response to a query from its own process. It stops waiting for a handler
// that is stuck when m leaves or ctx ends.
func (m *member) queryDirectly(ctx context.Context, request []byte, responses chan<- membership.Response) {
	done := make(chan []byte, 1)
	go func() { done <- m.respond(request) }()
	select {
	case payload := <-done:
		responses <- membership.Response{Rank: m.rank, Payload: payload}
	case <-m.left:
		responses <- membership.Response{Rank: m.rank}
	case <-ctx.Done():
	}
}
