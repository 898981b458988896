package core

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
	// reportGap keeps PEs that time out together, or are all sent the signal, from reporting many times.
	reportGap = time.Second
	// maxReport is how much of its report a PE sends to another.
	maxReport = 16 << 10
)

// Reporter writes a PE's stall reports, which say what is waiting there and what is outstanding to each peer.
type Reporter struct {
	pe      *PE
	log     *slog.Logger
	due     atomic.Int64 // no report is logged before this idle.Now, unless of the PE's own timeout
	signals chan os.Signal
}

// JobReport returns the reports of all PEs.
func (r *Reporter) JobReport(ctx context.Context) string {
	var report strings.Builder
	for rank, response := range r.pe.events.query(ctx, responseTime, event{Kind: eventReport}) {
		if len(response) == 0 {
			response = fmt.Appendf(nil, "PE %d:\n  no answer: it is gone, paused or cut off", rank)
		}
		fmt.Fprintf(&report, "%s\n", response)
	}
	return report.String()
}

// Log has every PE log its report, unless this one has lately.
func (r *Reporter) Log(why string) {
	if r.logUnlessRecent(why) {
		go r.askOthersToLog()
	}
}

// LogLongWait is Log for a wait that has lasted for waited: once that reaches after, and again each time
// it has doubled. It may be called as often as is convenient.
func (r *Reporter) LogLongWait(waited, after time.Duration) {
	if r.dueFor(waited, after) {
		r.Log(fmt.Sprintf("a wait has lasted %v, and goes on", waited.Round(time.Second)))
	}
}

// report returns this PE's report.
func (r *Reporter) report() string { return r.pe.engine.Diag.Report() }

// addWait shows a wait that does not go through the proxy in the reports, until remove is called.
func (r *Reporter) addWait(describe func() string) (remove func()) {
	return r.pe.engine.Waits.Track(0, describe)
}

// ownReport is this PE's part of another's JobReport.
func (r *Reporter) ownReport() []byte {
	report := r.report()
	return []byte(report[:min(len(report), maxReport)])
}

// logUnlessRecent logs this PE's report, and returns true, unless it has logged one lately.
func (r *Reporter) logUnlessRecent(why string) bool {
	if !r.begin() {
		return false
	}
	r.write(why, r.report())
	return true
}

// logTimeout logs the report that was taken as a wait timed out.
func (r *Reporter) logTimeout(report string) {
	r.write("a wait has timed out", report)
	if r.begin() {
		go r.askOthersToLog()
	}
}

// reportOwnTimeout is logTimeout for a wait that addWait shows.
func (r *Reporter) reportOwnTimeout() { r.logTimeout(r.report()) }

// askOthersToLog has the other PEs log their reports, since the cause is often one that is not waiting.
func (r *Reporter) askOthersToLog() { r.pe.events.send(event{Kind: eventLog}) }

// begin reports whether no report has been logged lately, and if so notes that one is now.
func (r *Reporter) begin() bool {
	due, now := r.due.Load(), idle.Now()
	return int64(now) >= due && r.due.CompareAndSwap(due, int64(now+reportGap))
}

// dueFor reports whether LogLongWait is to log. A report that another PE has asked for counts, so PEs that
// wait together report once.
func (r *Reporter) dueFor(waited, after time.Duration) bool {
	due := time.Duration(r.due.Load())
	sinceLast := idle.Now() - (due - reportGap)
	return waited >= after && (due == 0 || sinceLast >= max(after, waited/2))
}

func (r *Reporter) write(why, report string) {
	for _, line := range strings.Split(report, "\n")[1:] {
		r.log.Warn("stall report", "why", why, "state", strings.TrimSpace(line))
	}
}

// logOn calls Log whenever the process gets that signal, which may be nil, until stop.
func (r *Reporter) logOn(sig os.Signal) {
	if sig == nil {
		return
	}
	r.signals = make(chan os.Signal, 1)
	signal.Notify(r.signals, sig)
	r.pe.background.Go(func() {
		for range r.signals {
			r.Log(sig.String())
		}
	})
}

func (r *Reporter) stop() {
	if r.signals != nil {
		signal.Stop(r.signals)
		close(r.signals)
	}
}
