// Package half converts the floating-point numbers of 16 bits.
package half

import "math"

// NaN is what every NaN is converted to, in both formats.
const NaN = 1<<15 - 1

const magnitude32 = 1<<31 - 1

// FromFloat16 returns the value of an IEEE 754 binary16, exactly.
func FromFloat16(h uint16) float32 {
	sign, rest := uint32(h>>15)<<31, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00:
		rest = rest<<13 | 0x7f800000
	case rest >= 0x400:
		rest = rest<<13 + (127-15)<<23
	default:
		rest = math.Float32bits(float32(rest) * 0x1p-24)
	}
	return math.Float32frombits(sign | rest)
}

// ToFloat16 rounds f to the nearest IEEE 754 binary16, ties to even. Every NaN gives 0x7fff.
func ToFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, rest := uint16(bits>>16)&0x8000, bits&magnitude32
	switch {
	case rest > 0x7f800000:
		return NaN
	case rest >= (127+16)<<23:
		return sign | 0x7c00
	case rest >= (127-14)<<23:
		return sign | uint16((rest-(127-15)<<23+0xfff+rest>>13&1)>>13)
	}
	// The last place of a float32 just above 0.5 is that of a subnormal binary16, so the sum rounds.
	return sign | uint16(math.Float32bits(math.Float32frombits(rest)+0.5))
}

// FromBFloat16 returns the value of a bfloat16, exactly.
func FromBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// ToBFloat16 rounds f to the nearest bfloat16, ties to even. Every NaN gives 0x7fff.
func ToBFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&magnitude32 > 0x7f800000 {
		return NaN
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
