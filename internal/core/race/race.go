// Package race shows the race detector the order between PEs of one process. The detector cannot see
// order that passes through a fabric, so signals, atomics and barriers also pass through one Go word.
package race

import "sync/atomic"

var edge atomic.Uint64

// Release comes before an operation that another PE may wait for.
func Release() {
	if Enabled {
		edge.Add(1)
	}
}

// Acquire comes after a wait. Everything before an earlier Release then happens before it.
func Acquire() {
	if Enabled {
		edge.Load()
	}
}
