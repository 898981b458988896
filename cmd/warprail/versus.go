package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/bench/console"
	"github.com/warprail/warprail/internal/tool/bench/versus"
)

// comparisonsInC are those of the benchmark c, by library.
var comparisonsInC = map[string]struct {
	flags []string // all that it takes
	run   func(ctx context.Context, command string, o bench.Options, turns int, emit func(bench.Row) error) error
}{
	"openmpi": {[]string{"transport", "test", "turns", "repeats", "json", "csv"}, versus.RunOpenSHMEM},
	"nvshmem": {[]string{"pes", "test", "turns", "repeats", "json", "csv"}, versus.RunNVSHMEM},
}

func versusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "versus LIBRARY [NAME] [flags]",
		Short: "Run benchmarks beside other libraries, on this host",
		Long: `Run a benchmark, by default ipc, with a process for each PE. Then make the same
calls on another library, and print each row again with that as its baseline.

  nvshmem  ipc, barrier                       needs nvcc, MPS and NVSHMEM 3
  nvshmem  c                                  also needs an installed warprail
  openmpi  ipc, barrier, allreduce, alltoall  needs Open MPI with its headers
  openmpi  c                                  also needs g++ and an installed warprail

c times one program on libwarprail and on the other library, by turns.
With openmpi its tests are put-quiet, round-trip, barrier, put-rate and put-bandwidth,
and its flags are --` + strings.Join(comparisonsInC["openmpi"].flags, ", --") + `.
With nvshmem its tests are put-quiet and malloc-free, on the device heap, and its
flags are --` + strings.Join(comparisonsInC["nvshmem"].flags, ", --") + ".",
		Example: `  warprail bench versus all
  warprail bench versus nvshmem
  warprail bench versus openmpi allreduce --pes 8 --sizes 8,16M --transport fabric:tcp
  warprail bench versus openmpi c --test put-quiet,put-rate`,
	}
	f := addBenchFlags(cmd)
	turns := cmd.Flags().Int("turns", bench.DefaultTurns, "runs of each library for each test of c")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) < 1 || len(args) > 2 {
			return errors.New("name a library, nvshmem or openmpi, and at most one benchmark; or all")
		}
		if err := f.check(cmd); err != nil {
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		var given []*pflag.Flag
		cmd.Flags().Visit(func(flag *pflag.Flag) { given = append(given, flag) })

		if inC, ok := comparisonsInC[strings.ToLower(args[0])]; ok && len(args) == 2 && strings.EqualFold(args[1], "c") {
			for _, flag := range given {
				if !slices.Contains(inC.flags, flag.Name) {
					return fmt.Errorf("c takes only --%s, and not --%s", strings.Join(inC.flags, ", --"), flag.Name)
				}
			}
			return f.console.Run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), f.options, func(ctx context.Context, o bench.Options, emit func(bench.Row) error) error {
				return inC.run(ctx, self, o, *turns, emit)
			})
		}

		if cmd.Flags().Changed("turns") {
			return errors.New("--turns is only for c")
		}
		r := versus.Request{Library: args[0], PEs: f.options.PEs, Transport: f.options.Transport,
			Command: self, Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
		if len(args) == 2 {
			r.Bench = args[1]
		}
		for _, flag := range given {
			r.Flags = append(r.Flags, "--"+flag.Name+"="+flag.Value.String())
		}
		return console.UntilSignal(cmd.Context(), func(ctx context.Context) error { return versus.Run(ctx, r) })
	}
	cmd.AddCommand(versusAllCommand(), goRankCommand())
	return cmd
}
