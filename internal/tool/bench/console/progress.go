package console

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/warprail/warprail/internal/tool/bench"
)

// progress is a line on the terminal that follows a benchmark.
type progress struct {
	bar     *progressbar.ProgressBar // nil until there is something to show
	started time.Time
}

// newProgress returns nil unless stderr is a terminal, and no pipe's reader may write rows to it.
func newProgress() *progress {
	out, err := os.Stdout.Stat()
	if err != nil || out.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 || !term.IsTerminal(int(os.Stderr.Fd())) {
		return nil
	}
	return &progress{started: time.Now()}
}

func (p *progress) show(now bench.Progress) {
	const barWidth, aroundBar = 8, 10
	if p.bar == nil {
		steps := now.Steps
		if steps == 0 {
			steps = -1 // a spinner
		}
		p.bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(barWidth),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	figures := fmt.Sprintf(" %v", time.Since(p.started).Round(time.Second))
	if now.Operations > 0 {
		figures += fmt.Sprintf(" %d ops", now.Operations)
	}
	if now.Bandwidth > 0 {
		figures += fmt.Sprintf(" %.*f GB/s", map[bool]int{true: 4, false: 1}[now.Bandwidth < 1], now.Bandwidth)
		if now.Link > 0 {
			figures += fmt.Sprintf(" %.0f%% of link", 100*now.Bandwidth/now.Link)
		}
	}
	columns, _, _ := term.GetSize(int(os.Stderr.Fd())) // zero if the terminal does not say
	if columns == 0 {
		columns = 80
	}
	// A line that wraps could not be drawn over.
	room := max(columns-barWidth-aroundBar, 0)
	p.bar.Describe(fmt.Sprintf("%.*s", room, fmt.Sprintf("%.*s%s", max(room-len(figures), 8), now.Test, figures)))
	_ = p.bar.Set(now.Done) // a terminal that has gone loses no result
}

func (p *progress) clear() {
	if p != nil && p.bar != nil {
		_ = p.bar.Clear() // as in show
	}
}

// under returns a writer that takes the line away before it writes to w.
func (p *progress) under(w io.Writer) io.Writer { return clearing{p, w} }

type clearing struct {
	*progress
	w io.Writer
}

func (c clearing) Write(text []byte) (int, error) {
	c.clear()
	return c.w.Write(text)
}
