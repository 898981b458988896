package shmem

import (
	"context"

	"github.com/warprail/warprail/internal/core"
)

// Open joins the job that a launcher started (warprail run, mpirun, srun, hydra or torchrun), or is a
// job of one PE. A process may open more than once, if all do so in the same order. ctx governs only
// the opening.
func Open(ctx context.Context, cfg Config) (*PE, error) {
	pe, err := core.Open(ctx, core.Config(cfg), options)
	return (*PE)(pe), err
}

// RunOrJoin is Run, unless a launcher started this process. Then it ignores n, calls body with the
// one PE that Open gives, and closes that: after a Barrier, if body succeeded.
func RunOrJoin(ctx context.Context, n int, cfg Config, body func(pe *PE) error) (err error) {
	return core.RunOrJoin(ctx, n, core.Config(cfg), options, func(pe *core.PE) error { return body((*PE)(pe)) })
}

// Join opens the PE of that rank in a job of size PEs, which already have a way to talk, such as an
// MPI communicator. It ignores launchers. ctx governs only the opening.
//
// allGather must return every PE's part, by rank, and should give up when its context ends. Join calls
// it a few times, on the calling goroutine, and not after returning. The parts are all of one length,
// at most 384 bytes. They hold no secret, but whoever can alter them can join the job, unless
// WARPRAIL_TOKEN is set.
func Join(ctx context.Context, rank, size int, allGather func(ctx context.Context, mine []byte) ([][]byte, error), cfg Config) (*PE, error) {
	pe, err := core.Join(ctx, rank, size, allGather, core.Config(cfg), options)
	return (*PE)(pe), err
}

// Run starts a job of n PEs in this process, calls body on a goroutine for each, and closes them
// when every call has returned. The first error, or the end of ctx, ends the calls and the kernels'
// waits of all PEs; Run returns that error.
func Run(ctx context.Context, n int, cfg Config, body func(pe *PE) error) error {
	return core.Run(ctx, n, core.Config(cfg), options, func(pe *core.PE) error { return body((*PE)(pe)) })
}
