// Command jacobi solves Poisson's equation on a grid whose rows are shared out among the PEs. With a
// GPU, one kernel launch does every sweep, halo exchange and reduction; otherwise Go does them.
//
//	go run ./examples/jacobi -n 4                    # four PEs in one process
//	warprail run -n 4 -- go run ./examples/jacobi    # four processes
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

const maxSide = 1 << 15 // the kernel counts cells in 32 bits

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "jacobi:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	var p problem
	flags := flag.NewFlagSet("jacobi", flag.ExitOnError)
	n := flags.Int("n", 4, "number of PEs, unless a launcher started the job")
	flags.IntVar(&p.rows, "rows", 96, "rows of unknowns")
	flags.IntVar(&p.cols, "cols", 96, "columns of unknowns")
	flags.IntVar(&p.limit, "iterations", 100000, "the most iterations")
	flags.IntVar(&p.every, "every", 10, "iterations from one reduction of the residual to the next")
	flags.Float64Var(&p.tolerance, "tolerance", 1e-3, "the residual at which to stop; it starts at 1")
	if err := errors.Join(flags.Parse(args), p.check()); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	}
	return shmem.RunOrJoin(ctx, *n, shmem.Config{}, func(pe *shmem.PE) error {
		r, err := solve(ctx, pe, p)
		if err != nil {
			return err
		}
		return report(ctx, pe, p, r, out)
	})
}

func (p problem) check() error {
	switch {
	case min(p.rows, p.cols) < 1 || max(p.rows, p.cols) > maxSide:
		return fmt.Errorf("-rows and -cols must be from 1 to %d, and are %d and %d", maxSide, p.rows, p.cols)
	case p.limit < 1:
		return fmt.Errorf("-iterations must be at least 1, and is %d", p.limit)
	case p.every < 1:
		return fmt.Errorf("-every must be at least 1, and is %d", p.every)
	case !(p.tolerance >= 0):
		return fmt.Errorf("-tolerance must be 0 or more, and is %g", p.tolerance)
	}
	return nil
}

func solve(ctx context.Context, pe *shmem.PE, p problem) (result, error) {
	if dev, noGPU := pe.GPU(); noGPU == nil {
		return solveOnGPU(ctx, pe, dev, p)
	}
	return solveOnHost(ctx, pe, p)
}

// report is collective, and PE 0 prints.
func report(ctx context.Context, pe *shmem.PE, p problem, r result, out io.Writer) error {
	peak, err := largest(ctx, pe, slices.Max(append(r.cells, 0)))
	if err != nil || pe.Rank() != 0 {
		return err
	}
	solver, ending := "a persistent kernel", "converged"
	if _, noGPU := pe.GPU(); noGPU != nil {
		solver = "Go, with no GPU"
	}
	if r.residual > p.tolerance {
		ending = "not converged"
	}
	_, err = fmt.Fprintf(out, "%d x %d cells on %d PEs, by %s\n%s after %d iterations: residual %.3g, peak %.10g\n%v an iteration\n",
		p.rows, p.cols, pe.Size(), solver, ending, r.sweeps, r.residual, peak, r.took/time.Duration(r.sweeps))
	return err
}
