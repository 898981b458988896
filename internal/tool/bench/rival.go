package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// caseOf is the argument that asks a rival for a row's measurement.
func caseOf(r Row) string {
	g, _ := parseGrid(r.Grid) // the host has none, and gets zeros
	return fmt.Sprintf("%s,%d,%d,%d,%d,%d", r.Test, r.Bytes, g.blocks, g.threads, r.Count, r.Repeats)
}

// besideRival has the rival's command repeat each measurement, and emits the row again beside it.
func (p *plan) besideRival(ctx context.Context, rows []Row) error {
	rows = slices.CompactFunc(rows, func(a, b Row) bool { return caseOf(a) == caseOf(b) && a.Value == b.Value })
	args := []string{"-c", "exec " + p.rival + ` "$@"`, "sh"}
	for _, r := range rows {
		args = append(args, caseOf(r))
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", args...)
	cmd.Stderr, cmd.WaitDelay = p.notes, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that a launcher ends its ranks
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%w; it printed %.1000q", err, out)
	}
	if err := readRival(out, rows); err != nil {
		return err
	}
	for _, r := range rows {
		if err := p.emit(r); err != nil {
			return err
		}
	}
	return nil
}

// readRival gives each row its baseline from a line of out. A library's own messages are passed over.
func readRival(out []byte, rows []Row) error {
	lines := slices.DeleteFunc(bytes.Split(out, []byte("\n")), func(line []byte) bool { return !bytes.HasPrefix(line, []byte("{")) })
	if len(lines) != len(rows) {
		return fmt.Errorf("it printed %d results for %d cases", len(lines), len(rows))
	}
	for i, line := range lines {
		var result struct {
			Name    string
			Seconds []float64
		}
		r := &rows[i]
		if err := json.Unmarshal(line, &result); err != nil || result.Name == "" || len(result.Seconds) != r.Repeats ||
			slices.Min(result.Seconds) < 1e-9 || slices.Max(result.Seconds) > 1e9 {
			return fmt.Errorf("%.200q should be JSON with a name and the seconds of %d repeats", line, r.Repeats)
		}
		var theirs sample
		for _, seconds := range result.Seconds {
			theirs.each = append(theirs.each, seconds/float64(r.Count))
		}
		u := gigabytes(r.Bytes)
		if r.Unit == microseconds.name {
			u = microseconds
		}
		r.Baseline, r.BaselineValue = result.Name, theirs.median(u)
	}
	return nil
}
