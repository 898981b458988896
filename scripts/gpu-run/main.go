// Command gpu-run runs the tests and benchmarks of the GPU bundle, on a host that has no Go.
// scripts/gpu-bundle builds it into the bundle as "run".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/config"
)

// errFailed reports that the final table has a failure.
var errFailed = errors.New("a command failed")

func main() {
	self, err := os.Executable()
	if err != nil {
		fmt.Fprintln(os.Stderr, "run:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	status := run(ctx, filepath.Dir(self), os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// run returns the exit status: 1 if a command failed, 2 if the request could not be run, and 130
// after a signal.
func run(ctx context.Context, bundle string, args []string, stdout, stderr io.Writer) int {
	cmd := rootCommand(bundle)
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	err := cmd.ExecuteContext(ctx)
	switch {
	case ctx.Err() != nil:
		return 130
	case errors.Is(err, errFailed):
		return 1
	case err != nil:
		_, _ = fmt.Fprintf(stderr, "run: %v (see --help)\n", err) // the status tells as well
		return 2
	}
	return 0
}

func rootCommand(bundle string) *cobra.Command {
	r := &runner{bundle: bundle}
	var only, logs string
	var seconds int
	cmd := &cobra.Command{
		Use: "run [flags] [STEP...]",
		Long: `Run the GPU bundle. The steps are these, by default all but unpack:

  unpack     only unpack the programs and the installed tree, as every other step does first
  tests      every test binary; a test that lacks the GPU, NVRTC or libfabric fails.
             Those under test/c and test/conformance also need nvcc, g++ and a checkout
  example    the ring example
  memcheck   the kernels' tests under compute-sanitizer
  bench      each line of the file "benchmarks"

While the C suites have the GPU, the other test binaries run on idle cores with the GPU
hidden. Their slow tests that pass there are not run again, unless --match is given.`,
		ValidArgs:     append([]string{"unpack"}, defaultSteps...),
		Args:          cobra.OnlyValidArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&logs, "logs", "", "the `folder` for the full logs, one for each step (default a new temporary folder)")
	flags.IntVar(&seconds, "timeout", 300, "limit for each command, in `seconds`; a test binary then goes on after the test that was running")
	flags.StringVar(&only, "only", "", "run only the commands whose names, as in the final table, match this `regexp`")
	flags.StringVar(&r.match, "match", "", "run only the tests of each binary that match this `regexp`")
	flags.IntVar(&r.jobs, "jobs", 3, "how many test binaries share the GPU")
	flags.StringVar(&r.link, "link", "", "have the tests' PEs on one GPU pass for PEs on different ones, joined by this `link`: nvlink, or pcie, which has no atomics")
	flags.StringVar(&r.checkout, "checkout", "", "the `folder` with the tests' sources (default two folders above the bundle)")
	cmd.RunE = func(cmd *cobra.Command, steps []string) (err error) {
		if seconds < 1 || seconds > 1e6 || r.jobs < 1 {
			return errors.New("--timeout and --jobs take a positive number")
		}
		if r.link != "" {
			r.link, err = config.ParseTestLink(r.link)
			if err != nil {
				return fmt.Errorf("--link: %w", err)
			}
		}
		r.limit = time.Duration(seconds) * time.Second
		r.only, err = regexp.Compile(only)
		if err != nil {
			return fmt.Errorf("--only: %w", err)
		}
		if r.checkout == "" {
			r.checkout = filepath.Join(bundle, "..", "..")
		} else if !exists(filepath.Join(r.checkout, "test", "c")) {
			return fmt.Errorf("%s is not a checkout of warprail", r.checkout)
		}
		if len(steps) == 0 {
			steps = defaultSteps
		}
		if err := unpack(bundle); err != nil || len(steps) == 1 && steps[0] == "unpack" {
			return err
		}
		r.report, err = newReport(logs, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		r.runSteps(cmd.Context(), steps)
		return r.report.finish()
	}
	return cmd
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
