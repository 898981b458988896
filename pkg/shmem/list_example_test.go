package shmem_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warprail/warprail/pkg/shmem"
)

// Two PEs swap a slice. With a GPU, list.Post(stream) does the same in order with the stream's kernels.
func ExampleList() {
	ctx := context.Background()
	err := shmem.Run(ctx, 2, shmem.Config{GPU: "none"}, func(pe *shmem.PE) error {
		other := 1 - pe.Rank()
		mine, theirs := []int32{int32(pe.Rank()), 7}, make([]int32, 2)
		list, err := pe.Prepare(
			shmem.Send(other, shmem.Slice(mine)),
			shmem.Receive(other, shmem.Slice(theirs)),
			shmem.Complete(),
		)
		if err != nil {
			return err
		}
		if err := list.Run(ctx); err != nil {
			return err
		}
		if pe.Rank() == 0 {
			fmt.Println(theirs)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 7]
}
