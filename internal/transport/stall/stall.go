// Package stall helps backends to keep peers that have stopped from holding up the others.
package stall

import (
	"time"

	"github.com/warprail/warprail/internal/transport"
)

// HasRoom reports whether a peer that holds some of a shared set of slots may take another. It gets
// up to two thirds of what the others leave. The last reserve slots go one to a peer, so it takes
// more than that many stalled peers to shut out a live one.
func HasRoom(held, free, reserve int) bool {
	return held < 2*(free-reserve) || held == 0 && free > 0
}

// Grace is how long an abandoned peer's operations may still end by themselves. A peer that has only
// announced that it is closing still polls, and would miss the reply if its connection were cut at once.
const Grace = 100 * time.Millisecond

// Abandoned holds peers until their grace period is over.
type Abandoned []abandoned

type abandoned struct {
	peer transport.Peer
	due  time.Time
}

// Add starts a peer's grace period.
func (a *Abandoned) Add(peer transport.Peer) { *a = append(*a, abandoned{peer, time.Now().Add(Grace)}) }

// Expire takes off each peer whose grace period is over, and calls cut with it.
func (a *Abandoned) Expire(cut func(transport.Peer)) {
	for len(*a) > 0 && time.Now().After((*a)[0].due) {
		peer := (*a)[0].peer
		*a = (*a)[1:]
		cut(peer)
	}
}
