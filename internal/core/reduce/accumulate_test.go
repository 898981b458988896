package reduce

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func appendElement(to []byte, x uint64, t Type) []byte {
	return binary.LittleEndian.AppendUint64(to, x)[:len(to)+t.Size()]
}

func TestSixteenBitFloatsRoundOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		typ, op, n := Float16+Type(r.IntN(2)), Ops[r.IntN(int(Min))], r.IntN(100)
		half, single := formats[typ], formats[Float32]
		operands := make([][]byte, 1+r.IntN(6))
		var want []byte
		for range n {
			var partial uint64
			for i := range operands {
				x := operand(r, typ)
				operands[i], x = appendElement(operands[i], x, typ), single.encode(half.decode(x))
				if i > 0 {
					x = reference(partial, x, Float32, op)
				}
				partial = x
			}
			want = appendElement(want, half.encode(single.decode(partial)), typ)
		}
		pad, step := bytes.Repeat([]byte{0xa5}, 1+r.IntN(8)), []conversion{Sum: widenAndAdd, Product: widenAndMultiply}[op]
		for _, avx2 := range []bool{false, hasAVX2} {
			wide, got := make([]byte, len(pad)+4*n)[len(pad):], slices.Concat(pad, make([]byte, 2*n), pad)
			convertInC(wide, operands[0], typ, widen, avx2)
			for _, next := range operands[1:] {
				convertInC(wide, next, typ, step, avx2)
			}
			convertInC(wide, got[len(pad):][:2*n], typ, roundToNarrow, avx2)
			if !bytes.Equal(got, slices.Concat(pad, want, pad)) {
				t.Fatalf("the %v of %v, with AVX2 %v:\noperands %x\ngot  %x\nwant %x", op, typ, avx2, operands, got[len(pad):], want)
			}
		}
	})
}

func quotient(sum uint64, t Type, operands int) uint64 {
	if f, ok := formats[t]; ok {
		return f.encode(f.decode(sum) / float64(operands))
	}
	if spare := 64 - 8*t.Size(); t <= Int64 {
		return uint64(int64(sum<<spare) >> spare / int64(operands))
	}
	return sum / uint64(operands)
}

func TestDivideMatchesTheReference(t *testing.T) {
	types := slices.DeleteFunc(slices.Clone(Types), Type.is16BitFloat)
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		typ, operands := types[r.IntN(len(types))], 1+r.IntN(1<<r.IntN(13))
		var sums, want []byte
		for range r.IntN(100) {
			sum := operand(r, typ)
			sums, want = appendElement(sums, sum, typ), appendElement(want, quotient(sum, typ, operands), typ)
		}
		pad := bytes.Repeat([]byte{0xa5}, 1+r.IntN(8))
		got := slices.Concat(pad, sums, pad)
		Divide(got[len(pad):][:len(sums)], typ, operands)
		if !bytes.Equal(got, slices.Concat(pad, want, pad)) {
			t.Fatalf("%v over %d:\nsums %x\ngot  %x\nwant %x", typ, operands, sums, got[len(pad):], want)
		}
	})
}
