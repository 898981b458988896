package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/doctor"
)

func doctorCommand() *cobra.Command {
	var o doctor.Options
	var asJSON, allPairs bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the hosts, and prove the path between each pair of PEs",
		Long: `Check the driver, libraries, locked-memory limit, GIDs, GPUDirect and CPU binding,
then make verified puts between each pair of PEs: from a kernel, or without a
GPU from Go. Each finding has a remedy, and a failure makes the exit status 1.

It starts its own PEs unless a launcher did. Either way there is one report.`,
		Example: `  warprail doctor
  warprail doctor --pes 4 --transport fabric:tcp --json
  srun --mpi=pmix -N 16 --ntasks-per-node 8 warprail doctor`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.PEs == 0 && cmd.Flags().Changed("pes") {
				return errors.New("--pes cannot be 0")
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			o.Command = []string{self, "doctor", "--json", "--transport=" + o.Transport, "--timeout=" + o.Timeout.String()}
			return doctor.Run(cmd.Context(), o, func(r *doctor.Report) error {
				if asJSON {
					return json.NewEncoder(cmd.OutOrStdout()).Encode(r)
				}
				_, err := fmt.Fprint(cmd.OutOrStdout(), r.Text(allPairs))
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&o.PEs, "pes", "n", 0, "number of PEs (default the launcher's, else one for each GPU and at least 2)")
	flags.StringVar(&o.Transport, "transport", "", "how PEs reach each other, such as fabric:tcp (default $"+config.EnvTransport+", else auto)")
	flags.DurationVar(&o.Timeout, "timeout", doctor.DefaultTimeout, "longest wait; a PE that is silent for a quarter of it is taken for lost")
	flags.BoolVar(&allPairs, "all-pairs", false, "give each pair a line, however large the job")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
