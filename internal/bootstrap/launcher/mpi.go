package launcher

import (
	"context"
	"fmt"
	"math"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/pmi"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/pmix"
)

var mpiLibrary = regexp.MustCompile(`/libmpi(ch|_\w+)?\.so`)

// hasMPI reports whether an MPI library is loaded, which will want the launcher too.
func hasMPI() (bool, error) {
	mapped, err := os.ReadFile("/proc/self/maps")
	return mpiLibrary.Match(mapped), err
}

// patiently bounds a call to the launcher that has no caller's context.
func patiently() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), time.Minute, errs.ErrTimeout)
}

// askPMIx is for a server that does not put the job's size in the environment. The connection is
// kept for Join.
var askPMIx = sync.OnceValues(func() (Job, error) {
	ctx, cancel := patiently()
	defer cancel()
	c, err := pmix.Connect(ctx)
	if err != nil {
		return Job{}, err
	}
	j := Job{Name: PMIx, Rank: c.Rank(), Size: c.Size()}
	j.connect = func(context.Context, Job) (exchange, error) { return besideMPI(c) }
	if j.Size == 1 {
		err = c.Finalize(ctx)
	}
	return j, err
})

func connectPMIx(ctx context.Context, j Job) (exchange, error) {
	c, err := pmix.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if c.Rank() != j.Rank || c.Size() != j.Size {
		return nil, fmt.Errorf("%w: this is rank %d of %d by the environment, and %d of %d by PMIx",
			errs.ErrMismatch, j.Rank, j.Size, c.Rank(), c.Size())
	}
	return besideMPI(c)
}

func besideMPI(c *pmix.Client) (exchange, error) {
	mpi, err := hasMPI()
	if mpi && !c.Shared() {
		return heldForMPI{c}, err
	}
	return c, err
}

// heldForMPI is a connection to be finalized late, since an MPI_Init that is yet to come would fail
// after that.
type heldForMPI struct{ exchange }

func connectPMI(ctx context.Context, j Job) (exchange, error) {
	fd, err := number("PMI_FD", 0, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	mpi, err := hasMPI()
	if err != nil {
		return nil, err
	}
	if mpi && j.Name == SrunPMI {
		return nil, fmt.Errorf("%w: srun --mpi=pmi2 serves one library a process, and this one has MPI: use shmem.Join over MPI_Allgather, or --mpi=pmix",
			errs.ErrNotSupported)
	}
	c, err := pmi.Connect(ctx, fd, j.Rank, j.Size)
	if err != nil {
		return nil, err
	}
	if mpi {
		return borrowed{c}, nil
	}
	return c, nil
}

// borrowed is a connection that an MPI library uses too, and that MPI_Finalize will end.
type borrowed struct{ exchange }

func (borrowed) Finalize(context.Context) error { return nil }
