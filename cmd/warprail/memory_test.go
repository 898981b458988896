package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// resultFile writes header, and then line for 0, 1 and so on until the file has size bytes.
func resultFile(t *testing.T, size int, header string, line func(i int) string) (path string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "results"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }() // Flush reports a failed write
	out := bufio.NewWriter(file)
	written, _ := out.WriteString(header)
	for i := 0; written < size; i++ {
		n, _ := fmt.Fprintln(out, line(i))
		written += n
	}
	if err := out.Flush(); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

// peakMemory runs the command, which must succeed or give the refusal, and returns its peak RSS in bytes.
func peakMemory(t *testing.T, refusal string, args ...string) int64 {
	cmd := warprail(t, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if err := cmd.Run(); (err != nil) != (refusal != "") || !strings.Contains(stderr.String(), refusal) {
		t.Fatalf("%v: %v\n%s", args, err, &stderr)
	}
	return cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
}

func TestMemoryStaysWithinFourTimesTheInput(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector multiplies a program's memory")
	}
	const (
		size   = 6 << 20
		header = "version,bench,test,bytes,value,unit\n"
		object = `{"version":1,"bench":"put","test":"t","bytes":%d,"value":%d,"unit":"us","samples":[%s1]}`
	)
	for name, c := range map[string]struct {
		header      string
		line        func(i int) string
		plotRefusal string
	}{
		"CSV, distinct sizes":      {header, func(i int) string { return fmt.Sprintf("1,a,b,%d,2,s", i) }, "1000 sizes"},
		"CSV, distinct benchmarks": {header, func(i int) string { return fmt.Sprintf("1,%x,b,8,2,s", i) }, "1280 series"},
		"CSV, many runs":           {header, func(i int) string { return fmt.Sprintf("1,a,b,8,%d,s", i+1) }, ""},
		"JSON, distinct sizes":     {"", func(i int) string { return fmt.Sprintf(object, i, 2, "") }, "1000 sizes"},
		"JSON, many repeats":       {"", func(i int) string { return fmt.Sprintf(object, 8, i+1, strings.Repeat("2,", 999)) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			large, small := resultFile(t, size, c.header, c.line), resultFile(t, 200, c.header, c.line)
			compared := peakMemory(t, "", "bench", "compare", large, large, "--all")
			plotted := peakMemory(t, c.plotRefusal, "plot", large, "-o", "-")
			// A child's peak is at least its parent's, so the program's own memory is measured last.
			own := peakMemory(t, "", "plot", small, "-o", "-")
			t.Logf("beyond its own %d MiB, compare takes %d and plot %d", own>>20, (compared-own)>>20, (plotted-own)>>20)
			if compared-own > 4*2*size || plotted-own > 4*size {
				t.Errorf("that is over four times the input, of %d MiB a file", size>>20)
			}
		})
	}
}
