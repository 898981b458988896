package bootstrap

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
)

// missingReplyTime is how long a rank whose deadline has passed waits for rank 0 to say who was missing.
const missingReplyTime = 500 * time.Millisecond

var errLeft = fmt.Errorf("%w: this PE has left the job", errs.ErrClosed)

// gatherer is one rank's side of the all-gather. Each call is a round, and rounds are numbered from 0.
type gatherer struct {
	size        int
	send        func(frame []byte) // to the coordinator; never blocks, and may call handle
	onDeparture func(Departure)    // gets the departures that the coordinator announces; nil if a mesh reports them

	sendMu sync.Mutex // keeps contributions in the order of their rounds; taken before mu

	mu        sync.Mutex
	rounds    uint64 // begun so far
	waiters   map[uint64]chan roundResult
	failure   error // why no round from failsFrom on can complete
	failsFrom uint64
	left      bool
}

// roundResult ends one round.
type roundResult struct {
	parts [][]byte
	err   error
}

func newGatherer(size int) *gatherer {
	return &gatherer{size: size, waiters: make(map[uint64]chan roundResult)}
}

func checkPart(part []byte) error {
	if len(part) > MaxPart {
		return fmt.Errorf("%w: %d bytes for the rendezvous, which takes at most %d", errs.ErrOutOfRange, len(part), MaxPart)
	}
	return nil
}

func (g *gatherer) allGather(ctx context.Context, mine []byte) ([][]byte, error) {
	if err := checkPart(mine); err != nil {
		return nil, err
	}
	round, done, err := g.contribute(mine)
	if err != nil {
		return nil, err
	}
	select {
	case r := <-done:
		return r.parts, r.err
	case <-ctx.Done():
	}
	err = ctx.Err()
	if deadlinePassed(ctx) {
		g.send(protocol.Frame(protocol.KindQueryMissing, []uint64{round}))
		select {
		case r := <-done:
			return r.parts, r.err
		case <-time.After(missingReplyTime):
			err = timedOut(0, "rank 0 does not answer")
		}
	}
	g.mu.Lock()
	g.complete(round, roundResult{err: err})
	g.mu.Unlock()
	r := <-done // err, unless the result has just come
	return r.parts, r.err
}

// contribute begins the next round, and sends this rank's part of it.
func (g *gatherer) contribute(part []byte) (round uint64, done chan roundResult, err error) {
	g.sendMu.Lock()
	defer g.sendMu.Unlock()
	round, done, err = g.beginRound()
	if err == nil {
		g.send(protocol.Frame(protocol.KindContribute, nil, part))
	}
	return round, done, err
}

func (g *gatherer) beginRound() (round uint64, done chan roundResult, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure != nil && g.rounds >= g.failsFrom {
		return 0, nil, g.failure
	}
	round, done = g.rounds, make(chan roundResult, 1)
	g.rounds++
	g.waiters[round] = done
	return round, done, nil
}

// leave fails every round with ErrClosed, and tells the coordinator.
func (g *gatherer) leave(note []byte) {
	g.sendMu.Lock()
	defer g.sendMu.Unlock()
	g.mu.Lock()
	g.left, g.failure = true, nil // ErrClosed replaces an earlier loss
	g.failFrom(0, errLeft)
	g.mu.Unlock()
	g.send(protocol.Frame(protocol.KindLeave, nil, note))
}

// fail fails every round that is not complete, and all later ones.
func (g *gatherer) fail(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.left {
		g.failFrom(0, err)
	}
}

// handle acts on a message from the coordinator.
func (g *gatherer) handle(msg protocol.Message) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	size := uint64(g.size)
	switch {
	case g.left:
	case msg.Kind == protocol.KindResult && len(msg.Blobs) == g.size:
		g.complete(msg.Nums[0], roundResult{parts: msg.Blobs})
	case msg.Kind == protocol.KindMissing && msg.Nums[1] < size:
		missing := msg.Nums[1:]
		g.complete(msg.Nums[0], roundResult{err: timedOut(int(missing[0]), neverCame(missing))})
	case (msg.Kind == protocol.KindLeft || msg.Kind == protocol.KindDied) && msg.Nums[0] < size:
		g.rankDeparted(msg)
	default:
		return msg.Unexpected()
	}
	return nil
}

// rankDeparted fails the rounds to which a departed rank has not contributed. The caller holds mu.
func (g *gatherer) rankDeparted(msg protocol.Message) {
	rank, contributed := int(msg.Nums[0]), msg.Nums[1]
	d, err := Departure{Rank: rank, Note: msg.Blobs[0]}, errs.PeerLost(rank, "it left the job")
	if msg.Kind == protocol.KindDied {
		err = errs.PeerLost(rank, string(msg.Blobs[0]))
		d = Departure{Rank: rank, Err: err}
	}
	g.failFrom(contributed, err)
	if g.onDeparture != nil {
		g.onDeparture(d)
	}
}

// failFrom fails the rounds from first on. A round keeps the first error that covers it, because later
// departures are mostly effects of the first. The caller holds mu.
func (g *gatherer) failFrom(first uint64, err error) {
	for round := range g.waiters {
		if round >= first {
			g.complete(round, roundResult{err: err})
		}
	}
	if from := max(first, g.rounds); g.failure == nil || from < g.failsFrom {
		g.failure, g.failsFrom = err, from
	}
}

// complete gives a round its result, unless it has had one. The caller holds mu.
func (g *gatherer) complete(round uint64, r roundResult) {
	if done, ok := g.waiters[round]; ok {
		done <- r
		delete(g.waiters, round)
	}
}
