package shmem_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warprail/warprail/pkg/shmem"
)

func ExampleTeam_Do() {
	ctx := context.Background()
	err := shmem.Run(ctx, 4, shmem.Config{GPU: "none"}, func(pe *shmem.PE) error {
		row, _, err := pe.World().Split2D(ctx, 2)
		if err != nil {
			return err
		}
		sum, sums := []int{pe.Rank()}, make([]int, pe.Size())
		if err := row.Do(ctx, shmem.AllReduce(shmem.Slice(sum), shmem.Slice(sum), shmem.Sum)); err != nil {
			return err
		}
		request := pe.World().Start(ctx, shmem.AllGather(shmem.Slice(sums), shmem.Slice(sum)))
		if err := request.Wait(ctx); err != nil {
			return err
		}
		if pe.Rank() == 0 {
			fmt.Println(sums)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 1 5 5]
}
