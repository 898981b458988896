// Package launcher finds out what started this process, and joins the job that it started.
package launcher

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

// The values of Job.Name.
const (
	None     = "none"
	Warprail = "warprail" // warprail run, or its variables set by hand
	OpenMPI  = "mpirun (PMIx)"
	SrunPMIx = "srun (PMIx)"
	PMIx     = "PMIx" // any other server
	SrunPMI  = "srun (PMI-1)"
	Hydra    = "hydra (PMI-1)" // or any other server
	Torch    = "torchrun"
)

// Job is this process's place in a job.
type Job struct {
	Name       string // the launcher's
	Rank, Size int

	// The ranks find each other either through the service that connect returns, or at the rendezvous address.
	connect           func(context.Context, Job) (service, error)
	rendezvous, token string
	localRank         *int // set if the launcher's local rank replaces the bootstrap's own count
}

// Launched reports whether anything started a job. If not, this is rank 0 of a job of one.
func (j Job) Launched() bool { return j.Name != None }

// Detect reads the launchers' variables. Where launchers are nested it takes the innermost. One that
// started several processes but gives them no way to find each other is an error with the remedy.
func Detect(env config.Settings) (Job, error) {
	j, err := identify(env)
	j.token = cmp.Or(j.token, env.Rendezvous.Token)
	return j, err
}

func identify(env config.Settings) (Job, error) {
	if env.Launched {
		return Job{Name: Warprail, Rank: env.Rank, Size: env.Size, rendezvous: env.Rendezvous.Address, token: env.Rendezvous.Token}, nil
	}
	if !set("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") {
		j, err := detectMPI()
		if err == nil && !j.Launched() && env.Rendezvous.Address != "" {
			err = fmt.Errorf("missing %s and %s: to join the job at %s set all of %s", config.EnvRank, config.EnvSize,
				env.Rendezvous.Address, strings.Join(config.JobVariables, ", "))
		}
		return j, err
	}
	// Without torchrun itself, torch's variables may be left over, or be copied from an MPI launcher's.
	// They belong to a launcher nested in the MPI launcher only if they give a larger size.
	if !set("TORCHELASTIC_RUN_ID") {
		size, _ := strconv.Atoi(get("WORLD_SIZE"))
		if j, err := detectMPI(); err == nil && j.Launched() && j.Size >= size || err != nil && size <= 1 {
			return j, err
		}
	}
	return detectTorch(env)
}

func detectMPI() (Job, error) {
	served := set("PMIX_RANK", "PMIX_NAMESPACE") && slices.ContainsFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "PMIX_SERVER_URI")
	})
	switch {
	case served && set("OMPI_COMM_WORLD_SIZE"):
		return Job{Name: OpenMPI, connect: connectPMIx}.withRankAndSize("PMIX_RANK", "OMPI_COMM_WORLD_SIZE")
	case set("PMI_FD", "PMI_RANK", "PMI_SIZE"):
		j := Job{Name: Hydra, connect: connectPMI}
		if set("SLURM_STEP_ID") && !set("MPI_LOCALRANKID") {
			j.Name = SrunPMI
		}
		return j.withRankAndSize("PMI_RANK", "PMI_SIZE")
	case served && strings.HasPrefix(get("PMIX_NAMESPACE"), "slurm.pmix.") && set("SLURM_STEP_NUM_TASKS"):
		return Job{Name: SrunPMIx, connect: connectPMIx}.withRankAndSize("PMIX_RANK", "SLURM_STEP_NUM_TASKS")
	case served:
		return queryPMIx()
	}
	if why := unusableLauncher(); why != "" {
		return Job{}, fmt.Errorf("%w: %s, or set %s", errs.ErrNotSupported, why, strings.Join(config.JobVariables, ", "))
	}
	return Job{Name: None, Size: 1}, nil
}

// unusableLauncher describes a launcher that offers neither PMIx nor PMI-1 on a socket, if there is one.
func unusableLauncher() string {
	several := func(name string) bool { n, _ := strconv.Atoi(get(name)); return n > 1 }
	// A batch script has no step, and salloc's shell has one with a reserved number.
	step, err := strconv.ParseInt(get("SLURM_STEP_ID"), 10, 64)
	switch {
	case set("PMI_PORT", "PMI_ID"):
		return "the launcher offers PMI only at a port: start it without -pmi-port"
	case set("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK") && several("OMPI_COMM_WORLD_SIZE"):
		return "mpirun started this job, but its PMIX_ variables are missing: pass them on to the program"
	case err == nil && step >= 0 && step <= math.MaxInt32 && set("SLURM_PROCID") && several("SLURM_STEP_NUM_TASKS"):
		return "srun started " + get("SLURM_STEP_NUM_TASKS") + " tasks without PMI: use srun --mpi=pmix or --mpi=pmi2"
	}
	return ""
}

// withRankAndSize takes the rank and the size from the named variables.
func (j Job) withRankAndSize(rank, size string) (_ Job, err error) {
	j.Size, err = number(size, 1, config.MaxPEs)
	if err == nil {
		j.Rank, err = number(rank, 0, j.Size-1)
	}
	return j, err
}

func get(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func set(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return get(name) == "" })
}

func number(name string, lo, hi int) (int, error) {
	n, err := strconv.Atoi(get(name))
	if err != nil || n < lo || n > hi {
		return 0, fmt.Errorf("%w: the launcher's %s is %.80q: want a whole number from %d to %d", errs.ErrOutOfRange, name, get(name), lo, hi)
	}
	return n, nil
}
