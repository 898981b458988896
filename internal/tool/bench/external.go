package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// An external program is one that times operations in processes of its own, usually on another
// library. It gets an argument for each measurement, warms up, checks its own data, and prints a line
// of JSON with the seconds of each repeat. versus/programs/cases.h is the other end of this protocol.

// caseOf is the argument that asks an external program for a row's measurement.
func caseOf(r Row) string {
	g, _ := parseGrid(r.Grid) // the host has none, and gets zeros
	return fmt.Sprintf("%s,%d,%d,%d,%d,%d", r.Test, r.Bytes, g.blocks, g.threads, r.Count, r.Repeats)
}

// runExternal has an external program make the measurement of each row.
func runExternal(ctx context.Context, command []string, rows []Row, stderr io.Writer) ([]namedSample, error) {
	args := slices.Clone(command[1:])
	for _, r := range rows {
		args = append(args, caseOf(r))
	}
	cmd := exec.CommandContext(ctx, command[0], args...)
	cmd.Stderr, cmd.WaitDelay = stderr, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that a launcher ends its ranks
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w; it printed %.1000q", err, out)
	}
	return readExternal(out, rows)
}

// readExternal takes a result for each row from a line of out. A library's own messages are passed over.
func readExternal(out []byte, rows []Row) ([]namedSample, error) {
	lines := slices.DeleteFunc(bytes.Split(out, []byte("\n")), func(line []byte) bool { return !bytes.HasPrefix(line, []byte("{")) })
	if len(lines) != len(rows) {
		return nil, fmt.Errorf("it printed %d results for %d cases", len(lines), len(rows))
	}
	results := make([]namedSample, len(rows))
	for i, r := range rows {
		var result struct {
			Name    string
			Seconds []float64
		}
		if err := json.Unmarshal(lines[i], &result); err != nil || result.Name == "" || len(result.Seconds) != r.Repeats ||
			slices.Min(result.Seconds) < 1e-9 || slices.Max(result.Seconds) > 1e9 {
			return nil, fmt.Errorf("%.200q should be JSON with a name and the seconds of %d repeats", lines[i], r.Repeats)
		}
		results[i].name, results[i].count = result.Name, r.Count
		for _, seconds := range result.Seconds {
			results[i].each = append(results[i].each, seconds/float64(r.Count))
		}
	}
	return results, nil
}

// besideExternal has the command of --baseline repeat each measurement, and emits the row again beside it.
func (p *plan) besideExternal(ctx context.Context, rows []Row) error {
	rows = slices.CompactFunc(rows, func(a, b Row) bool { return caseOf(a) == caseOf(b) && a.Value == b.Value })
	results, err := runExternal(ctx, []string{"/bin/sh", "-c", "exec " + p.external + ` "$@"`, "sh"}, rows, p.out.notes)
	if err != nil {
		return err
	}
	for i, r := range rows {
		u := gigabytes(r.Bytes)
		if r.Unit == microseconds.name {
			u = microseconds
		}
		r.Baseline, r.BaselineValue = results[i].name, results[i].median(u)
		if err := p.out.emit(r); err != nil {
			return err
		}
	}
	return nil
}
