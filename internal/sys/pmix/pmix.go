// Package pmix is a client of PMIx, which Open MPI's mpirun and srun --mpi=pmix serve. It loads the
// library at first use. The library counts its users, so an MPI library may share it.
package pmix

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #include <stdlib.h>
// #include "shim.h"
import "C"

import (
	"context"
	"fmt"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
)

const soname = "libpmix.so.2"

var load = sync.OnceValue(func() error {
	if _, err := dl.Load(dl.Path(config.EnvLibPMIx, soname), &C.wr_pmix, C.WR_PMIX_NAMES); err != nil {
		return fmt.Errorf("%w: cannot load the PMIx library (%w): install it (libpmix2 on Debian), set %s to the launcher's %s, or use srun --mpi=pmi2",
			errs.ErrNotSupported, err, config.EnvLibPMIx, soname)
	}
	return nil
})

// Client is one rank's connection. It is not safe for concurrent use, and is useless after an error.
type Client struct {
	self   C.wr_pmix_proc
	size   C.uint32_t
	shared C.bool
	round  int
}

// Connect reaches the launcher's server. A launcher fails a job whose ranks connect and then exit
// without Finalize. Open MPI's server forgets a rank that has finalized, so connect only once.
func Connect(ctx context.Context) (*Client, error) {
	if err := load(); err != nil {
		return nil, err
	}
	c := &Client{}
	if err := call(ctx, "PMIx_Init", func() C.int { return C.wr_pmix_init(&c.self, &c.shared) }); err != nil {
		return nil, fmt.Errorf("%w; if the launcher is running, set %s to the library that it uses", err, config.EnvLibPMIx)
	}
	if err := call(ctx, "PMIx_Get of the job's size", func() C.int { return C.wr_pmix_job_size(c.self, &c.size) }); err != nil {
		return nil, err
	}
	return c, nil
}

// Shared reports whether something else in the process had connected before.
func (c *Client) Shared() bool { return bool(c.shared) }

// Rank is this process's rank.
func (c *Client) Rank() int { return int(c.self.rank) }

// Size is the number of ranks.
func (c *Client) Size() int { return int(c.size) }

// AllGather returns every rank's part, which must not be empty.
func (c *Client) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	c.round++
	name, part, all := fmt.Sprint("warprail.", c.round), string(mine), make([][]byte, c.size)
	err := call(ctx, "PMIx all-gather", func() C.int {
		key, value := C.CString(name), C.CString(part)
		defer C.free(unsafe.Pointer(key))
		defer C.free(unsafe.Pointer(value))
		status := C.wr_pmix_share(c.self, key, value, C.size_t(len(part)))
		owner := c.self
		for owner.rank = 0; status == 0 && owner.rank < c.size; owner.rank++ {
			var bytes *C.char
			var n C.size_t
			status = C.wr_pmix_get(owner, key, &bytes, &n)
			all[owner.rank] = C.GoBytes(unsafe.Pointer(bytes), C.int(n))
			C.free(unsafe.Pointer(bytes))
		}
		return status
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Finalize ends this use of the library.
func (c *Client) Finalize(ctx context.Context) error {
	return call(ctx, "PMIx_Finalize", func() C.int { return C.wr_pmix_finalize() })
}

// call runs f, which returns a PMIx status. If ctx ends first, f is left running, since the library
// cannot be interrupted.
func call(ctx context.Context, name string, f func() C.int) error {
	done := make(chan C.int, 1)
	go func() { done <- f() }()
	select {
	case status := <-done:
		if status == 0 {
			return nil
		}
		return fmt.Errorf("%s: %s (%d)", name, C.GoString(C.wr_pmix_error(status)), status)
	case <-ctx.Done():
		return fmt.Errorf("%s: %w", name, context.Cause(ctx))
	}
}
