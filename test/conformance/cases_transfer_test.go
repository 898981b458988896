package conformance

import (
	"math"

	"github.com/warprail/warprail/pkg/shmem"
)

// long is a number of 8-byte elements that no longer travels inside a message, which holds 16 KiB.
const long = 2100

var transferCases = []testCase{
	{name: "p and g touch one element", elements: everyElement, scripts: fixed(everyPE(func(me, next int) script {
		return script{
			p(next, 1, -2), p(me, 3, int64(me)+1), barrier(),
			holds(0, 0), holds(1, -2), holds(2, 0),
			g(next, 0).gives(0), g(next, 1).gives(-2), g(next, 3).gives(int64(next) + 1), g(me, 3).gives(int64(me) + 1),
		}
	}))},
	{name: "put and get touch only their elements", length: long + 30, scripts: fixed(everyPE(func(me, next int) script {
		return script{
			put(next, 1, 20, 100), put(next, 22, 0, 7), put(me, 23, 3, 7), put(next, 27, long, 1000), barrier(),
			holds(0, 0), testAll(20, eq, 100).from(1).vector().gives(yes), holds(21, 0), holds(22, 0),
			holds(26, 0), testAll(long, eq, 1000).from(27).vector().gives(yes), holds(27+long, 0),
			get(next, 1, 20, 100).gives(20), get(next, 1, 0, 100).gives(0), get(me, 23, 3, 7).gives(3), get(next, 27, long, 1000).gives(long),
		}
	}))},
	{name: "quiet completes puts, atomics and signals", length: long + 3, scripts: fixed(everyPE(func(_, next int) script {
		return script{
			putNBI(next, 3, long, 1), p(next, 0, 7), atomicAdd(next, 1, 8), signal(next, 2, 9), quiet(), checkpoint(),
			holds(2+long, long), holds(0, 7), holds(1, 8), holds(2, 9), testAll(long, eq, 1).from(3).vector().gives(yes),
		}
	}))},
	{name: "fence orders a long put ahead of a flag", length: long + 1, scripts: fixed(scripts{
		{wait(0, eq, 1), holds(long, long), testAll(long, eq, 1).from(1).vector().gives(yes)},
		{putNBI(0, 1, long, 1), fence(), atomicSet(0, 0, 1), quiet(), putNBI(2, 1, long, 1), fence(), p(2, 0, 1), quiet()},
		{wait(0, eq, 1), holds(long, long), testAll(long, eq, 1).from(1).vector().gives(yes)},
	})},
	{name: "fence orders writes to one element, and a get behind them", length: long, scripts: fixed(everyPE(func(_, next int) script {
		return script{
			putNBI(next, 0, long, 1), fence(), p(next, long-1, 5), fence(), atomicAdd(next, long-1, 1), fence(), g(next, long-1).gives(6),
			atomicSet(next, 0, 8), fence(), p(next, 0, 9), barrier(), holds(0, 9), holds(long-1, 6),
		}
	}))},
	{name: "a signal follows its data", length: long + 4, scripts: fixed(everyPE(func(_, next int) script {
		return script{
			put(next, 4, long, 1).withSignal(0, -5), put(next, 2, 2, 7).withSignal(1, 3).adding(),
			signalWait(0, ne, 0).gives(-5), holds(3+long, long), testAll(long, eq, 1).from(4).vector().gives(yes),
			signalWait(1, ne, 0).gives(3), holds(2, 7), holds(3, 8),
		}
	}))},
	{name: "one caller's signals to a word keep their order", length: long + 1, scripts: fixed(everyPE(func(_, next int) script {
		return script{
			put(next, 1, long, 1).withSignal(0, 100), signal(next, 0, 10), signal(next, 0, 1).adding(), put(next, 1, 0, 0).withSignal(0, 2).adding(),
			barrier(), signalFetch(0).gives(13),
		}
	}))},
	{name: "every atomic", elements: atomicElements, scripts: everyAtomic},
	{name: "floating-point adds", elements: []element{u32, u64}, scripts: everyFloatAdd},
	{name: "floating-point adds of all PEs add up", shared: true, scripts: func(e element) scripts {
		return everyPE(func(int, int) script {
			return times(20, floatAdd(1, 0, e.float(0.75)), floatAdd(1, 0, e.float(-0.5))).then(barrier(), fetch(1, 0).gives(e.float(pes*5)))
		})
	}},
	{name: "atomics and signals of all PEs add up", shared: true, scripts: fixed(everyPE(func(int, int) script {
		return times(20, atomicAdd(1, 0, 1), signal(1, 0, 1<<32).adding()).then(barrier(), fetch(1, 0).gives(pes*20*(1+1<<32)))
	}))},
}

// everyAtomic works on an element between two others, with values that have the top bit set and adds
// that carry out of it.
func everyAtomic(e element) scripts {
	top := e.topBit()
	return everyPE(func(_, next int) script {
		return script{
			fetchAdd(next, 1, -1).gives(0), fetchAdd(next, 1, 1).gives(-1),
			fetchOr(next, 1, top|12).gives(0), fetchAnd(next, 1, top|6).gives(top | 12), fetchXor(next, 1, 5).gives(top | 4),
			compareSwap(next, 1, 1, 9).gives(top | 1), compareSwap(next, 1, top|1, 3).gives(top | 1),
			swap(next, 1, -3).gives(3), fetch(next, 1).gives(-3),
			atomicAdd(next, 1, 5), fence(), fetch(next, 1).gives(2),
			atomicOr(next, 1, top|10), fence(), fetch(next, 1).gives(top | 10),
			atomicAnd(next, 1, top|12), fence(), fetch(next, 1).gives(top | 8),
			atomicXor(next, 1, top|9), fence(), fetch(next, 1).gives(1),
			atomicSet(next, 1, -7), barrier(), holds(0, 0), holds(1, -7), holds(2, 0),
		}
	})
}

// everyFloatAdd works on an element between two others. 2^-60 is lost beside 1.25 in both types.
func everyFloatAdd(e element) scripts {
	f := e.float
	return everyPE(func(_, next int) script {
		return script{
			fetchFloatAdd(next, 1, f(1.5)).gives(0), fetchFloatAdd(next, 1, f(-4)).gives(f(1.5)),
			floatAdd(next, 1, f(3.75)), fence(), fetchFloatAdd(next, 1, f(0x1p-60)).gives(f(1.25)),
			fetchFloatAdd(next, 1, f(math.Inf(-1))).gives(f(1.25)),
			barrier(), holds(0, 0), holds(1, f(math.Inf(-1))), holds(2, 0),
		}
	})
}

// far is an index, and a count, beyond every heap.
const far = 1 << 50

// refused returns the steps, each of which must fail with ErrOutOfRange.
func refused(steps ...step) (s script) {
	for _, each := range steps {
		s = append(s, each.fails(shmem.ErrOutOfRange))
	}
	return s
}

const checksHeaps = "it checks a range against the heaps, and not against single allocations"

var rangeCases = []testCase{
	{name: "a PE outside the job is refused", fatalInC: "shmem_ulong_p", scripts: fixed(scripts{refused(
		p(pes, 0, 1), p(-1, 0, 1), g(pes, 0), put(pes, 0, 2, 1), get(-1, 0, 2, 1),
		put(pes, 0, 2, 1).withSignal(2, 1), signal(pes, 0, 1), atomicAdd(pes, 0, 1), fetch(-1, 0),
	)})},
	{name: "a place outside the heaps is refused, and nothing is written", scripts: fixed(scripts{
		refused(
			p(1, far, 1), p(1, -far, 1), g(1, far), put(1, far, 2, 1), putNBI(1, far, 2, 1), get(1, far, 2, 1), atomicSet(1, far, 1),
			put(1, 0, 2, 1).withSignal(far, 1), put(1, far, 2, 1).withSignal(2, 1), signal(1, far, 1),
			lock(far), tryLock(far).gives(no), unlock(far),
		).then(barrier()),
		{barrier(), testAll(16, eq, 0).gives(yes)},
		{barrier()},
	})},
	{name: "a wait outside the heaps is refused", scripts: fixed(scripts{refused(
		wait(far, eq, 0), test(far, eq, 0).gives(no), signalWait(far, ge, 1).gives(0), signalFetch(far).gives(0),
		waitAll(far, eq, 0), waitAny(far, eq, 0).gives(none), waitSome(2, eq, 0).from(far).gives(none),
		testAll(far, eq, 0).gives(no), testAny(far, eq, 0).gives(none), testSome(2, eq, 0).from(far).gives(none),
	)})},
	{name: "an unknown comparison is refused", scripts: fixed(scripts{refused(
		wait(0, le+1, 0), wait(0, eq-1, 0), test(0, le+1, 0).gives(no),
		waitAny(2, le+1, 0).gives(none), testSome(2, le+1, 0).gives(none), waitAll(0, le+1, 0),
	)})},
	{
		name:   "a range that ends beyond its array is refused",
		except: map[api]string{cAPI: checksHeaps, kernelAPI: checksHeaps},
		scripts: fixed(scripts{refused(
			p(1, 16, 1), put(1, 15, 2, 1), get(1, 15, 2, 1), fetch(1, 16), wait(16, eq, 0), testAll(17, eq, 0), lock(16),
		)}),
	},
	{name: "a failed floating-point add gives a NaN", elements: []element{u32, u64}, scripts: func(e element) scripts {
		return scripts{refused(fetchFloatAdd(pes, 0, e.float(1)).gives(-1), floatAdd(1, far, e.float(1)))}
	}},
	{name: "a failed atomic gives a value that does not mean success", elements: []element{i32, u64}, scripts: func(e element) scripts {
		greatest := int64(-1)
		if e.signed() {
			greatest = e.signedMax()
		}
		return scripts{refused(
			compareSwap(pes, 0, 5, 1).gives(^5), swap(pes, 0, 7).gives(7), fetchOr(pes, 0, 4).gives(4),
			fetchAdd(pes, 0, 1).gives(greatest).givesIn(cAPI, e.signedMax()), // C's is the signed one for every type
			fetchAdd(pes, 0, -1).gives(0), fetchAnd(pes, 0, 1).gives(0), fetchXor(pes, 0, 1).gives(0),
		)}
	}},
}
