package shmem_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warprail/warprail/pkg/shmem"
)

// Each PE puts its rank into the next one's box.
func ExampleRun() {
	ctx := context.Background()
	got := make([]int32, 4)
	err := shmem.Run(ctx, len(got), shmem.Config{}, func(pe *shmem.PE) error {
		box, err := shmem.Alloc[int32](ctx, pe, 1, shmem.Host)
		if err != nil {
			return err
		}
		next := (pe.Rank() + 1) % pe.Size()
		if err := box.Put(next, 0, []int32{int32(pe.Rank())}); err != nil {
			return err
		}
		if err := pe.Barrier(ctx); err != nil {
			return err
		}
		got[pe.Rank()] = box.Local()[0]
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(got)
	// Output: [3 0 1 2]
}

// PE 1 learns from a signal that PE 0's data is there, with no barrier.
func ExampleArray_PutSignal() {
	ctx := context.Background()
	err := shmem.Run(ctx, 2, shmem.Config{}, func(pe *shmem.PE) error {
		text, err := shmem.Alloc[byte](ctx, pe, 5, shmem.Host)
		if err != nil {
			return err
		}
		ready, err := shmem.Alloc[uint64](ctx, pe, 1, shmem.Host)
		if err != nil {
			return err
		}
		if pe.Rank() == 0 {
			return text.PutSignal(1, 0, []byte("hello"), shmem.Signal{Word: ready, Value: 1})
		}
		if _, err := pe.SignalWait(ctx, ready, 0, shmem.Equal, 1); err != nil {
			return err
		}
		fmt.Printf("%s\n", text.Local())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello
}
