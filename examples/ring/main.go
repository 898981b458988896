// Command ring has every PE put its rank in the next PE's memory: from a kernel if the PE has a
// GPU, and otherwise from Go.
//
//	go run ./examples/ring -n 4                    # four PEs in one process
//	warprail run -n 4 -- go run ./examples/ring    # four processes
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

//go:embed ring.cu
var source string

func main() {
	n := flag.Int("n", 4, "number of PEs, unless a launcher started the job")
	flag.Parse()
	if err := run(context.Background(), *n, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "ring:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, n int, out io.Writer) error {
	return shmem.RunOrJoin(ctx, n, shmem.Config{}, func(pe *shmem.PE) error { return shift(ctx, pe, out) })
}

func shift(ctx context.Context, pe *shmem.PE, out io.Writer) error {
	me, n := pe.Rank(), pe.Size()
	dev, noGPU := pe.GPU()
	memory, sender := shmem.Device, "a kernel"
	if noGPU != nil {
		memory, sender = shmem.Host, "Go, with no GPU"
	}
	box, err := shmem.Alloc[int32](ctx, pe, 1, memory)
	if err != nil {
		return err
	}
	// Zero is a rank, so start from a value that is not. Nobody may put before it is in place.
	if err := errors.Join(box.CopyIn(0, []int32{-1}), pe.Barrier(ctx)); err != nil {
		return err
	}

	if noGPU != nil {
		err = box.Put((me+1)%n, 0, []int32{int32(me)})
	} else {
		err = putFromKernel(ctx, dev, pe, box)
	}
	if err != nil {
		return err
	}
	if err := pe.Barrier(ctx); err != nil { // completes every PE's put
		return err
	}

	got := make([]int32, 1)
	if err := box.CopyOut(got, 0); err != nil {
		return err
	}
	if want := (me + n - 1) % n; int(got[0]) != want {
		return fmt.Errorf("received %d, and expected %d", got[0], want)
	}
	_, err = fmt.Fprintf(out, "PE %d of %d received %d in %v memory, from %s\n", me, n, got[0], memory, sender)
	return err
}

// putFromKernel runs the kernel of ring.cu to its end.
func putFromKernel(ctx context.Context, dev *gpu.Device, pe *shmem.PE, box *shmem.Array[int32]) (err error) {
	module, err := dev.Compile(source)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, module.Close()) }()
	kernel, err := module.Kernel("shift")
	if err != nil {
		return err
	}
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	if err := kernel.Launch(stream, gpu.Shape{Grid: 1, Block: 1}, pe.Context(), box); err != nil {
		return err
	}
	return stream.Synchronize(ctx)
}
