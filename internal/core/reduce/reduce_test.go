package reduce

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/mem/half"
)

// format is a floating-point type, as the reference sees it.
type format struct{ exponent, fraction int }

var formats = map[Type]format{Float16: {5, 10}, BFloat16: {8, 7}, Float32: {8, 23}, Float64: {11, 52}}

func (f format) sign() uint64     { return 1 << (f.exponent + f.fraction) }
func (f format) infinity() uint64 { return f.sign() - 1<<f.fraction }

// magnitude takes infinity's bits for one more finite number.
func (f format) magnitude(bits uint64) float64 {
	exponent, fraction := int(bits>>f.fraction), bits&(1<<f.fraction-1)
	if exponent > 0 {
		fraction += 1 << f.fraction
	}
	return math.Ldexp(float64(fraction), max(exponent, 1)-(1<<(f.exponent-1)-1)-f.fraction)
}

func (f format) decode(bits uint64) float64 {
	rest := bits &^ f.sign()
	x := f.magnitude(rest)
	switch {
	case rest > f.infinity():
		return math.NaN()
	case rest == f.infinity():
		x = math.Inf(1)
	}
	if bits != rest {
		return -x
	}
	return x
}

// encode searches for the nearest number.
func (f format) encode(x float64) uint64 {
	switch {
	case math.IsNaN(x):
		return f.sign() - 1
	case f == formats[Float64]:
		return math.Float64bits(x)
	case math.Signbit(x):
		return f.sign() | f.encode(-x)
	}
	above := uint64(sort.Search(int(f.infinity()), func(i int) bool { return f.magnitude(uint64(i)) >= x }))
	if above == 0 {
		return 0
	}
	if middle := (f.magnitude(above-1) + f.magnitude(above)) / 2; x < middle || x == middle && above%2 == 1 {
		return above - 1
	}
	return above
}

func reference(a, b uint64, t Type, op Op) uint64 {
	if f, ok := formats[t]; ok {
		x, y := f.decode(a), f.decode(b)
		if math.IsNaN(x) || math.IsNaN(y) {
			return f.sign() - 1
		}
		r := [...]float64{x + y, x * y, math.Min(x, y), math.Max(x, y)}[op]
		if t != Float64 {
			r = formats[Float32].decode(formats[Float32].encode(r))
		}
		return f.encode(r)
	}
	least, most, spare := min(a, b), max(a, b), 64-8*t.Size()
	if t <= Int64 && int64(most<<spare) < int64(least<<spare) {
		least, most = most, least
	}
	return [...]uint64{a + b, a * b, least, most, a & b, a | b, a ^ b}[op]
}

// operand favours zeros, subnormals, infinities, NaNs and the ends of the integers' ranges.
func operand(r *rand.Rand, t Type) uint64 {
	spare, bits := 64-8*t.Size(), r.Uint64()
	edges := []uint64{0, 1 << (63 - spare)}
	if f, ok := formats[t]; ok {
		one := f.encode(1)
		edges = append(edges, f.infinity(), f.sign()|f.infinity(), 1<<f.fraction, one, one+bits%(4<<f.fraction))
	}
	if r.IntN(3) > 0 {
		bits = edges[r.IntN(len(edges))] + r.Uint64N(3) - 1
	}
	return bits << spare >> spare
}

type way func(dst, a, b []byte, t Type, op Op)

func ways() map[string]way {
	all := map[string]way{"Into": Into, "Go": inGo, "C": func(dst, a, b []byte, t Type, op Op) { inC(dst, a, b, t, op, false) }}
	if hasAVX2 {
		all["wide"] = func(dst, a, b []byte, t Type, op Op) { inC(dst, a, b, t, op, true) }
	}
	return all
}

func TestEveryWayMatchesTheReference(t *testing.T) {
	for _, typ := range Types {
		t.Run(typ.String(), func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
				op, n := Ops[r.IntN(int(Average))], r.IntN(100)
				if !Supported(typ, op) {
					op -= And
				}
				var a, b, want []byte
				add := func(to []byte, x uint64) []byte { return appendElement(to, x, typ) }
				for range n {
					x, y := operand(r, typ), operand(r, typ)
					a, b, want = add(a, x), add(b, y), add(want, reference(x, y, typ, op))
				}
				pad := bytes.Repeat([]byte{0xa5}, 1+r.IntN(8))
				for name, combine := range ways() {
					for target := range 3 { // a, b, or apart from both
						all := [3][]byte{slices.Concat(pad, a, pad), slices.Concat(pad, b, pad), slices.Concat(pad, a, pad)}
						inner := func(i int) []byte { return all[i][len(pad):][:len(a)] }
						combine(inner(target), inner(0), inner(1), typ, op)
						if !bytes.Equal(all[target], slices.Concat(pad, want, pad)) {
							t.Fatalf("%s, %v into %d:\na    %x\nb    %x\ngot  %x\nwant %x", name, op, target, a, b, inner(target), want)
						}
					}
				}
			})
		})
	}
}

func TestWaysAgreeOnEvery16BitFloat(t *testing.T) {
	a, b, want, got := make([]byte, 2<<16), make([]byte, 2<<16), make([]byte, 2<<16), make([]byte, 2<<16)
	r := rand.New(rand.NewPCG(1, 2))
	for _, typ := range []Type{Float16, BFloat16} {
		for i := range 1 << 16 {
			view[uint16](a)[i], view[uint16](b)[i] = uint16(i), uint16(operand(r, typ))
		}
		for _, op := range Ops[:And] {
			inGo(want, b, a, typ, op)
			for name, combine := range ways() {
				combine(got, a, b, typ, op)
				if !bytes.Equal(got, want) {
					t.Errorf("%s differs from Go with the operands swapped, in the %v of %v", name, op, typ)
				}
			}
		}
	}
}

func TestConversions(t *testing.T) {
	for typ, c := range map[Type]struct {
		from func(uint16) float32
		to   func(float32) uint16
	}{Float16: {half.FromFloat16, half.ToFloat16}, BFloat16: {half.FromBFloat16, half.ToBFloat16}} {
		f := formats[typ]
		rounds := func(x float32, want uint16) {
			if got, negative := c.to(x), c.to(-x); got != want || negative != want|0x8000 {
				t.Fatalf("%v: %g gives %#x and its negative %#x; want %#x", typ, x, got, negative, want)
			}
		}
		for h := range uint16(1 << 15) {
			x, negative := c.from(h), c.from(h|0x8000)
			if uint64(h) > f.infinity() {
				if !math.IsNaN(float64(x)) || c.to(x) != nan16 || c.to(negative) != nan16 {
					t.Fatalf("%v: the NaN %#x gives %g, and then %#x", typ, h, x, c.to(x))
				}
				continue
			}
			if float64(x) != f.decode(uint64(h)) || math.Float32bits(negative) != math.Float32bits(-x) {
				t.Fatalf("%v: %#x gives %g and its negative %g", typ, h, x, negative)
			}
			rounds(x, h)
			if uint64(h) < f.infinity() {
				tie := float32((f.magnitude(uint64(h)) + f.magnitude(uint64(h+1))) / 2)
				rounds(math.Nextafter32(tie, 0), h)
				rounds(tie, h+h%2)
				rounds(math.Nextafter32(tie, math.MaxFloat32), h+1)
			}
		}
		rounds(math.MaxFloat32, uint16(f.infinity()))
	}
}

func TestIntoDoesNotAllocate(t *testing.T) {
	for _, n := range []int{8, 1024} {
		if allocations := testing.AllocsPerRun(10, func() {
			var onStack [1024]byte
			Into(onStack[:n], onStack[:n], onStack[:n], Float32, Sum)
		}); allocations != 0 {
			t.Errorf("%d bytes: %v allocations", n, allocations)
		}
	}
}

func TestMisuseIsRefused(t *testing.T) {
	b := make([]byte, 800)
	for name, call := range map[string]func(){
		"bitwise floats":      func() { Into(b, b, b, Float16, Xor) },
		"unknown type":        func() { Into(b, b, b, Float64+1, Sum) },
		"unknown operation":   func() { Into(b, b, b, Int8, Average+1) },
		"short source":        func() { Into(b, b, b[:400], Int32, Sum) },
		"unequal widths":      func() { Widen(b, b, Float16) },
		"no 16-bit float":     func() { Narrow(b[:400], b, Int16) },
		"accumulated minimum": func() { Accumulate(b, b[:400], BFloat16, Min) },
		"no operands":         func() { Divide(b, Int32, 0) },
		"rounded sums":        func() { Divide(b, Float16, 3) },
		"part of an element":  func() { Into(b[1:], b[1:], b[1:], Int32, Sum) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if _, ours := recover().(string); !ours {
					t.Error("it was not refused")
				}
			}()
			call()
		})
	}
}

func BenchmarkInto(b *testing.B) {
	for _, size := range []int{8, 64, 256 << 10} {
		dst, x, y := make([]byte, size), bytes.Repeat([]byte{0x3c}, size), bytes.Repeat([]byte{0x3d}, size)
		run := func(name string, f func()) {
			b.Run(fmt.Sprint(size, "/", name), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					f()
				}
			})
		}
		run("copy", func() { copy(dst, x) })
		for _, t := range Types {
			for _, op := range Ops[:Max] {
				run(fmt.Sprint(t, "/", op), func() { Into(dst, x, y, t, op) })
			}
		}
	}
}
