// Package versus runs benchmarks beside other libraries. It finds each library, and builds a program
// that makes the same calls on it: for a benchmark's --baseline, or for the sweep of all operations.
// All traffic stays on loopback.
package versus

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

// Request is a comparison as the user typed it.
type Request struct {
	Library   string // openmpi or nvshmem
	Bench     string // empty for ipc
	PEs       int    // zero for 2
	Transport string // empty for auto

	// Flags are further flags of warprail bench. They override those that the comparison sets.
	Flags []string
	// Command is the path of the warprail command, which the PEs run.
	Command        string
	Stdout, Stderr io.Writer
}

// comparison is what one library needs of a run of the benchmark.
type comparison struct {
	baseline []string // the command of the other library's program
	flags    []string // that make the benchmark do what the program does
	env      []string // for both
}

// Run runs the benchmark with a process for each PE, and then the other library's program.
func Run(ctx context.Context, r Request) error {
	r.Bench, r.PEs = cmp.Or(plain(r.Bench), "ipc"), cmp.Or(r.PEs, 2)
	if r.PEs < 2 || r.PEs > config.MaxPEs {
		return fmt.Errorf("%w: --pes is %d; use 2 to %d", errs.ErrOutOfRange, r.PEs, config.MaxPEs)
	}
	var prepare func(*workspace, context.Context, Request) (comparison, error)
	switch pair := plain(r.Library) + " " + r.Bench; pair {
	case "openmpi ipc":
		prepare = (*workspace).openSHMEM
	case "openmpi barrier", "openmpi allreduce", "openmpi alltoall":
		prepare = (*workspace).mpi
	case "nvshmem ipc", "nvshmem barrier":
		prepare = (*workspace).nvshmem
	default:
		return fmt.Errorf("there is no comparison %.80q: use openmpi with ipc, barrier, allreduce, alltoall or c, or nvshmem with ipc, barrier or c", pair)
	}
	return inWorkspace(r.Command, func(w *workspace) error {
		c, err := prepare(w, ctx, r)
		if err != nil {
			return err
		}
		baseline := "--baseline=timeout 300 " + shellWords(c.baseline)
		return supervisor.Run(ctx, supervisor.Job{
			Size:    r.PEs,
			Command: slices.Concat([]string{r.Command, "bench", r.Bench}, c.flags, r.Flags, []string{baseline}),
			Env:     c.env,
			Stdout:  r.Stdout,
			Stderr:  r.Stderr,
		})
	})
}

func plain(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }

// shellWords quotes a command for /bin/sh.
func shellWords(command []string) string {
	var words []string
	for _, word := range command {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return strings.Join(words, " ")
}

// setting returns NAME=value, with the user's value if the variable is set.
func setting(name, otherwise string) string { return name + "=" + cmp.Or(os.Getenv(name), otherwise) }
