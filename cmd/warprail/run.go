package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/supervisor"
	"github.com/warprail/warprail/internal/transport/backend"
)

func runCommand() *cobra.Command {
	job := supervisor.Job{Stdin: os.Stdin}
	var transport string
	cmd := &cobra.Command{
		Use:   "run -n N [flags] -- PROGRAM [ARGS...]",
		Short: "Start a job of N processes on this host",
		Long: `Start a job of N processes on this host, each of which joins it with shmem.Open.

Standard input goes to rank 0, and signals go to every rank. The exit status is
that of the first rank to fail. No process of the job is left behind.`,
		Example: "  warprail run -n 4 --transport fabric:tcp -- ./solver --steps 100",
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("pes") {
				return errors.New("say how many processes to start, as in: warprail run -n 2 -- PROGRAM")
			}
			if cmd.Flags().Changed("transport") {
				spec, err := backend.Parse(transport)
				if err != nil {
					return err
				}
				job.Env = []string{config.EnvTransport + "=" + spec.String()}
			}
			if job.Grace == 0 {
				job.Grace = time.Nanosecond // to the launcher, zero means the default
			}
			job.Command, job.Stdout, job.Stderr = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
			return supervisor.Run(cmd.Context(), job)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program is the program's
	flags.IntVarP(&job.Size, "pes", "n", 0, "number of processes")
	flags.StringVar(&transport, "transport", "", "how PEs reach each other, such as fabric:tcp (default $"+config.EnvTransport+", else auto)")
	flags.DurationVar(&job.Grace, "grace", supervisor.DefaultGrace, "time the ranks get to end by themselves after a failure or a signal to stop")
	return cmd
}
