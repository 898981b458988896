package bench

import (
	"context"

	"github.com/warprail/warprail/pkg/shmem"
)

// onGPU reports whether kernels fill and check the heap under test.
func (m *member) onGPU() bool { return m.kernels != nil && m.memory == shmem.Device }

// writePattern writes a seed's pattern, with those bits flipped, over this PE's first n bytes.
func (m *member) writePattern(ctx context.Context, a *shmem.Array[byte], n int, seed, bits uint64) error {
	if m.onGPU() {
		return m.kernels.everywhere(ctx, "fill", a, uint64(n), seed, bits)
	}
	return fill(a, n, flipped(seed, bits))
}

// checkPattern compares this PE's first n bytes with a seed's pattern.
func (m *member) checkPattern(ctx context.Context, a *shmem.Array[byte], n int, seed uint64) error {
	if m.onGPU() {
		return m.kernels.everywhere(ctx, "check", a, uint64(n), seed)
	}
	return verify(a, n, pattern(seed))
}
