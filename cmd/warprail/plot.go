package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/tool/results"
	"github.com/warprail/warprail/internal/tool/results/chart"
)

func plotCommand() *cobra.Command {
	var o chart.Options
	var output string
	cmd := &cobra.Command{
		Use:   "plot FILE... -o PICTURE [flags]",
		Short: "Draw bandwidth and latency against size, from result files",
		Long: `Draw bandwidth and latency against size. Each FILE holds the output of
warprail bench --json or --csv, and - is standard input.

Each unit gets a panel. Baselines are dashed, and bars are 95% intervals.
Many panels share one page as a grid. The rows of bench versus all are drawn as
ratios to the fastest peer.`,
		Example: `  warprail bench put --transport ipc,fabric:tcp --json | warprail plot - -o put.svg
  warprail plot before.jsonl after.jsonl --bench pingpong -o pingpong.png`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&output, "output", "o", "", "the `file` to write, ending in .svg or .png; - for SVG on standard output")
	flags.StringVar(&o.Title, "title", "", "a heading for the picture")
	flags.StringVar(&o.Scale, "scale", "auto", "of the figures: linear, log, or auto for log if they span a wide range")
	flags.BoolVar(&o.NoBaselines, "no-baselines", false, "leave the baselines out")
	flags.BoolVar(&o.Times, "times", false, "draw the rows of bench versus all as times, in place of ratios")
	load := filterFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch kind := strings.ToLower(filepath.Ext(output)); {
		case len(args) == 0:
			return errors.New("name one or more result files, or - for standard input")
		case output == "":
			return errors.New("name the picture with -o, such as -o put.svg or -o put.png")
		case kind == ".png":
			o.PNG = true
		case kind != ".svg" && output != "-":
			return fmt.Errorf("-o %s: the name must end in .svg or .png", output)
		}
		files, err := load(args)
		if err != nil {
			return err
		}
		picture, err := chart.Draw(files, o)
		if err != nil {
			return err
		}
		for _, f := range files {
			if f.Len() == 0 {
				cmd.PrintErrf("warprail: the filters choose no row of %s\n", f.Name)
			}
		}
		if output == "-" {
			_, err := cmd.OutOrStdout().Write(picture)
			return err
		}
		return os.WriteFile(output, picture, 0o666)
	}
	return cmd
}

// resultsGCPercent keeps garbage from doubling the memory that result files take. Their rows are
// held without pointers, so a collection is cheap.
const resultsGCPercent = 15

// filterFlags adds the flags that choose rows to cmd. Load reads the chosen rows of result files.
func filterFlags(cmd *cobra.Command) (load func(names []string) ([]*results.File, error)) {
	filters := []struct{ flag, field, example string }{
		{"bench", "bench", "put,get"}, {"test", "test", "round-trip"}, {"transport", "transport", "fabric:tcp"},
		{"initiator", "initiator", "kernel"}, {"interface", "interface", "stream,graph"}, {"buffers", "buffers", "heap"},
		{"memory", "memory", "device"}, {"sizes", "bytes", "8,4K,1M"},
		{"pes", "pes", "2,8"}, {"rails", "rails", "2"}, {"policy", "policy", "split"}, {"grids", "grid", "16x256"},
		{"queue", "queue", "pinned"}, {"unit", "unit", "GB/s"},
	}
	lists := make([]*[]string, len(filters))
	for i, f := range filters {
		lists[i] = cmd.Flags().StringArray(f.flag, nil, fmt.Sprintf("only rows whose %s is in this `list`, such as %s", f.field, f.example))
	}
	return func(names []string) ([]*results.File, error) {
		debug.SetGCPercent(resultsGCPercent)
		filter := results.Filter{}
		for i, f := range filters {
			if len(*lists[i]) > 0 {
				filter[f.field] = strings.Join(*lists[i], ",")
			}
		}
		return results.Load(names, cmd.InOrStdin(), filter)
	}
}
