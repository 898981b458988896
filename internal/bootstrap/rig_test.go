package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// rig is a job over loopback whose members can be killed, paused and cut off.
type rig struct {
	*testing.T
	members []*member
	line    []int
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
	address, failures := freeAddress(t), make([]error, size)
	together(size, func(rank int) {
		o := options(address, rank, size)
		o.Patience = silence
		o.dial = func(ctx context.Context, to int, at netip.AddrPort) (net.Conn, error) {
			if r.dials.Add(1); relayed {
				return r.relay(ctx, rank, to, at)
			}
			return dialDoor(ctx, to, at)
		}
		var g Group
		if g, failures[rank] = Join(within(t, patience), o); g != nil {
			r.members[rank], r.seen[rank] = g.(*member), map[int]Departure{}
			go r.record(g)
		}
	})
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.heal()
		for rank := range r.paused {
			r.resume(rank)
		}
		together(size, func(rank int) { leave(t, r.members[rank]) })
	})
	r.line = r.members[0].mesh.line
	r.until("the mesh is complete", func() bool {
		return !slices.ContainsFunc(r.members, func(m *member) (lacking bool) {
			m.mesh.locked(func() {
				for _, hub := range r.line[:min(hubs, size)] {
					lacking = lacking || (hub != m.rank && m.mesh.contacts[hub].wire() == nil)
				}
			})
			return lacking
		}) && !slices.ContainsFunc(r.line[:min(hubs, size)], func(hub int) (lacking bool) {
			n := r.members[hub].mesh
			n.locked(func() {
				for rank := range size {
					lacking = lacking || (rank != hub && n.contacts[rank].wire() == nil)
				}
			})
			return lacking
		})
	})
	return r
}

func (r *rig) record(g Group) {
	for d := range g.Departures() {
		r.mu.Lock()
		if _, again := r.seen[g.Rank()][d.Rank]; again || d.Rank == g.Rank() {
			panic(fmt.Sprintf("rank %d was told %+v", g.Rank(), d))
		}
		r.seen[g.Rank()][d.Rank] = d
		r.mu.Unlock()
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			r.Fatalf("gave up waiting until %s; the line is %v", what, r.line)
		}
	}
}

// kill closes a member's sockets of the mesh without a word.
func (r *rig) kill(ranks ...int) {
	for _, rank := range ranks {
		if !r.paused[rank] {
			r.pause(rank)
		}
		r.members[rank].mesh.stop()
	}
	for _, rank := range ranks {
		n := r.members[rank].mesh
		_ = n.door.Close()
		for _, c := range n.contacts {
			for _, w := range c.wires {
				_ = w.conn.Close()
			}
		}
		r.resume(rank)
	}
}

// pause stops all that a member's mesh does, its clock included.
func (r *rig) pause(ranks ...int) {
	for _, rank := range ranks {
		r.members[rank].mesh.mu.Lock()
		r.paused[rank] = true
	}
}

func (r *rig) resume(ranks ...int) {
	for _, rank := range ranks {
		delete(r.paused, rank)
		r.members[rank].mesh.mu.Unlock()
	}
}

func note(rank int) []byte { return fmt.Append(nil, "note of ", rank) }

func (r *rig) leave(ranks ...int) {
	together(len(ranks), func(i int) {
		start := time.Now()
		if err := r.members[ranks[i]].Leave(note(ranks[i])); err != nil || time.Since(start) > patience {
			r.Errorf("rank %d left in %v: %v", ranks[i], time.Since(start), err)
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
	far, err := dialDoor(ctx, to, at)
	if err != nil {
		return nil, err
	}
	door, err := openDoor(loopback)
	if err != nil {
		return nil, errors.Join(err, far.Close())
	}
	defer func() { _ = door.Close() }()
	var near net.Conn
	conn, err := net.Dial("tcp", door.Addr().String())
	if err == nil {
		near, err = door.Accept()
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
	return slices.DeleteFunc(slices.Clone(r.line), func(rank int) bool { return slices.Contains(ranks, rank) })
}

// anyLoss stands for goneDied or goneSilent.
const anyLoss = -1

// want waits until each observer has heard of each rank's going, and checks how.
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
			if how != goneLeft {
				peer, named := errors.AsType[*errs.PeerError](d.Err)
				right = named && peer.Rank == rank && errors.Is(d.Err, errs.ErrPeerLost) && (how == anyLoss || d.Silent == (how == goneSilent))
			}
			if !right {
				r.Fatalf("rank %d heard %+v; want kind %d; the line is %v", observer, d, how, r.line)
			}
		}
	}
}

// wantTogether checks that these members have lost none of each other, and can all be asked.
func (r *rig) wantTogether(ranks []int) {
	r.Helper()
	for _, rank := range ranks {
		r.members[rank].Serve(func(question []byte) []byte { return append(question, note(rank)...) })
	}
	for _, asker := range ranks {
		for rank, answer := range r.members[asker].Ask(within(r.T, patience), []byte("the ")) {
			if stays := slices.Contains(ranks, rank); (stays && string(answer) != "the "+string(note(rank))) || (!stays && answer != nil) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.Fatalf("rank %d got %q from rank %d, and heard %+v; the line is %v", asker, answer, rank, r.seen[asker][rank], r.line)
			}
		}
	}
}

// ticks is the time as a member counts it, which slows down with the machine.
func (r *rig) ticks(rank int) (now int) {
	n := r.members[rank].mesh
	n.locked(func() { now = n.now })
	return now
}

// wait lets some ticks pass for each of these members.
func (r *rig) wait(ticks int, ranks ...int) {
	together(len(ranks), func(i int) {
		for end := r.ticks(ranks[i]) + ticks; r.ticks(ranks[i]) < end; {
			time.Sleep(silence / patienceTicks / 2)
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
