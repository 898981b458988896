package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/tool/results"
)

// regressionStatus differs from the 1 of any error, and from the 2 of a Go panic.
const regressionStatus = 3

func compareCommand() *cobra.Command {
	var threshold string
	var fail, all bool
	cmd := &cobra.Command{
		Use:   "compare A B [flags]",
		Short: "Show the significant changes between two result files",
		Long: `Show the significant changes from A to B. Each holds the output of
warprail bench --json or --csv, and - is standard input.

The exit status is 1 for bad input, which includes files with no row in common,
and with --fail-on-regression 3 if a row is worse.`,
		Example: `  warprail bench compare before.jsonl after.jsonl
  warprail bench put --json | warprail bench compare before.jsonl - --fail-on-regression --threshold 10%`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&threshold, "threshold", "5%", "the least change that counts, in `percent` of A")
	flags.BoolVar(&fail, "fail-on-regression", false, "exit with status 3 if a row is significantly worse")
	flags.BoolVar(&all, "all", false, "also show the rows that did not change")
	load := filterFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 2 {
			return errors.New("name two result files: the earlier, then the later")
		}
		percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(threshold), "%")), 64)
		if err != nil || percent < 0 || math.IsNaN(percent) || math.IsInf(percent, 0) {
			return fmt.Errorf("bad --threshold %q: want a percentage of 0 or more, such as 5%% or 2.5", threshold)
		}
		files, err := load(args)
		if err != nil {
			return err
		}
		comparison, err := results.Compare(files[0], files[1], percent)
		if err != nil {
			return err
		}
		for _, warning := range comparison.Warnings {
			cmd.PrintErrln("warprail: warning:", warning)
		}
		if err := comparison.Write(cmd.OutOrStdout(), all); err != nil || !fail {
			return err
		}
		return comparison.Regression()
	}
	return cmd
}
