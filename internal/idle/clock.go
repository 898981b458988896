package idle

import "time"

// Clock is a source of time and timers, which a simulation can replace.
type Clock interface {
	// Now is monotonic, and never zero.
	Now() time.Duration
	// AfterFunc is as time.AfterFunc.
	AfterFunc(delay time.Duration, f func()) Timer
}

// Timer is the part of time.Timer that a Clock offers.
type Timer interface {
	Reset(delay time.Duration) bool
	Stop() bool
}

// SystemClock is the real Clock.
type SystemClock struct{}

// Now implements Clock.
func (SystemClock) Now() time.Duration { return Now() }

// AfterFunc implements Clock.
func (SystemClock) AfterFunc(delay time.Duration, f func()) Timer { return time.AfterFunc(delay, f) }
