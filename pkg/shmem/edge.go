package shmem

import "sync/atomic"

// The race detector cannot see order that passes through a fabric, so signals and barriers also
// pass through this word.
var raceEdge atomic.Uint64

func raceRelease() {
	if raceEnabled {
		raceEdge.Add(1)
	}
}

func raceAcquire() {
	if raceEnabled {
		raceEdge.Load()
	}
}
