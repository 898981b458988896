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

// defaultTimeout bounds a call to the launcher that has no caller's context.
func defaultTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), time.Minute, errs.ErrTimeout)
}

// queryPMIx asks for the rank and the size, from a server that does not put the size in the environment.
// The connection is kept for Join.
var queryPMIx = sync.OnceValues(func() (Job, error) {
	ctx, cancel := defaultTimeout()
	defer cancel()
	c, err := pmix.Connect(ctx)
	if err != nil {
		return Job{}, err
	}
	j := Job{Name: PMIx, Rank: c.Rank(), Size: c.Size()}
	j.connect = func(context.Context, Job) (service, error) { return pmixService(c) }
	if j.Size == 1 {
		err = c.Finalize(ctx)
	}
	return j, err
})

func connectPMIx(ctx context.Context, j Job) (service, error) {
	c, err := pmix.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if c.Rank() != j.Rank || c.Size() != j.Size {
		return nil, fmt.Errorf("%w: this is rank %d of %d by the environment, and %d of %d by PMIx",
			errs.ErrMismatch, j.Rank, j.Size, c.Rank(), c.Size())
	}
	return pmixService(c)
}

// pmixService returns c as a service. If an MPI library in this process has yet to connect, c is finalized late.
func pmixService(c *pmix.Client) (service, error) {
	mpi, err := hasMPI()
	if mpi && !c.Shared() {
		return finalizedLate{c}, err
	}
	return c, err
}

// finalizedLate is a connection that is finalized only at the first Leave, since an MPI_Init would fail
// after PMIx_Finalize.
type finalizedLate struct{ service }

func connectPMI(ctx context.Context, j Job) (service, error) {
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
		return sharedWithMPI{c}, nil
	}
	return c, nil
}

// sharedWithMPI is a connection that an MPI library uses too, and that MPI_Finalize will end.
type sharedWithMPI struct{ service }

func (sharedWithMPI) Finalize(context.Context) error { return nil }
