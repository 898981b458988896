package moeref

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/warprail/warprail/pkg/shmem"
)

// Delivery is what a dispatch leaves on a PE.
type Delivery struct {
	Tokens                   []byte
	Scales                   []float32
	Sources, Counts, Offsets []int32
}

// Delivery is that of the PE with that rank, given every PE's batch.
func (l Layer) Delivery(batches []*Batch, rank int) (d Delivery) {
	local := l.Experts / l.PEs
	for expert := rank * local; expert < (rank+1)*local; expert++ {
		first := len(d.Sources)
		for source, b := range batches {
			for token := range b.N {
				if values, scales := len(b.values)/b.N, len(b.scales)/b.N; slices.Contains(b.Experts[token*l.TopK:][:l.TopK], int32(expert)) {
					d.Tokens, d.Scales = append(d.Tokens, b.values[token*values:][:values]...), append(d.Scales, b.scales[token*scales:][:scales]...)
					d.Sources = append(d.Sources, int32(source*l.MaxTokens+token))
				}
			}
		}
		d.Offsets, d.Counts = append(d.Offsets, int32(first)), append(d.Counts, int32(len(d.Sources)-first))
	}
	d.Offsets = append(d.Offsets, int32(len(d.Sources)))
	return d
}

// Sums is a batch's result, if Experts has run. A token that names no such expert gets NaN.
func (l Layer) Sums(b *Batch) []shmem.BFloat16 {
	sums := make([]shmem.BFloat16, len(b.Tokens))
	for i := range sums {
		var sum float32
		value, first := b.delivered(i), i/l.Hidden*l.TopK
		for k, expert := range b.Experts[first:][:l.TopK] {
			if expert < -1 || int(expert) >= l.Experts {
				sum = float32(math.NaN())
			} else if expert >= 0 {
				output := shmem.NewBFloat16(value * gain(int(expert))).Float32()
				sum = float32(math.FMA(float64(b.Weights[first+k]), float64(output), float64(sum)))
			}
		}
		sums[i] = shmem.NewBFloat16(sum)
		if math.IsNaN(float64(sum)) {
			sums[i] = 0x7fff
		}
	}
	return sums
}

// Readable is device memory.
type Readable[T any] interface {
	CopyOut(dst []T, index int) error
}

// Compare checks that memory starts with the elements wanted.
func Compare[T comparable](name string, memory Readable[T], want []T) error {
	got := make([]T, len(want))
	if err := memory.CopyOut(got, 0); err != nil {
		return err
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("element %d of the %s is %v, and should be %v", i, name, got[i], want[i])
		}
	}
	return nil
}

// Compare checks an exchange's arrays.
func (d Delivery) Compare(tokens Readable[byte], scales Readable[float32], sources, counts, offsets Readable[int32]) error {
	return errors.Join(Compare("counts", counts, d.Counts), Compare("offsets", offsets, d.Offsets), Compare("sources", sources, d.Sources),
		Compare("scales", scales, d.Scales), Compare("tokens", tokens, d.Tokens))
}
