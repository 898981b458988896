package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/bench/console"
	"github.com/warprail/warprail/internal/tool/bench/versus"
	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
)

func versusAllCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "all [flags]",
		Short: "Run every operation and interface beside each installed peer, and rank the ratios",
		Long: `Run every operation through every interface, beside whichever of NVSHMEM, NCCL,
PyTorch's symmetric memory and Open MPI is installed, and a plain all-reduce kernel.
Set Go beside C too, and a call beside its sibling, such as a get beside a put.
Print warprail's time over the peer's, worst first, and say what was left out and why.

The flags that choose cases take lists, and by default choose everything.
With --json or --csv, the ranking goes to standard error.`,
		Example: `  warprail bench versus all --json > versus.jsonl
  warprail bench versus all --pes 4 --transport ipc --memory device --interface stream,graph
  warprail bench versus all --peers openmpi --test allreduce --sizes 8,1M`,
		Args: cobra.NoArgs,
	}
	var o sweep.Options
	var c console.Console
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.Tests, "test", "", "operations: "+strings.Join(sweep.Tests, ", "))
	flags.StringVar(&o.Interfaces, "interface", "", "how they are called: "+strings.Join(sweep.Interfaces, ", "))
	flags.StringVar(&o.Sizes, "sizes", sweep.DefaultSizes, "bytes in the whole buffer, up to 512M")
	flags.StringVarP(&o.PEs, "pes", "n", sweep.DefaultPEs, "numbers of PEs")
	flags.StringVar(&o.Transports, "transport", "", "ipc, fabric:tcp")
	flags.StringVar(&o.Memories, "memory", "", "device, host")
	flags.StringVar(&o.Buffers, "buffers", "", "heap, or private for memory that is not symmetric")
	flags.StringVar(&o.Peers, "peers", "", "nvshmem, nccl, pytorch, plain, openmpi, c (beside Go), own (another call of ours), and then only the cases that those have; or none")
	flags.StringVar(&o.NCCLSockets, "nccl-sockets", sweep.DefaultNCCLSockets, "NCCL's threads x sockets for each, of which the best counts")
	flags.IntVar(&o.Repeats, "repeats", bench.DefaultRepeats, "timings that a figure is the median of")
	flags.DurationVar(&o.RepeatTime, "time", sweep.DefaultRepeatTime, "how long a repeat should last")
	flags.DurationVar(&o.Timeout, "timeout", sweep.DefaultTimeout, "how long a program may make no progress before it is killed")
	flags.BoolVar(&c.CSV, "csv", false, "print CSV, under a header")
	flags.BoolVar(&c.JSON, "json", false, "print a JSON object a line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		printsRows, ranking := c.JSON || c.CSV, cmd.OutOrStdout()
		if printsRows {
			ranking = cmd.ErrOrStderr()
		}
		var report sweep.Report
		err = c.Run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), bench.Options{}, func(ctx context.Context, shown bench.Options, emit func(bench.Row) error) (err error) {
			if !printsRows {
				emit = func(bench.Row) error { return nil }
			}
			o.Notes, o.Progress = shown.Notes, shown.Progress
			report, err = versus.RunAll(ctx, self, o, emit)
			return err
		})
		return errors.Join(err, report.WriteRanking(ranking), report.WriteOmissions(cmd.ErrOrStderr()))
	}
	return cmd
}

func goRankCommand() *cobra.Command {
	return &cobra.Command{
		Use:    versus.GoRankCommand,
		Short:  "One rank of the Go program that bench versus all starts",
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return versus.RunGoRank(cmd.Context(), args, cmd.OutOrStdout())
		},
	}
}
