// Command startup shows how the cost of starting a job grows with its size. docs/performance.md has the method.
//
//	go run ./scripts/startup [-pes 8,16,32,64,128] [-transport ipc,fabric:tcp] [-repeats 3]
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

func main() {
	pes := flag.String("pes", "8,16,32,64,128", "job sizes")
	transports := flag.String("transport", "ipc,fabric:tcp", "transports")
	repeats := flag.Int("repeats", 3, "timings that a figure is the median of")
	role := flag.String("role", "", "be one process of a job: idle, timed or measured")
	flag.Parse()
	var err error
	if *role != "" {
		err = act(context.Background(), *role)
	} else {
		err = table(context.Background(), os.Stdout, *pes, *transports, *repeats)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "startup:", err)
		os.Exit(1)
	}
}

func table(ctx context.Context, w io.Writer, pes, transports string, repeats int) error {
	var sizes []int
	for text := range strings.SplitSeq(pes, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < 1 || n > config.MaxPEs {
			return fmt.Errorf("-pes: %q is not a number from 1 to %d", text, config.MaxPEs)
		}
		sizes = append(sizes, n)
	}
	if repeats < 1 {
		return errors.New("-repeats must be 1 or more")
	}
	_, err := fmt.Fprint(w, "| transport | PEs | time, s | idle processes, s | one process, s | CPU a PE, ms | idle, ms "+
		"| memory, MiB | all pairs | descriptors | all pairs | threads | rank 0: MiB | descriptors | KiB sent |\n"+strings.Repeat("|---", 15)+"|\n")
	for transport := range strings.SplitSeq(transports, ",") {
		for _, n := range sizes {
			if err == nil {
				err = row(ctx, w, strings.TrimSpace(transport), n, repeats)
			}
		}
	}
	return err
}

func row(ctx context.Context, w io.Writer, transport string, n, repeats int) error {
	jobs := []func() error{
		func() error { return start(ctx, transport, n, roleTimed, nil) },
		func() error { return start(ctx, transport, n, roleIdle, nil) },
		func() error { return inOneProcess(ctx, transport, n) },
	}
	var wall, cpu [3][]time.Duration
	for range repeats {
		for i, job := range jobs {
			began, used := time.Now(), childrenCPU()
			if err := job(); err != nil {
				return fmt.Errorf("%d PEs on %s: %w", n, transport, err)
			}
			wall[i], cpu[i] = append(wall[i], time.Since(began)), append(cpu[i], (childrenCPU()-used)/time.Duration(n))
		}
	}
	all, err := measure(ctx, transport, n)
	if err != nil {
		return fmt.Errorf("%d PEs on %s: %w", n, transport, err)
	}
	typical := func(field func(footprints) int) int {
		var values []int
		for _, f := range all {
			values = append(values, field(f))
		}
		return median(values)
	}
	_, err = fmt.Fprintf(w, "| %s | %d | %.2f | %.2f | %.2f | %.1f | %.1f | %.1f | %.1f | %d | %d | %d | %.1f | %d | %d |\n", transport, n,
		median(wall[0]).Seconds(), median(wall[1]).Seconds(), median(wall[2]).Seconds(),
		median(cpu[0]).Seconds()*1e3, median(cpu[1]).Seconds()*1e3,
		float64(typical(func(f footprints) int { return f.Started.KiB }))/1024,
		float64(typical(func(f footprints) int { return f.AllPairs.KiB }))/1024,
		typical(func(f footprints) int { return f.Started.Descriptors }),
		typical(func(f footprints) int { return f.AllPairs.Descriptors }),
		typical(func(f footprints) int { return f.Started.Threads }),
		float64(all[0].Started.KiB)/1024, all[0].Started.Descriptors, all[0].Started.Written>>10)
	return err
}

func median[T ~int | ~int64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func childrenCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage) // it fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// start runs n copies of this program, as warprail run would.
func start(ctx context.Context, transport string, n int, role string, stdout io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return supervisor.Run(ctx, supervisor.Job{Size: n, Command: []string{self, "-role", role},
		Env: []string{config.EnvTransport + "=" + transport}, Stdout: stdout, Stderr: os.Stderr})
}

// measure returns what each PE of a job holds, by rank.
func measure(ctx context.Context, transport string, n int) ([]footprints, error) {
	var out bytes.Buffer
	if err := start(ctx, transport, n, roleMeasured, &out); err != nil {
		return nil, err
	}
	all, lines := make([]footprints, n), json.NewDecoder(&out)
	for range n {
		var f footprints
		if err := lines.Decode(&f); err != nil {
			return nil, fmt.Errorf("read a PE's figures: %w", err)
		}
		all[f.Rank] = f
	}
	return all, nil
}
