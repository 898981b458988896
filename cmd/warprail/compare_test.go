package main

import (
	"os"
	"strings"
	"testing"
)

func TestCompareStatus(t *testing.T) {
	stored, err := os.ReadFile(storedResults)
	if err != nil {
		t.Fatal(err)
	}
	const slower = `{"version":1,"bench":"barrier","test":"barrier","initiator":"host","transport":"ipc","path":"mapped","memory":"host",` +
		`"pes":2,"policy":"auto","bytes":0,"value":30,"min":29,"max":31,"unit":"us"}`
	for _, c := range []struct {
		stdin, flags string
		status       int
		output       string
	}{
		{string(stored), "--fail-on-regression --all", 0, "14 rows in both: 0 worse"},
		{slower, "", 0, "1 worse"},
		{slower, "--fail-on-regression", 3, "warprail: regression in 1 row, by 5% or more"},
		{slower, "--fail-on-regression --threshold 20000%", 0, "from min to max must not overlap"},
		{slower[:50], "--fail-on-regression", 1, "warprail: stdin:1: the last line is cut short"},
		{slower, "--fail-on-regression --bench put", 1, "no row is in both files"},
	} {
		cmd := warprail(t, append([]string{"bench", "compare", storedResults, "-"}, strings.Fields(c.flags)...)...)
		cmd.Stdin = strings.NewReader(c.stdin)
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != c.status || !strings.Contains(string(out), c.output) {
			t.Errorf("%q: want status %d and %q, got %v\n%s", c.flags, c.status, c.output, err, out)
		}
	}
}

func TestCompareArguments(t *testing.T) {
	for args, want := range map[string]string{
		"a":                   "name two result files",
		"a b --threshold -1":  "want a percentage",
		"a b --threshold NaN": "want a percentage",
		"a b --threshold 2,5": "want a percentage",
	} {
		if _, err := execute("", strings.Fields("bench compare "+args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("compare %s: got %v, want %q", args, err, want)
		}
	}
}
