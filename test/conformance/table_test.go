package conformance

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// table is all the cases. Those that need a job of another kind come last, so that the others can share one.
var table = slices.Concat(waitCases, transferCases, lockCases, rangeCases, timedCases, closingCases)

// ordinaryCases returns the cases that can all share one job.
func ordinaryCases() []testCase {
	return slices.DeleteFunc(slices.Clone(table), func(c testCase) bool { return c.kind != ordinary })
}

// pes is the size of every job.
const pes = 3

// scripts has a script for each rank. A PE without one only serves the others.
type scripts [pes]script

// testCase is one row of the table. It runs on a new, zeroed symmetric array.
type testCase struct {
	name     string
	elements []element // it runs once for each; nil for uint64 alone
	length   int       // of the array; 0 for 16
	scripts  func(e element) scripts
	kind     caseKind
	shared   bool           // it also runs with PEs that use different interfaces
	except   map[api]string // why an interface cannot run it

	// fatalInC names the call at which a C program without an error handler must end the job.
	fatalInC string
}

// caseKind says what a case needs of its job.
type caseKind int

const (
	ordinary caseKind = iota
	timed             // the PEs' timeout is shortTimeout
	closing           // a PE closes, so no other case can follow in that job
)

// shortTimeout is the timeout of a timed case. A machine may be too busy for it, so a timed case that
// fails is tried again with a multiple of it, and of its pauses.
const shortTimeout = 400 * time.Millisecond

// fixed is for scripts that are the same for every element type.
func fixed(s scripts) func(element) scripts { return func(element) scripts { return s } }

// api is one of the three interfaces.
type api string

const (
	goAPI     api = "go"
	cAPI      api = "c"
	kernelAPI api = "kernel"
)

// element is the type of an array's elements. The programs in testdata list the types in this order.
type element int32

const (
	i16 element = iota
	u16
	i32
	u32
	i64
	u64
)

var (
	everyElement   = []element{i16, u16, i32, u32, i64, u64}
	atomicElements = []element{i32, u32, i64, u64}
)

func (e element) signed() bool { return e%2 == 0 }
func (e element) bits() int    { return 16 << (e / 2) }

// mask has a bit for each of the type's.
func (e element) mask() uint64 { return math.MaxUint64 >> (64 - e.bits()) }

// topBit is the least value of a signed type, and the one above the signed range of an unsigned type.
func (e element) topBit() int64 { return -1 << (e.bits() - 1) }

// signedMax has all the bits below the top one.
func (e element) signedMax() int64 { return ^e.topBit() }

// float is the bits of a floating-point number of the element's size.
func (e element) float(value float64) int64 {
	if e.bits() == 32 {
		return int64(math.Float32bits(float32(value)))
	}
	return int64(math.Float64bits(value))
}

func (e element) String() string {
	if e.signed() {
		return fmt.Sprintf("int%d", e.bits())
	}
	return fmt.Sprintf("uint%d", e.bits())
}

// reasonToSkip says why an interface cannot run the case on those elements, or is empty.
func (c *testCase) reasonToSkip(a api, e element) string {
	if a == goAPI && e.bits() == 16 {
		return "Go waits only for integers of 32 and 64 bits"
	}
	return c.except[a]
}
