package membership

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
)

// waitLimit bounds every wait of the tests.
const waitLimit = 20 * time.Second

// together runs f for 0 to n-1 at once.
func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// member is a mesh, with the little that package bootstrap puts around one.
type member struct {
	*Mesh
	left    atomic.Bool
	handler atomic.Pointer[func([]byte) []byte]
}

func (m *member) serve(handler func([]byte) []byte) { m.handler.Store(&handler) }

func (m *member) respond(request []byte) []byte { return (*m.handler.Load())(bytes.Clone(request)) }

func (m *member) leave(note []byte) {
	if !m.left.Swap(true) {
		m.Leave(note)
	}
}

// query returns every member's response, by rank.
func (m *member) query(request []byte) [][]byte {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	payloads, responses := make([][]byte, m.Size), make(chan Response, m.Size)
	go m.Query(ctx, request, responses)
	payloads[m.Rank] = m.respond(request)
	for range m.Size - 1 {
		select {
		case r := <-responses:
			payloads[r.Rank] = r.Payload
		case <-ctx.Done():
		}
	}
	return payloads
}

// rig is a job over loopback whose members can be killed, paused and cut off.
type rig struct {
	*testing.T
	members []*member
	order   []int
	dials   atomic.Int64

	mu      sync.Mutex
	seen    []map[int]Departure // by observer
	severed func(a, b int) bool
	paused  map[int]bool
}

// newRig returns once the mesh is complete. If relayed, the mesh's connections can be cut.
func newRig(t *testing.T, size int, silence time.Duration, relayed bool) *rig {
	r := &rig{T: t, members: make([]*member, size), seen: make([]map[int]Departure, size), paused: map[int]bool{}}
	r.heal()
	// The address is off 127.0.0.1, where other tests would take the ports of killed members.
	host := netip.AddrFrom4([4]byte{127, 0, byte(1 + rand.IntN(250)), byte(1 + rand.IntN(250))})
	listeners, addresses := make([]*net.TCPListener, size), make([]netip.AddrPort, size)
	for rank := range size {
		l, err := protocol.Listen(host)
		if err != nil {
			t.Fatal(err)
		}
		listeners[rank], addresses[rank] = l, protocol.AddressOf(l)
	}
	roster, key := NewRoster(addresses, make([]string, size)), fmt.Sprint("key ", rand.Uint64())
	for rank := range size {
		m := new(member)
		m.serve(bytes.Clone)
		m.Mesh = New(Config{
			Rank: rank, Size: size, Roster: roster, Key: key, Listener: listeners[rank], PeerTimeout: silence,
			Logger: slog.New(slog.DiscardHandler), OnDeparture: func(d Departure) { r.record(m, d) }, OnQuery: m.respond,
		})
		m.connector.dialTCP = func(ctx context.Context, to int, at netip.AddrPort) (net.Conn, error) {
			r.dials.Add(1)
			if relayed {
				return r.relay(ctx, rank, to, at)
			}
			return dialTCP(ctx, to, at)
		}
		// The first dials never count as slow. On a busy machine members would otherwise connect to further
		// ranks too, and without a peer timeout would take those for hubs even when they are paused.
		for _, hub := range roster.order[:min(hubs, roster.position[rank])] {
			m.addPeer(hub).added = time.Now().Add(waitLimit)
		}
		r.members[rank], r.seen[rank] = m, map[int]Departure{}
	}
	for _, m := range r.members {
		if err := m.Start(); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		r.heal()
		for rank := range r.paused {
			r.resume(rank)
		}
		together(size, func(rank int) { r.members[rank].leave(nil) })
	})
	r.order = roster.order
	r.until("the mesh is complete", func() bool {
		return !slices.ContainsFunc(r.members, func(m *member) (lacking bool) {
			m.locked(func() {
				for _, hub := range r.order[:min(hubs, size)] {
					lacking = lacking || (hub != m.Rank && m.peers[hub].syncedConn() == nil)
				}
			})
			return lacking
		}) && !slices.ContainsFunc(r.order[:min(hubs, size)], func(hub int) (lacking bool) {
			n := r.members[hub].Mesh
			n.locked(func() {
				for rank := range size {
					lacking = lacking || (rank != hub && n.peers[rank].syncedConn() == nil)
				}
			})
			return lacking
		})
	})
	return r
}

// record notes a departure that m reports, unless m has begun to leave.
func (r *rig) record(m *member, d Departure) {
	if m.left.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, again := r.seen[m.Rank][d.Rank]; again || d.Rank == m.Rank {
		panic(fmt.Sprintf("rank %d was told %+v", m.Rank, d))
	}
	r.seen[m.Rank][d.Rank] = d
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > waitLimit {
			r.Fatalf("gave up waiting until %s; the hub order is %v", what, r.order)
		}
	}
}

// kill closes a member's sockets of the mesh without a word.
func (r *rig) kill(ranks ...int) {
	for _, rank := range ranks {
		if !r.paused[rank] {
			r.pause(rank)
		}
		r.members[rank].enter(stopped)
	}
	for _, rank := range ranks {
		n := r.members[rank].Mesh
		_ = n.Listener.Close()
		for _, p := range n.peers {
			for _, c := range p.conns {
				_ = c.socket.Close()
			}
		}
		r.resume(rank)
	}
}

// pause stops all that a member's mesh does, its clock included.
func (r *rig) pause(ranks ...int) {
	for _, rank := range ranks {
		r.members[rank].mu.Lock()
		r.paused[rank] = true
	}
}

func (r *rig) resume(ranks ...int) {
	for _, rank := range ranks {
		delete(r.paused, rank)
		r.members[rank].mu.Unlock()
	}
}

func note(rank int) []byte { return fmt.Append(nil, "note of ", rank) }

func (r *rig) leave(ranks ...int) {
	together(len(ranks), func(i int) {
		start := time.Now()
		r.members[ranks[i]].leave(note(ranks[i]))
		if time.Since(start) > waitLimit {
			r.Errorf("rank %d left in %v", ranks[i], time.Since(start))
		}
	})
}

func (r *rig) sever(severed func(a, b int) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.severed = severed
}

func (r *rig) cutOff(ranks ...int) {
	r.sever(func(a, b int) bool { return slices.Contains(ranks, a) != slices.Contains(ranks, b) })
}

func (r *rig) heal() { r.cutOff() }

// hold waits while two members are cut off from each other.
func (r *rig) hold(ctx context.Context, a, b int) {
	for ; ctx.Err() == nil; time.Sleep(30 * time.Millisecond) {
		r.mu.Lock()
		severed := r.severed(a, b)
		r.mu.Unlock()
		if !severed {
			return
		}
	}
}

// relay connects two members so that a cut holds back all that passes, as TCP would.
func (r *rig) relay(ctx context.Context, from, to int, at netip.AddrPort) (net.Conn, error) {
	r.hold(ctx, from, to)
	far, err := dialTCP(ctx, to, at)
	if err != nil {
		return nil, err
	}
	listener, err := protocol.Listen(at.Addr())
	if err != nil {
		return nil, errors.Join(err, far.Close())
	}
	defer func() { _ = listener.Close() }()
	var near net.Conn
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err == nil {
		near, err = listener.Accept()
	}
	if err != nil {
		return nil, errors.Join(err, far.Close())
	}
	ends := []*net.TCPConn{near.(*net.TCPConn), far.(*net.TCPConn)}
	go func() {
		together(2, func(i int) {
			buffer := make([]byte, 4096)
			for err := error(nil); err == nil; {
				var n int
				n, err = ends[i].Read(buffer)
				r.hold(context.Background(), from, to)
				_, _ = ends[1-i].Write(buffer[:n])
			}
			_ = ends[1-i].CloseWrite()
		})
		_, _ = near.Close(), far.Close()
	}()
	return conn, nil
}

func (r *rig) except(ranks ...int) []int {
	return slices.DeleteFunc(slices.Clone(r.order), func(rank int) bool { return slices.Contains(ranks, rank) })
}

// anyLoss stands for causeDied or causeSilent.
const anyLoss = -1

// want waits until each observer has heard of each rank's departure, and checks how.
func (r *rig) want(observers []int, how int, ranks ...int) {
	r.Helper()
	for _, observer := range observers {
		for _, rank := range ranks {
			var d Departure
			r.until(fmt.Sprintf("rank %d hears of rank %d", observer, rank), func() (heard bool) {
				r.mu.Lock()
				defer r.mu.Unlock()
				d, heard = r.seen[observer][rank]
				return heard
			})
			right := d.Err == nil && !d.Silent && string(d.Note) == string(note(rank))
			if how != causeLeft {
				peer, named := errors.AsType[*errs.PeerError](d.Err)
				right = named && peer.Rank == rank && errors.Is(d.Err, errs.ErrPeerLost) && (how == anyLoss || d.Silent == (how == causeSilent))
			}
			if !right {
				r.Fatalf("rank %d heard %+v; want kind %d; the hub order is %v", observer, d, how, r.order)
			}
		}
	}
}

// wantTogether checks that these members have lost none of each other, and can all be asked.
func (r *rig) wantTogether(ranks []int) {
	r.Helper()
	for _, rank := range ranks {
		r.members[rank].serve(func(request []byte) []byte { return append(request, note(rank)...) })
	}
	for _, asker := range ranks {
		for rank, response := range r.members[asker].query([]byte("the ")) {
			if stays := slices.Contains(ranks, rank); (stays && string(response) != "the "+string(note(rank))) || (!stays && response != nil) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.Fatalf("rank %d got %q from rank %d, and heard %+v; the hub order is %v", asker, response, rank, r.seen[asker][rank], r.order)
			}
		}
	}
}

// ticks is the time as a member counts it, which slows down with the machine.
func (r *rig) ticks(rank int) (now int) {
	n := r.members[rank].Mesh
	n.locked(func() { now = n.keepalive.now })
	return now
}

// wait lets some ticks pass for each of these members.
func (r *rig) wait(ticks int, ranks ...int) {
	together(len(ranks), func(i int) {
		for end := r.ticks(ranks[i]) + ticks; r.ticks(ranks[i]) < end; {
			time.Sleep(silence / timeoutTicks / 2)
		}
	})
}

// takes checks for how many of a member's ticks f runs.
func (r *rig) takes(rank, least, most int, f func()) {
	r.Helper()
	start := r.ticks(rank)
	f()
	if took := r.ticks(rank) - start; took < least || took > most {
		r.Errorf("took %d ticks, not %d to %d", took, least, most)
	}
}
