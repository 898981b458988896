package moeref

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/warprail/warprail/pkg/shmem"
)

// sizes are the values of E4M3, by their bits.
var sizes = func() (all [127]float32) {
	for bits := range all {
		exponent, fraction := bits>>3, float64(bits&7)
		all[bits] = float32(math.Ldexp(8+fraction, exponent-10))
		if exponent == 0 {
			all[bits] = float32(math.Ldexp(fraction, -9))
		}
	}
	return all
}()

// toFP8 finds the nearest value, or at a tie the even one.
func toFP8(value float32) byte {
	size := min(float32(math.Abs(float64(value))), sizes[126])
	bits, exact := slices.BinarySearch(sizes[:], size)
	if !exact {
		if middle := (sizes[bits-1] + sizes[bits]) / 2; size < middle || size == middle && bits%2 == 1 {
			bits--
		}
	}
	return byte(bits) | byte(math.Float32bits(value)>>24&0x80)
}

func (b *Batch) encode(fp8 bool) {
	if !fp8 {
		for _, value := range b.Tokens {
			b.values = binary.LittleEndian.AppendUint16(b.values, uint16(value))
		}
		return
	}
	for run := range slices.Chunk(b.Tokens, 128) {
		peak := float32(0x1p-100)
		for _, value := range run {
			peak = max(peak, value.Float32(), -value.Float32())
		}
		b.scales = append(b.scales, peak*float32(1.0/448))
		factor := 448 / peak
		for _, value := range run {
			b.values = append(b.values, toFP8(value.Float32()*factor))
		}
	}
}

// delivered is value i as an expert reads it.
func (b *Batch) delivered(i int) float32 {
	if b.scales == nil {
		return shmem.BFloat16(binary.LittleEndian.Uint16(b.values[2*i:])).Float32()
	}
	value := sizes[b.values[i]&0x7f] * b.scales[i/128]
	if b.values[i]&0x80 != 0 {
		return -value
	}
	return value
}
