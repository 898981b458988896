package bootstrap

import (
	"math"
	"slices"
	"sync"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// coordinator is the centre of the all-gather. It collects each round's parts, and broadcasts the
// results and the departures that make rounds fail. All ranks get its broadcasts in the same order.
type coordinator struct {
	// announceAll has every departure broadcast, for a group that has no mesh to report them. Otherwise
	// only those are that fail more rounds, so that N ranks can leave without N² messages.
	announceAll bool

	mu        sync.Mutex
	ranks     []contributor
	completed uint64 // rounds whose result has been broadcast
	ready     int    // ranks that have contributed to the next round
	failsFrom uint64 // the first round that a departure has made impossible
}

// contributor is the coordinator's record of one rank.
type contributor struct {
	send     func(frame []byte) // never blocks, and leaves the frame unchanged
	parts    [][]byte           // its contributions to the rounds from coordinator.completed on
	departed bool
}

func newCoordinator(size int) *coordinator {
	return &coordinator{ranks: make([]contributor, size), failsFrom: math.MaxUint64}
}

// attachLocal connects a rank in the coordinator's own process, by calls in place of a socket. The frames
// are those of a remote rank. They were made here, so one that is refused is a bug.
func (c *coordinator) attachLocal(rank int, g *gatherer) {
	deliverTo := func(handle func(protocol.Message) error) func([]byte) {
		return func(frame []byte) {
			msg, err := protocol.Decode(frame)
			if err == nil {
				err = handle(msg)
			}
			if err != nil {
				panic("bootstrap: " + err.Error())
			}
		}
	}
	g.send = deliverTo(func(msg protocol.Message) error { return c.handle(rank, msg) })
	c.ranks[rank].send = deliverTo(g.handle)
}

// handle acts on a message from a rank.
func (c *coordinator) handle(rank int, msg protocol.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ranks[rank].departed {
		return nil
	}
	switch msg.Kind {
	case protocol.KindContribute:
		c.contribute(rank, msg.Blobs[0])
	case protocol.KindQueryMissing:
		c.sendMissing(rank, msg.Nums[0])
	case protocol.KindLeave:
		c.depart(rank, protocol.KindLeft, msg.Blobs[0])
	default:
		return msg.Unexpected()
	}
	return nil
}

// disconnected takes a rank whose connection has ended for dead, unless it has left already.
func (c *coordinator) disconnected(rank int, why string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ranks[rank].departed {
		c.depart(rank, protocol.KindDied, []byte(why))
	}
}

// contribute stores a part, and broadcasts the next round's result if that part completes it.
func (c *coordinator) contribute(rank int, part []byte) {
	from := &c.ranks[rank]
	from.parts = append(from.parts, part)
	if len(from.parts) == 1 {
		c.ready++
	}
	if c.ready < len(c.ranks) {
		return
	}
	parts := make([][]byte, len(c.ranks))
	for i := range c.ranks {
		r := &c.ranks[i]
		parts[i] = r.parts[0]
		r.parts = slices.Delete(r.parts, 0, 1)
		if len(r.parts) == 0 {
			c.ready--
		}
	}
	c.broadcast(protocol.Frame(protocol.KindResult, []uint64{c.completed}, parts...))
	c.completed++
}

// sendMissing tells rank who has yet to contribute to a round. If all have, the result is already on its
// way, and serves as the reply.
func (c *coordinator) sendMissing(rank int, round uint64) {
	nums := []uint64{round}
	for i := range c.ranks {
		if c.contributed(i) <= round {
			nums = append(nums, uint64(i))
		}
	}
	if len(nums) > 1 {
		c.ranks[rank].send(protocol.Frame(protocol.KindMissing, nums))
	}
}

// contributed counts the rounds to which a rank has contributed.
func (c *coordinator) contributed(rank int) uint64 {
	return c.completed + uint64(len(c.ranks[rank].parts))
}

// depart records a departure. That of rank 0 is always broadcast, since it ends the coordinator.
func (c *coordinator) depart(rank int, kind protocol.Kind, text []byte) {
	c.ranks[rank].departed = true
	if rounds := c.contributed(rank); c.announceAll || rounds < c.failsFrom || rank == 0 {
		c.failsFrom = min(c.failsFrom, rounds)
		c.broadcast(protocol.Frame(kind, []uint64{uint64(rank), rounds}, text))
	}
}

func (c *coordinator) broadcast(frame []byte) {
	for _, r := range c.ranks {
		if !r.departed {
			r.send(frame)
		}
	}
}
