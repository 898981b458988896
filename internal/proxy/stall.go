package proxy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/sys/rlimit"
)

// Waits keep no record of themselves. For a report a census is called, and each wait that is under
// way answers it.
type census struct {
	waits    int    // host waits under way
	round    uint64 // of the latest census
	open     bool
	answers  []string
	longest  time.Duration                    // how long the oldest wait that has answered had lasted
	enrolled map[*func() string]time.Duration // waits outside the engine, and their starts
}

const (
	// censusTime is how long waits get to answer.
	censusTime = 15 * time.Millisecond
	// maxReportLines bounds each part of a report.
	maxReportLines = 16
)

// attend has a wait answer a census that it has not yet.
func (e *Engine) attend(answered *uint64, describe func() string, waited time.Duration) {
	if c := &e.census; c.open && *answered != c.round {
		*answered = c.round
		c.addHostWait(describe(), waited)
	}
}

func (c *census) addHostWait(what string, waited time.Duration) {
	c.answers = append(c.answers, hostWait(what, waited))
	c.longest = max(c.longest, waited)
}

func hostWait(what string, waited time.Duration) string {
	return fmt.Sprintf("host: %s, for %v", what, waited.Round(time.Millisecond))
}

// Enrol puts a wait that the engine does not drive in the reports, until the result is called.
func (e *Engine) Enrol(describe func() string) (leave func()) { return e.EnrolAfter(0, describe) }

// EnrolAfter is Enrol for a wait that has already lasted that long.
func (e *Engine) EnrolAfter(waited time.Duration, describe func() string) (leave func()) {
	e.lock()
	defer e.mu.Unlock()
	if e.census.enrolled == nil {
		e.census.enrolled = map[*func() string]time.Duration{}
	}
	e.census.enrolled[&describe] = e.clock.Now() - waited
	return func() {
		e.lock()
		defer e.mu.Unlock()
		delete(e.census.enrolled, &describe)
	}
}

// Report says what waits on this PE, and what is outstanding to each peer.
func (e *Engine) Report() string {
	e.lock()
	defer e.mu.Unlock()
	return e.write(e.takeCensus())
}

// LongestWait returns how long the oldest wait of this PE has lasted so far: on the host, on a stream
// or in a kernel. Like Report, it can miss one whose thread does not run for some milliseconds.
func (e *Engine) LongestWait() time.Duration {
	e.lock()
	defer e.mu.Unlock()
	e.takeCensus()
	longest := max(e.census.longest, e.copies.stalled())
	if since := e.kernels.blocked; since != 0 { // kernels wait for room in the ring, and do not answer
		longest = max(longest, e.clock.Now()-since)
	}
	return longest
}

// takeCensus releases the mutex while the waits answer. One that is under way is shared.
func (e *Engine) takeCensus() (waits []string) {
	c, r := &e.census, e.kernels.ring
	if !c.open && !e.closed {
		c.round, c.open, c.answers, c.longest = c.round+1, true, nil, 0
		if e.unpark(); r != nil {
			r.CallRoll(c.round)
		}
	}
	for round, start := c.round, e.clock.Now(); c.open && c.round == round && !e.closed; {
		if waited := e.clock.Now() - start; waited > 4*censusTime || len(c.answers) >= c.waits && (r == nil || waited > censusTime) {
			c.open, c.answers = false, append(c.answers, e.kernelWaits()...)
			for describe, since := range c.enrolled {
				c.addHostWait((*describe)(), e.clock.Now()-since)
			}
			break
		}
		e.mu.Unlock()
		time.Sleep(time.Millisecond)
		e.lock()
	}
	return slices.Clone(c.answers)
}

func (e *Engine) write(waits []string) string {
	var peers []string
	for _, p := range e.known {
		items, answers, bytes := p.outstanding()
		switch {
		case p.gone != nil:
			peers = append(peers, p.gone.Error())
		case items+answers > 0:
			line := fmt.Sprintf("to PE %d: %d messages or pieces unconfirmed (%d bytes), %d answers awaited", p.rank, items, bytes, answers)
			if p.silence > 1 {
				line += fmt.Sprintf("; silent for %v", time.Duration(p.silence-1)*e.cfg.PeerTimeout/beats)
			}
			peers = append(peers, line)
		}
	}
	if len(waits) == 0 {
		waits = []string{"nothing is waiting"}
	}
	lines := slices.Concat([]string{fmt.Sprintf("PE %d:", e.cfg.Rank)}, abridge(waits), abridge(peers))
	if k := &e.kernels; k.blocked != 0 {
		lines = append(lines, fmt.Sprintf("kernels' commands have found no room for %v", (e.clock.Now()-k.blocked).Round(time.Millisecond)))
	}
	if stalled := e.copies.stalled(); stalled > 0 {
		lines = append(lines, fmt.Sprintf("a GPU copy was blocked for %v", stalled.Round(time.Millisecond)))
	}
	if shortage := rlimit.Shortage(); shortage != "" {
		lines = append(lines, shortage)
	}
	for _, err := range []error{e.failures.sticky, e.failures.stopped} {
		if err != nil {
			lines = append(lines, "error: "+strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	return strings.Join(lines, "\n  ")
}

func abridge(lines []string) []string {
	if more := len(lines) - maxReportLines; more > 0 {
		return append(lines[:maxReportLines], fmt.Sprintf("and %d more", more))
	}
	return lines
}

// stalled reports a host wait that has timed out. It releases the mutex for a while.
func (e *Engine) stalled(what string, waited time.Duration) {
	if e.cfg.Stalled != nil {
		e.census.waits--
		e.drivers.Add(-1)
		others := e.takeCensus()
		e.census.waits++
		e.drivers.Add(1)
		e.cfg.Stalled(e.write(append([]string{hostWait(what, waited)}, others...)))
	}
}
