package moe_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/moe"
	"github.com/warprail/warprail/pkg/shmem"
)

func ExampleConfig_HeapSize() {
	size, err := moe.Config{Experts: 256, TopK: 8, Hidden: 7168, MaxTokens: 128, FP8: true}.HeapSize(8)
	fmt.Println(size>>20, "MiB", err)
	// Output: 311 MiB <nil>
}

// A layer overlaps its shared expert with the dispatch.
func ExampleExchange() {
	var (
		ctx                   context.Context
		x                     *moe.Exchange
		stream                *gpu.Stream
		sharedExpert, experts *gpu.Kernel
		shape                 gpu.Shape
		tokens, sums          *gpu.Buffer[shmem.BFloat16]
		choices               *gpu.Buffer[int32]
		weights               *gpu.Buffer[float32]
		n                     int
	)
	fmt.Println(errors.Join(
		x.DispatchSend(stream, tokens, choices, n),
		sharedExpert.Launch(stream, shape, tokens),
		x.DispatchReceive(stream),
		experts.Launch(stream, shape, x.Tokens, x.Scales, x.Offsets, x.Outputs),
		x.Combine(stream, sums, weights, n),
		x.Wait(ctx, stream),
	))
}
