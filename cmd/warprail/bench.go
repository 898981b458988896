package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/results"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

func benchCommand() *cobra.Command {
	var o bench.Options
	var asJSON, asCSV bool
	var profile string
	cmd := &cobra.Command{
		Use:   "bench NAME [flags]",
		Short: "Measure warprail beside a baseline, with verified data",
		Long: `Measure warprail beside a baseline, with verified data. NAME is one of:

  all        whatever of the following this host or job supports, briefly
  queue      the command ring alone, in each home: drain rate and round trip
  put        bandwidth of non-blocking puts, by size; blocking ones; beside the host's
  rate       8-byte puts a second, one element a call
  pingpong   round trip of a put with signal, by size; while Go collects garbage
  write      RDMA writes through pkg/rdma: round trip and bandwidth, by size
  sendrecv   the same for sends and receives
  get        round trip of an 8-byte get, and bandwidth of non-blocking gets
  atomic     round trip of a fetch-and-add, and atomic adds a second
  ipc        mapped peers: put and get bandwidth by grid, round trip, put and quiet
  barrier    a barrier of all PEs
  allreduce  a sum of float32 over all PEs, by size
  alltoall   an all-to-all of all PEs, by size
  stream     compute, then exchange: by a stream, a graph and a kernel, beside the host
  paged      scattered pages and a signal, by page size, beside one contiguous put
  moe        expert dispatch and combine, by default on 8 PEs

It starts its own PEs unless a launcher did. Outside the collectives, the first
half of the PEs pair off with the second, all pairs run at once, and a figure is
the slowest pair's.`,
		Example: `  warprail bench all --json > results.jsonl
  warprail bench put --transport fabric:tcp --memory device --sizes 1M,16M
  warprail run -n 2 -- warprail bench pingpong --initiator host --json
  warprail bench write --transport verbs,fabric:verbs --rails 2 --policy all
  warprail bench ipc --grids 1x512,16x512,fullx512
  warprail bench alltoall --pes 8 --transport fabric:tcp --rails 2 --policy all`,
		ValidArgs: append(bench.Names(), bench.All),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) != 1 {
				return fmt.Errorf("name one benchmark: %s; or all", strings.Join(bench.Names(), ", "))
			}
			// To the benchmarks, zero means the default.
			for name, n := range map[string]int{"pes": o.PEs, "slots": o.Slots, "window": o.Window, "count": o.Count, "repeats": o.Repeats,
				"tokens": o.Layer.Tokens, "hidden": o.Layer.Hidden, "experts": o.Layer.Experts, "top-k": o.Layer.TopK, "sms": o.Layer.SMs} {
				if n == 0 && cmd.Flags().Changed(name) {
					return fmt.Errorf("--%s cannot be 0", name)
				}
			}
			line := newProgress()
			if line != nil {
				o.Progress = line.show
				defer line.clear()
			}
			o.Notes = line.under(cmd.ErrOrStderr())
			out := line.under(cmd.OutOrStdout())
			emit := bench.Table(out)
			switch {
			case asJSON && asCSV:
				return errors.New("choose one of --json and --csv")
			case asJSON:
				emit = func(r bench.Row) error { return json.NewEncoder(out).Encode(r) }
			case asCSV:
				emit = results.CSV(out)
			}
			if profile != "" {
				stop, failure := startProfile(profile)
				if failure != nil {
					return fmt.Errorf("--cpuprofile: %w", failure)
				}
				defer func() { err = errors.Join(err, stop()) }()
			}
			return untilSignal(cmd.Context(), func(ctx context.Context) error { return bench.Run(ctx, args[0], o, emit) })
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVarP(&o.PEs, "pes", "n", 0, "number of PEs (default 2, or the launcher's)")
	flags.StringVar(&o.Transport, "transport", "", "how PEs reach each other, such as ipc or fabric:tcp, or a list (default $"+config.EnvTransport+", else auto)")
	flags.StringVar(&o.Rails, "rails", "", "NICs a PE: a count, a list of counts to try, or devices (default $"+config.EnvRails+")")
	flags.StringVar(&o.Policy, "policy", "", "rail policy: single, round-robin, split, auto, a list, or all (default $"+config.EnvRailPolicy+")")
	flags.StringVar(&o.Memory, "memory", "", "where the data is: host or device (default host; both in write and sendrecv; device for ipc's kernels)")
	flags.StringVar(&o.Initiator, "initiator", "auto", "who calls: host, kernel, or auto for a kernel if there is a GPU")
	flags.StringVar(&o.Sizes, "sizes", "", "bytes in an operation, such as 8,4K,1M; up to 1G")
	flags.StringVar(&o.Pattern, "pattern", "", "targets of rate and atomic: scattered or contiguous (default scattered in host memory, else contiguous)")
	flags.StringVar(&o.Grids, "grids", "", "kernel shapes, such as 8x256,fullx512,full; full is a block on each SM, of 1024 threads unless given")
	flags.StringVar(&o.Test, "test", "", "these tests of the benchmark, such as round-trip; put also has blocking and beside-host, and pingpong under-gc, under-long-gc and beside-host")
	flags.StringVar(&o.Buffers, "buffers", "", "operands of allreduce and alltoall: heap, private for ordinary memory, or both (default heap)")
	flags.IntVar(&o.Window, "window", 0, fmt.Sprintf("operations in flight, in write and sendrecv (default %d)", bench.DefaultWindow))
	flags.IntVar(&o.Slots, "slots", 0, fmt.Sprintf("size of queue's ring (default %d, as in a PE)", ring.DefaultSlots))
	flags.StringVar(&o.Queue, "queue", "", "homes of the kernels' ring: pinned, managed, gdrcopy, a list, or all that are available (default all in queue, else $"+config.EnvQueue+")")
	flags.IntVar(&o.Layer.Tokens, "tokens", 0, fmt.Sprintf("tokens on each PE, in moe (default %d)", bench.DefaultLayer.Tokens))
	flags.IntVar(&o.Layer.Hidden, "hidden", 0, fmt.Sprintf("values in a token (default %d)", bench.DefaultLayer.Hidden))
	flags.IntVar(&o.Layer.Experts, "experts", 0, fmt.Sprintf("experts in the job (default %d)", bench.DefaultLayer.Experts))
	flags.IntVar(&o.Layer.TopK, "top-k", 0, fmt.Sprintf("experts that a token chooses (default %d)", bench.DefaultLayer.TopK))
	flags.StringVar(&o.Layer.Format, "format", "", "of dispatched tokens: fp8 or bf16 (default "+bench.DefaultLayer.Format+")")
	flags.IntVar(&o.Layer.SMs, "sms", 0, "multiprocessors for each PE, in moe (default its share of the GPU)")
	flags.IntVar(&o.Count, "count", 0, "operations in a repeat (default about 50 ms of them)")
	flags.IntVar(&o.Repeats, "repeats", bench.DefaultRepeats, "timings that a figure is the median of")
	flags.StringVar(&o.Baseline, "baseline", "", "a shell `command` that repeats the measurements of ipc or a collective on another library")
	flags.BoolVar(&o.NoPin, "no-pin", false, "do not pin the measuring threads")
	flags.BoolVar(&asCSV, "csv", false, "print CSV, under a header")
	flags.BoolVar(&asJSON, "json", false, "print a JSON object a line")
	flags.StringVar(&profile, "cpuprofile", "", "write a Go CPU profile to this `file`; under a launcher, to file.RANK")
	return cmd
}

// untilSignal ends run's context at an interrupt or SIGTERM, and then gives the shell's status for
// that signal. A second one ends the process at once.
func untilSignal(ctx context.Context, run func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case sig := <-signals:
			cancel(&supervisor.ExitError{Status: 128 + int(sig.(syscall.Signal)), Reason: "interrupted; the rows so far are complete"})
		case <-ctx.Done():
		}
	}()
	err := run(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func startProfile(path string) (stop func() error, err error) {
	env, err := config.Load()
	if err != nil {
		return nil, err
	}
	job, err := launcher.Detect(env)
	if err != nil {
		return nil, err
	}
	if job.Launched() {
		path = fmt.Sprintf("%s.%d", path, job.Rank)
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
