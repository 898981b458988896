package shmem

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

const (
	// answerTime is how long a PE gets to answer a request for its report.
	answerTime = 2 * time.Second
	// reportGap keeps PEs that time out together, or are all sent the signal, from reporting many times.
	reportGap = time.Second
	// maxReport is what an answer may hold.
	maxReport = 16 << 10
)

// stalls is the state of a PE's stall reports.
type stalls struct {
	log     *slog.Logger
	due     atomic.Int64 // no report is logged before this time, unless of the PE's own timeout
	signals chan os.Signal
}

// StallReport says, for each PE of the job, what is waiting there, on the host and in kernels, and
// what is outstanding to each peer. It takes up to 2 seconds if a PE does not answer. It is not
// collective, and the text is for people.
func (pe *PE) StallReport(ctx context.Context) string {
	var report strings.Builder
	for rank, answer := range pe.ask(ctx, answerTime, question{Kind: askReport}) {
		if len(answer) == 0 {
			answer = fmt.Appendf(nil, "PE %d:\n  no answer: it is gone, paused or cut off", rank)
		}
		fmt.Fprintf(&report, "%s\n", answer)
	}
	return report.String()
}

func (pe *PE) reportOn(sig os.Signal) {
	if sig == nil {
		return
	}
	signals := make(chan os.Signal, 1)
	pe.stalls.signals = signals
	signal.Notify(signals, sig)
	pe.watching.Go(func() {
		for range signals {
			pe.reportStall(sig.String())
		}
	})
}

func (pe *PE) reportStall(why string) {
	if pe.stalls.begin() {
		pe.stalls.write(why, pe.engine.Report())
		go pe.rouse()
	}
}

func (pe *PE) reportLongWait(waited, after time.Duration) {
	if pe.stalls.dueFor(waited, after) {
		pe.reportStall(fmt.Sprintf("a wait has lasted %v, and goes on", waited.Round(time.Second)))
	}
}

// stalled logs the report of a wait that has timed out.
func (pe *PE) stalled(report string) {
	if pe.stalls.write("a wait has timed out", report); pe.stalls.begin() {
		go pe.rouse()
	}
}

// rouse has the other PEs log their reports, since the cause is often one that is not waiting.
func (pe *PE) rouse() {
	pe.ask(context.Background(), answerTime, question{Kind: askLog})
}

// begin reports whether no report has been logged lately.
func (s *stalls) begin() bool {
	due, now := s.due.Load(), idle.Now()
	return int64(now) >= due && s.due.CompareAndSwap(due, int64(now+reportGap))
}

// dueFor reports whether a wait of that length calls for a report: once it has lasted for after, and
// again each time its length has doubled. A report that another PE has asked for counts, so PEs that
// wait together report once.
func (s *stalls) dueFor(waited, after time.Duration) bool {
	due := time.Duration(s.due.Load())
	sinceLast := idle.Now() - (due - reportGap)
	return waited >= after && (due == 0 || sinceLast >= max(after, waited/2))
}

func (s *stalls) write(why, report string) {
	for _, line := range strings.Split(report, "\n")[1:] {
		s.log.Warn("stall report", "why", why, "state", strings.TrimSpace(line))
	}
}

func (s *stalls) stop() {
	if s.signals != nil {
		signal.Stop(s.signals)
		close(s.signals)
	}
}
