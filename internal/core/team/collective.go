package team

import (
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/reduce"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/plain"
)

// Collective describes one member's part in a collective call. Its arguments are checked when it runs,
// and all members refuse the zero Collective.
type Collective struct {
	Form Form

	// The rest is for the form Data. shmem's constructors document each kind's arguments.
	Kind       collective.Kind
	Element    Element
	Dst, Src   memref.Ref // of such elements; only the root of a broadcast has a Src
	Op         Op
	Root       int
	Recv, Send []int // the counts of the V kinds
}

// Form tells the collectives that only synchronise from those that move data.
type Form uint8

// The forms.
const (
	Barrier Form = iota + 1
	Sync
	Data
)

// signature is what all members of a call of the form Data must have in common.
func (c *Collective) signature() Signature {
	first := callData + 2*uint64(c.Kind) | uint64(uint8(c.Op))<<opShift | uint64(c.Element.kind)<<elementShift | uint64(uint32(c.Root))<<rootShift
	mine := Signature{first, uint64(c.Src.Count()), uint64(c.Element.size)}
	switch c.Kind {
	case collective.AllGatherV:
		mine[1], mine[3] = uint64(c.Dst.Count()), hashCounts(c.Recv)
	case collective.ReduceScatterV:
		mine[3] = hashCounts(c.Send)
	case collective.Scatter, collective.Broadcast:
		mine[1] = uint64(c.Dst.Count())
	case collective.AllToAllV:
		mine[1] = 0
	}
	return mine
}

func hashCounts(counts []int) (hash uint64) {
	for _, count := range counts {
		hash = collective.Mix(hash, uint64(count))
	}
	return hash
}

// Op is a reduce.Op as a caller gave it, which may be no reduction at all.
type Op int

func (op Op) valid() bool { return op >= Op(reduce.Sum) && op <= Op(reduce.Average) }

func (op Op) String() string {
	if !op.valid() {
		return fmt.Sprintf("Op(%d)", int(op))
	}
	return reduce.Op(op).String()
}

// Element is the type of a collective's elements.
type Element struct {
	kind elementKind
	size int
	err  error
}

// The element types that Go lacks.
var (
	Float16  = Element{kind: kindFloat16, size: 2}
	BFloat16 = Element{kind: kindBFloat16, size: 2}
)

// ElementFor returns the Element of a Go type.
func ElementFor[T any]() Element {
	t := reflect.TypeFor[T]()
	e := Element{kind: elementKind(t.Kind()), size: int(t.Size())}
	if t.Kind() > reflect.Complex128 {
		if err := plain.Check(t); err != nil {
			e.err = fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
		}
	}
	return e
}

// Err says why such elements cannot be sent to another PE, or is nil.
func (e Element) Err() error { return e.err }

// elementKind is a reflect.Kind, or one of the constants below.
type elementKind uint8

const (
	kindFloat16 elementKind = 64 + iota
	kindBFloat16
)

func (k elementKind) String() string {
	switch k {
	case kindFloat16:
		return "float16"
	case kindBFloat16:
		return "bfloat16"
	}
	return reflect.Kind(k).String()
}

// reducedAs returns the type as which op reduces elements of that kind. A complex number is two floats.
func (k elementKind) reducedAs(op Op) (t reduce.Type, err error) {
	switch kind := reflect.Kind(k); {
	case !op.valid():
		return 0, fmt.Errorf("%w: %v is not a reduction", errs.ErrOutOfRange, op)
	case k == kindFloat16:
		t = reduce.Float16
	case k == kindBFloat16:
		t = reduce.BFloat16
	case (kind == reflect.Complex64 || kind == reflect.Complex128) && op != Op(reduce.Sum) && op != Op(reduce.Average):
		return 0, fmt.Errorf("%w: %v has a sum and an average, but no %v", errs.ErrNotSupported, k, op)
	case kind >= reflect.Int && kind <= reflect.Complex128:
		t = numberTypes[kind]
	default:
		return 0, fmt.Errorf("%w: a reduction needs numbers, not %v", errs.ErrNotSupported, k)
	}
	if !reduce.Supported(t, reduce.Op(op)) {
		return 0, fmt.Errorf("%w: %v needs integers, not %v", errs.ErrNotSupported, op, k)
	}
	return t, nil
}

var numberTypes = [...]reduce.Type{
	reflect.Int: reduce.Int64, reflect.Int8: reduce.Int8, reflect.Int16: reduce.Int16, reflect.Int32: reduce.Int32, reflect.Int64: reduce.Int64,
	reflect.Uint: reduce.Uint64, reflect.Uint8: reduce.Uint8, reflect.Uint16: reduce.Uint16, reflect.Uint32: reduce.Uint32, reflect.Uint64: reduce.Uint64,
	reflect.Uintptr: reduce.Uint64, reflect.Float32: reduce.Float32, reflect.Float64: reduce.Float64,
	reflect.Complex64: reduce.Float32, reflect.Complex128: reduce.Float64,
}
