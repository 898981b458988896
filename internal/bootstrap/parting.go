package bootstrap

import (
	"bytes"
	"context"
	"crypto/hmac"
	"errors"
	"io"
	"sync"
	"time"
)

// A member that leaves sends its note on every wire, and carries on until everybody has been sent
// it: by itself, or by a hub that has a wire to all and says so. If that takes too long, somebody is
// paused or cut off. Those that have not answered a call then get a parcel, which needs no answer and
// waits in their socket.

const parcelTime = 200 * time.Millisecond

// parting is the state of a Leave.
type parting struct {
	end      context.CancelFunc
	departed int       // how many had gone at the last review
	changed  time.Time // when that last rose
}

// leave runs without mu, and returns when all that the mesh holds is freed.
func (n *mesh) leave(note []byte) {
	ctx, end := n.allow(n.scaled(700*time.Millisecond, 100*time.Microsecond))
	defer end()
	n.locked(func() {
		n.parting = &parting{end: end, changed: time.Now()}
		n.facts[n.self.rank] = goneFact(n.self.rank, goneLeft, note).frame()
		for _, c := range n.contacts {
			for _, w := range c.wires {
				w.send(n.facts[n.self.rank])
			}
		}
		n.nudge()
	})
	<-ctx.Done()
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		n.sendParcels()
	}
	n.locked(func() {
		n.spread()
		for _, c := range n.contacts {
			for _, w := range c.wires {
				w.finish()
			}
		}
		n.stop()
	})
	_ = n.door.Close()
	n.running.Wait()
}

// seeOff lets members go whose notes have been sent to everybody, this one included.
func (n *mesh) seeOff() {
	if !n.isHub() && n.parting == nil {
		return
	}
	gone := 0
	for rank, s := range n.standing {
		if s != present {
			gone++
		} else if rank != n.self.rank && n.contacts[rank].wire() == nil {
			return
		}
	}
	for _, c := range n.contacts {
		if w := c.wire(); w != nil && !w.told && n.standing[c.rank] == departed && n.isHub() {
			w.told = true
			w.send(frame(kindTold, nil))
		}
	}
	// While others keep leaving a hub stays, which spares them the search for the next.
	if p := n.parting; p != nil {
		if gone > p.departed {
			p.departed, p.changed = gone, time.Now()
		}
		if gone == n.self.size-1 || n.passed(p.changed.Add(n.scaled(2*time.Millisecond, 50*time.Microsecond))) {
			p.end()
		}
	}
}

// sendParcels runs without mu.
func (n *mesh) sendParcels() {
	var ranks []int
	var facts []byte
	n.locked(func() {
		facts = n.factsBeyond(make([]byte, (n.self.size+7)/8))
		for rank, c := range n.contacts {
			if n.standing[rank] == present && c.wire() == nil {
				ranks = append(ranks, rank)
			}
		}
	})
	ctx, cancel := n.allow(parcelTime)
	defer cancel()
	var senders sync.WaitGroup
	for _, rank := range ranks {
		senders.Go(func() {
			if conn, err := n.dial(ctx, rank, n.doors[rank]); err == nil {
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				_, _ = conn.Write(append(n.label(n.self.rank, rank, uint64(len(facts)), prove(n.key, "facts", facts)), facts...))
				_ = conn.Close()
			}
		})
	}
	senders.Wait()
}

// label is the frame that precedes a parcel's facts. Its own proof keeps a stranger from making the
// receiver read them. It needs no lock.
func (n *mesh) label(from, to int, length uint64, digest []byte) []byte {
	nums := []uint64{uint64(from), length}
	return frame(kindParcel, nums, digest, prove(n.doorKey(to), "parcel", frame(kindParcel, nums, digest)))
}

// authenticLabel reports whether a member has made a parcel's label for this one. It needs no lock.
func (n *mesh) authenticLabel(label message) bool {
	from, length, digest := label.nums[0], label.nums[1], label.blobs[0]
	return from < uint64(n.self.size) && hmac.Equal(label.frame(), n.label(int(from), n.self.rank, length, digest))
}

// takeParcel believes only that members have left: the sender may have been cut off. It runs without mu.
func (n *mesh) takeParcel(label message, r io.Reader) {
	from, length, digest := label.nums[0], label.nums[1], label.blobs[0]
	if !n.authenticLabel(label) {
		return
	}
	var facts bytes.Buffer
	if _, err := io.CopyN(&facts, r, int64(length)); err != nil || !hmac.Equal(digest, prove(n.key, "facts", facts.Bytes())) {
		return
	}
	n.locked(func() {
		for n.standing[from] != expelled {
			fact, err := readMessage(&facts, partFrame)
			if err != nil {
				return
			}
			if fact.kind == kindGone && fact.nums[0] < uint64(n.self.size) && int(fact.nums[0]) != n.self.rank && fact.nums[1] == goneLeft {
				n.learn(fact, true)
			}
		}
	})
}
