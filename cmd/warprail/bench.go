package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/bench/console"
)

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench NAME [flags]",
		Short: "Measure warprail beside a baseline, with verified data",
		Long: `Measure warprail beside a baseline, with verified data. NAME is one of:

  all        whatever of the following this host or job supports, briefly
  queue      the command ring alone, in each placement: drain rate and round trip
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
	}
	f := addBenchFlags(cmd)
	cmd.Flags().StringVar(&f.options.Baseline, "baseline", "", "a shell `command` that repeats the measurements of ipc or a collective on another library")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("name one benchmark: %s; or all", strings.Join(bench.Names(), ", "))
		}
		if err := f.check(cmd); err != nil {
			return err
		}
		return f.console.Run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), f.options, func(ctx context.Context, o bench.Options, emit func(bench.Row) error) error {
			return bench.Run(ctx, args[0], o, emit)
		})
	}
	cmd.AddCommand(compareCommand(), versusCommand())
	return cmd
}

// benchFlags holds the flags that bench and bench versus share.
type benchFlags struct {
	options bench.Options
	console console.Console
}

// check refuses a zero that was typed, which the benchmarks would take for the default.
func (f *benchFlags) check(cmd *cobra.Command) error {
	for _, name := range []string{"pes", "slots", "window", "count", "repeats", "tokens", "hidden", "experts", "top-k", "sms"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "0" {
			return fmt.Errorf("--%s cannot be 0", name)
		}
	}
	return nil
}

func addBenchFlags(cmd *cobra.Command) *benchFlags {
	f := &benchFlags{}
	o := &f.options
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
	flags.IntVar(&o.Slots, "slots", 0, fmt.Sprintf("size of queue's ring (default %d, as in a PE)", bench.DefaultSlots))
	flags.StringVar(&o.Queue, "queue", "", "placements of the kernels' ring: pinned, managed, gdrcopy, a list, or all that are available (default all in queue, else $"+config.EnvQueue+")")
	flags.IntVar(&o.Layer.Tokens, "tokens", 0, fmt.Sprintf("tokens on each PE, in moe (default %d)", bench.DefaultLayer.Tokens))
	flags.IntVar(&o.Layer.Hidden, "hidden", 0, fmt.Sprintf("values in a token (default %d)", bench.DefaultLayer.Hidden))
	flags.IntVar(&o.Layer.Experts, "experts", 0, fmt.Sprintf("experts in the job (default %d)", bench.DefaultLayer.Experts))
	flags.IntVar(&o.Layer.TopK, "top-k", 0, fmt.Sprintf("experts that a token chooses (default %d)", bench.DefaultLayer.TopK))
	flags.StringVar(&o.Layer.Format, "format", "", "of dispatched tokens: fp8 or bf16 (default "+bench.DefaultLayer.Format+")")
	flags.IntVar(&o.Layer.SMs, "sms", 0, "multiprocessors for each PE, in moe (default its share of the GPU)")
	flags.IntVar(&o.Count, "count", 0, "operations in a repeat (default about 50 ms of them)")
	flags.IntVar(&o.Repeats, "repeats", bench.DefaultRepeats, "timings that a figure is the median of")
	flags.BoolVar(&o.NoPin, "no-pin", false, "do not pin the measuring threads")
	flags.BoolVar(&f.console.CSV, "csv", false, "print CSV, under a header")
	flags.BoolVar(&f.console.JSON, "json", false, "print a JSON object a line")
	flags.StringVar(&f.console.Profile, "cpuprofile", "", "write a Go CPU profile to this `file`; under a launcher, to file.RANK")
	return f
}
