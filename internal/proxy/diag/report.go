package diag

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// maxReportLines bounds each part of a report.
const maxReportLines = 16

// longCopy is when a copy of device memory counts as a wait. A wait for a device word makes short ones all the time.
const longCopy = 50 * time.Millisecond

// Report says what waits on this PE, and what is outstanding to each peer. It takes the mutex.
func (r *Reporter) Report() string {
	r.Loop.Lock()
	defer r.Loop.Unlock()
	return r.ReportOn(r.Loop.Dump.Take())
}

// LongestWait returns how long the oldest wait of this PE has lasted so far: on the host, on a stream or
// in a kernel. It takes the mutex.
func (r *Reporter) LongestWait() time.Duration {
	r.Loop.Lock()
	defer r.Loop.Unlock()
	var longest time.Duration
	for _, w := range r.Loop.Dump.Take() {
		longest = max(longest, w.Age)
	}
	return max(longest, r.RMA.Copies.Stalled(), r.Memory.CopyWaiting(), r.ringBlocked()) // kernels that wait for a slot are in no dump
}

// ringBlocked is how long the kernels' commands have found no room.
func (r *Reporter) ringBlocked() time.Duration {
	if since := r.Commands.BlockedSince(); since != 0 {
		return r.Clock.Now() - since
	}
	return 0
}

// ReportOn is Report for waits that have been dumped.
func (r *Reporter) ReportOn(waits []progress.Wait) string {
	if age := r.Memory.CopyWaiting(); age > longCopy {
		waits = append(waits, progress.Wait{What: "host: wait for a copy of device memory", Age: age})
	}
	if len(waits) == 0 {
		return r.ReportWith("nothing is waiting")
	}
	var lines []string
	for _, w := range waits {
		lines = append(lines, w.String())
	}
	return r.ReportWith(lines...)
}

// ReportWith is Report with these lines in the place of the waits.
func (r *Reporter) ReportWith(waits ...string) string {
	lines := slices.Concat([]string{fmt.Sprintf("PE %d:", r.Rank)}, abridge(waits), abridge(r.peerLines()))
	if blocked := r.ringBlocked(); blocked > 0 {
		lines = append(lines, fmt.Sprintf("kernels' commands have found no room for %v", blocked.Round(time.Millisecond)))
	}
	if stalled := r.RMA.Copies.Stalled(); stalled > 0 {
		lines = append(lines, fmt.Sprintf("a GPU copy was blocked for %v", stalled.Round(time.Millisecond)))
	}
	if shortage := rlimit.Shortage(); shortage != "" {
		lines = append(lines, shortage)
	}
	for _, err := range []error{r.Errors.Sticky(), r.Errors.Stopped()} {
		if err != nil {
			lines = append(lines, "error: "+strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	return strings.Join(lines, "\n  ")
}

func (r *Reporter) peerLines() (lines []string) {
	for _, p := range r.RMA.Known() {
		switch o := p.Outstanding(); {
		case p.Err() != nil:
			lines = append(lines, p.Err().Error())
		case o.Requests+o.Reads > 0:
			line := fmt.Sprintf("to PE %d: %d messages or fragments unconfirmed (%d bytes), %d responses awaited", p.Rank, o.Requests, o.Bytes, o.Reads)
			if ticks := p.Keepalive().Silence(); ticks > 0 {
				line += fmt.Sprintf("; silent for %v", time.Duration(ticks)*r.PeerTimeout/channel.Ticks)
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func abridge(lines []string) []string {
	if more := len(lines) - maxReportLines; more > 0 {
		return append(lines[:maxReportLines], fmt.Sprintf("and %d more", more))
	}
	return lines
}
