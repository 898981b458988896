// Command precompiled loads a kernel that nvcc built, so that it needs no NVRTC when it runs. Every
// PE's kernel greets all PEs.
//
//	nvcc -fatbin -arch=native -std=c++17 $(pkg-config --cflags warprail) greet.cu
//	go run . greet.fatbin
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func main() {
	n := flag.Int("n", 4, "number of PEs")
	flag.Parse()
	if err := run(context.Background(), *n, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "precompiled:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, n int, files []string) error {
	if len(files) != 1 {
		return errors.New("name the fatbin, cubin or PTX file that nvcc made from greet.cu")
	}
	image, err := os.ReadFile(files[0])
	if err != nil {
		return err
	}
	return shmem.Run(ctx, n, shmem.Config{}, func(pe *shmem.PE) error {
		dev, err := pe.GPU()
		if err != nil {
			return err
		}
		module, err := dev.Load(image)
		if err != nil {
			return err
		}
		return errors.Join(greet(ctx, pe, dev, module), module.Close())
	})
}

func greet(ctx context.Context, pe *shmem.PE, dev *gpu.Device, module *gpu.Module) error {
	kernel, err := module.Kernel("greet")
	if err != nil {
		return err
	}
	inbox, err := shmem.Alloc[int32](ctx, pe, pe.Size(), shmem.Device)
	if err != nil {
		return err
	}
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	err = kernel.Launch(stream, gpu.Shape{Grid: 1, Block: pe.Size()}, pe.Context(), inbox)
	if err := errors.Join(err, stream.Synchronize(ctx), stream.Close()); err != nil {
		return err
	}
	got := make([]int32, pe.Size())
	if err := errors.Join(pe.Barrier(ctx), inbox.CopyOut(got, 0)); err != nil {
		return err
	}
	for from, value := range got {
		if int(value) != from+1 {
			return fmt.Errorf("PE %d's greeting is %d", from, value)
		}
	}
	fmt.Printf("PE %d was greeted by all %d PEs\n", pe.Rank(), pe.Size())
	return nil
}
