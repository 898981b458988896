// Command warprail starts, inspects and measures warprail jobs.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/c"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/tool/doctor"
	"github.com/warprail/warprail/internal/tool/results"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

func main() {
	err := rootCommand().Execute()
	if err == nil {
		return
	}
	if !errors.Is(err, doctor.ErrUnhealthy) { // its report says so, once for the job
		fmt.Fprintln(os.Stderr, "warprail:", rlimit.Explain(err))
	}
	if failure, ok := errors.AsType[*supervisor.ExitError](err); ok {
		os.Exit(failure.Status)
	}
	if errors.Is(err, results.ErrRegression) {
		os.Exit(regressionStatus)
	}
	os.Exit(1)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "warprail",
		Short:         "GPU-initiated RDMA: start, inspect and measure jobs",
		Version:       c.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(
		runCommand(),
		infoCommand(),
		doctorCommand(),
		benchCommand(),
		plotCommand(),
	)
	return root
}
