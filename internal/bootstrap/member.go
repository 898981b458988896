package bootstrap

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// answerTime is how long a member whose deadline has passed waits to hear who was missing.
const answerTime = 500 * time.Millisecond

// member is the Group of every kind of job. They differ in send and release, and in having a mesh.
type member struct {
	rank, size, localRank int
	localSize             int
	address               netip.Addr

	near   []*member // those that answer within this process, this one among them
	meshed bool      // the mesh reports departures, and the board's only fail rounds
	mesh   *mesh
	done   chan struct{} // closed by Leave

	send    func(frame []byte) // to the board; never blocks, and may call handle
	release func()             // frees the connections after the last send

	sendMu    sync.Mutex // keeps contributions in the order of their rounds; taken before mu
	leaveOnce sync.Once

	mu         sync.Mutex
	rounds     uint64 // begun so far
	waiters    map[uint64]chan outcome
	gone       []bool // by rank
	blocked    error  // why no round from blockedAt on can complete
	blockedAt  uint64
	departures chan Departure // has room for every rank
	left       bool
	bereaved   bool // the mesh has reported a loss
	serve      func([]byte) []byte
}

// outcome ends one AllGather.
type outcome struct {
	parts [][]byte
	err   error
}

var errLeft = fmt.Errorf("%w: this PE has left the job", errs.ErrClosed)

func newMember(rank, size int) *member {
	m := &member{
		rank: rank, size: size, release: func() {},
		waiters:    make(map[uint64]chan outcome),
		gone:       make([]bool, size),
		departures: make(chan Departure, size),
		done:       make(chan struct{}),
	}
	m.near = []*member{m}
	return m
}

func (m *member) Rank() int                    { return m.rank }
func (m *member) Size() int                    { return m.size }
func (m *member) LocalRank() int               { return m.localRank }
func (m *member) LocalSize() int               { return m.localSize }
func (m *member) Address() netip.Addr          { return m.address }
func (m *member) Departures() <-chan Departure { return m.departures }

func (m *member) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	if err := checkPart(mine); err != nil {
		return nil, err
	}
	round, done, err := m.contribute(mine)
	if err != nil {
		return nil, err
	}
	select {
	case o := <-done:
		return o.parts, o.err
	case <-ctx.Done():
	}
	err = ctx.Err()
	if expired(ctx) {
		m.send(frame(kindAsk, []uint64{round}))
		select {
		case o := <-done:
			return o.parts, o.err
		case <-time.After(answerTime):
			err = late(0, "rank 0 does not answer")
		}
	}
	m.mu.Lock()
	m.settle(round, outcome{err: err})
	m.mu.Unlock()
	o := <-done
	return o.parts, o.err
}

func checkPart(part []byte) error {
	if len(part) > MaxPart {
		return fmt.Errorf("%w: %d bytes for the rendezvous, which takes at most %d", errs.ErrOutOfRange, len(part), MaxPart)
	}
	return nil
}

// contribute begins the next round.
func (m *member) contribute(part []byte) (round uint64, done chan outcome, err error) {
	m.sendMu.Lock()
	defer m.sendMu.Unlock()
	m.mu.Lock()
	round, done = m.rounds, make(chan outcome, 1)
	if m.blocked != nil && round >= m.blockedAt {
		defer m.mu.Unlock()
		return 0, nil, m.blocked
	}
	m.rounds++
	m.waiters[round] = done
	m.mu.Unlock()
	m.send(frame(kindContribute, nil, part))
	return round, done, nil
}

func (m *member) Leave(note []byte) (err error) {
	m.leaveOnce.Do(func() {
		if err = checkPart(note); err != nil {
			note = nil
		}
		m.sendMu.Lock()
		m.mu.Lock()
		m.left, m.blocked = true, nil // ErrClosed replaces an earlier loss
		m.block(0, errLeft)
		close(m.departures)
		close(m.done)
		m.mu.Unlock()
		m.send(frame(kindLeave, nil, note))
		m.sendMu.Unlock()
		var leaving sync.WaitGroup
		if m.mesh != nil {
			leaving.Go(func() { m.mesh.leave(note) })
		}
		m.release()
		leaving.Wait()
	})
	return err
}

// handle acts on a message from the board.
func (m *member) handle(msg message) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.left:
	case msg.kind == kindResult && len(msg.blobs) == m.size:
		m.settle(msg.nums[0], outcome{parts: msg.blobs})
	case msg.kind == kindMissing && msg.nums[1] < uint64(m.size):
		m.settle(msg.nums[0], outcome{err: late(int(msg.nums[1]), neverCame(msg.nums[1:]))})
	case (msg.kind == kindLeft || msg.kind == kindDied) && msg.nums[0] < uint64(m.size):
		m.noteDeparture(msg)
	default:
		return msg.unexpected()
	}
	return nil
}

func (m *member) noteDeparture(msg message) {
	rank, contributed := int(msg.nums[0]), msg.nums[1]
	if m.gone[rank] {
		return
	}
	m.gone[rank] = true
	d, err := Departure{Rank: rank, Note: msg.blobs[0]}, lost(rank, "it left the job")
	if msg.kind == kindDied {
		err = lost(rank, string(msg.blobs[0]))
		d = Departure{Rank: rank, Err: err}
	}
	if !m.meshed {
		m.departures <- d
	}
	m.block(contributed, err)
}

// resultTime is how long a result that was complete before a death may take to follow the news of it.
const resultTime = 250 * time.Millisecond

// report passes on a departure from the mesh. A loss fails the rounds even if the board says nothing.
func (m *member) report(d Departure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.left {
		return
	}
	m.departures <- d
	if d.Err != nil && !m.bereaved {
		m.bereaved = true
		time.AfterFunc(resultTime, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if !m.left {
				m.block(0, d.Err)
			}
		})
	}
}

// block fails the rounds from first on. The earliest cause keeps the blame, because later
// departures are mostly its effects.
func (m *member) block(first uint64, err error) {
	for round := range m.waiters {
		if round >= first {
			m.settle(round, outcome{err: err})
		}
	}
	if m.blocked == nil || max(first, m.rounds) < m.blockedAt {
		m.blocked, m.blockedAt = err, max(first, m.rounds)
	}
}

// settle gives a round its outcome, unless it has had one.
func (m *member) settle(round uint64, o outcome) {
	if done, ok := m.waiters[round]; ok {
		done <- o
		delete(m.waiters, round)
	}
}
