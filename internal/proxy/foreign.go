package proxy

import (
	"runtime"
	"unsafe"
)

// This file lets C code, which cannot afford a call to Go, follow the engine's state and hold meetings.

// Vitals are the words that Nearby and an outbox's callers look at.
type Vitals struct {
	Troubled, Asleep unsafe.Pointer // of 32 bits
	Detours          unsafe.Pointer // of 64
	Whole            bool           // every PE maps every other
}

// Vitals returns words that last until pinner lets go.
func (e *Engine) Vitals(pinner *runtime.Pinner) Vitals {
	pinner.Pin(e)
	return Vitals{unsafe.Pointer(&e.troubled), unsafe.Pointer(&e.asleep), unsafe.Pointer(&e.detours), e.whole()}
}

// Step is one hop of a meeting: show the ballot in this PE's box of that stage, wake To, and tally
// the ballots of From.
type Step struct {
	Stage    int
	To, From []int
}

// Shortcut is what it takes to do as Meet does between mapped members that arrive together. A caller
// may give up at any point and call Meet, which casts the same ballots again.
type Shortcut struct {
	Slot     int
	Steps    []Step
	Finished unsafe.Pointer // of 64 bits; a meeting that is complete adds 1, and flips Side
	Side     unsafe.Pointer // of 64 bits
	Upset    unsafe.Pointer // of 32 bits; once it is set, only Meet will do
}

// Shortcut returns false if a meeting needs the network. Its words last until pinner lets go.
func (c *Circle) Shortcut(pinner *runtime.Pinner) (s Shortcut, ok bool) {
	pinner.Pin(c)
	s = Shortcut{Slot: c.slot, Finished: unsafe.Pointer(&c.finished), Side: unsafe.Pointer(&c.side), Upset: unsafe.Pointer(&c.upset)}
	for _, h := range c.hops {
		s.Steps = append(s.Steps, Step{h.stage, h.to, h.from})
	}
	return s, c.mapped
}
