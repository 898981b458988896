package reduce

import (
	"math"

	"github.com/warprail/warprail/internal/mem/half"
)

const (
	nan16 = 1<<15 - 1
	nan32 = 1<<31 - 1
	nan64 = 1<<63 - 1
)

func inGo(dst, a, b []byte, t Type, op Op) {
	switch t {
	case Int8:
		integers[int8](dst, a, b, op)
	case Int16:
		integers[int16](dst, a, b, op)
	case Int32:
		integers[int32](dst, a, b, op)
	case Int64:
		integers[int64](dst, a, b, op)
	case Uint8:
		integers[uint8](dst, a, b, op)
	case Uint16:
		integers[uint16](dst, a, b, op)
	case Uint32:
		integers[uint32](dst, a, b, op)
	case Uint64:
		integers[uint64](dst, a, b, op)
	case Float16:
		d, x, y := view[uint16](dst), view[uint16](a), view[uint16](b)
		for i := range d {
			d[i] = half.ToFloat16(arithmetic(half.FromFloat16(x[i]), half.FromFloat16(y[i]), op))
		}
	case BFloat16:
		d, x, y := view[uint16](dst), view[uint16](a), view[uint16](b)
		for i := range d {
			d[i] = half.ToBFloat16(arithmetic(half.FromBFloat16(x[i]), half.FromBFloat16(y[i]), op))
		}
	case Float32:
		floats(dst, a, b, op, math.Float32frombits(nan32))
	case Float64:
		floats(dst, a, b, op, math.Float64frombits(nan64))
	}
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

func integers[T integer](dst, a, b []byte, op Op) {
	d, x, y := view[T](dst), view[T](a), view[T](b)
	for i := range d {
		switch op {
		case And:
			d[i] = x[i] & y[i]
		case Or:
			d[i] = x[i] | y[i]
		case Xor:
			d[i] = x[i] ^ y[i]
		default:
			d[i] = arithmetic(x[i], y[i], op)
		}
	}
}

func floats[T float32 | float64](dst, a, b []byte, op Op, nan T) {
	d, x, y := view[T](dst), view[T](a), view[T](b)
	for i := range d {
		d[i] = arithmetic(x[i], y[i], op)
		if math.IsNaN(float64(d[i])) {
			d[i] = nan
		}
	}
}

// arithmetic relies on Go's min and max, which treat NaN and -0 as the package promises.
func arithmetic[T integer | float32 | float64](x, y T, op Op) T {
	switch op {
	case Sum:
		return x + y
	case Product:
		return x * y
	case Min:
		return min(x, y)
	}
	return max(x, y)
}
