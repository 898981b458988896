package conformance

import (
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// blocked is long enough for another PE to be past its spinning, and asleep in a wait. No result depends on that.
const blocked = 3 * time.Millisecond

var waitCases = []testCase{
	{name: "every comparison", elements: everyElement, scripts: everyComparison},
	{name: "a wait reads only its own element", elements: everyElement, scripts: fixed(scripts{
		store(0, -1, 0, -1).then(holds(1, 0), wait(1, eq, 0), testSome(3, eq, 0).gives(indices(1))),
	})},
	{name: "all", elements: everyElement, scripts: fixed(scripts{store(0, 5, 0, 7, 0).then(
		testAll(4, le, 7).gives(yes), waitAll(4, le, 7),
		testAll(4, lt, 7).gives(no),
		testAll(4, ne, 5).gives(no), // only the first is unmet
		testAll(3, ne, 7).gives(no), // only the last
		testAll(4, ne, 0).skipping().gives(no),
		testAll(4, ne, 0).skipping(1).gives(no),
		testAll(4, ne, 0).skipping(1, 3).gives(yes), waitAll(4, ne, 0).skipping(1, 3),
		testAll(4, eq, 5).vector().gives(no),
		testAll(4, le, 5).vector().gives(yes), waitAll(4, le, 5).vector(),
		testAll(4, eq, 5).vector().skipping(1, 3).gives(yes), waitAll(4, eq, 5).vector().skipping(1, 3),
	)})},
	{name: "any", elements: everyElement, scripts: fixed(scripts{store(0, 5, 0, 7, 0).then(
		testAny(4, eq, 7).gives(indices(2)), waitAny(4, eq, 7).gives(indices(2)),
		testAny(4, eq, 6).gives(none),
		testAny(2, eq, 7).gives(none), // it lies just beyond the range
		testAny(4, eq, 7).skipping(2).gives(none),
		testAny(4, ne, 0).skipping(2).gives(indices(0)), waitAny(4, eq, 0).skipping(1).gives(indices(3)),
		testAny(3, eq, 7).from(1).gives(indices(1)), waitAny(3, eq, 7).from(1).gives(indices(1)),
		testAny(4, gt, 4).vector().skipping(0).gives(indices(2)), waitAny(4, eq, 5).vector().skipping(0).gives(indices(2)),
		testAny(4, gt, 5).vector().gives(none),
	)})},
	{name: "some", elements: everyElement, scripts: fixed(scripts{store(0, 5, 0, 7, 0).then(
		testSome(4, ne, 0).gives(indices(0, 2)), waitSome(4, ne, 0).gives(indices(0, 2)),
		testSome(4, le, 7).gives(indices(0, 1, 2, 3)),
		testSome(4, eq, 6).gives(none),
		testSome(4, ne, 0).skipping(0, 2).gives(none),
		testSome(4, le, 5).skipping(1).gives(indices(0, 3)), waitSome(4, le, 5).skipping(1).gives(indices(0, 3)),
		testSome(3, eq, 0).from(1).gives(indices(0, 2)), waitSome(3, eq, 0).from(1).gives(indices(0, 2)),
		testSome(4, eq, 5).vector().gives(indices(0, 2)), waitSome(4, lt, 5).vector().skipping(3).gives(indices(1)),
	)})},
	{name: "an empty set is all met, and has no any or some", elements: []element{i32, u64}, scripts: fixed(scripts{{
		testAll(0, eq, 9).gives(yes), waitAll(0, eq, 9),
		testAny(0, eq, 0).gives(none), waitAny(0, eq, 0).gives(none),
		testSome(0, eq, 0).gives(none), waitSome(0, eq, 0).gives(none),
		waitAll(0, eq, 9).vector(), waitAny(0, eq, 9).vector().gives(none), waitSome(0, eq, 9).vector().gives(none),
		testAll(1, eq, 9).skipping(0).gives(yes), waitAll(1, eq, 9).skipping(0),
		testAll(2, eq, 9).skipping(0, 1).gives(yes), waitAll(2, eq, 9).skipping(0, 1),
		testAny(2, eq, 0).skipping(0, 1).gives(none), waitAny(2, eq, 9).skipping(0, 1).gives(none),
		testSome(2, eq, 0).skipping(0, 1).gives(none), waitSome(2, eq, 9).skipping(0, 1).gives(none),
	}})},
	{name: "any starves no element", elements: []element{i32, u64}, scripts: fixed(scripts{store(0, 1, 1, 0, 1, 0, 0, 1, 1).then(
		testAny(2, eq, 1).repeated().gives(indices(0, 1)), waitAny(2, eq, 1).repeated().gives(indices(0, 1)),
		testAny(8, eq, 1).repeated().gives(indices(0, 1, 3, 6, 7)), waitAny(8, eq, 1).repeated().gives(indices(0, 1, 3, 6, 7)),
		testAny(7, ge, 0).skipping(0, 5).repeated().gives(indices(1, 2, 3, 4, 6)),
		waitAny(7, ge, 0).skipping(0, 5).repeated().gives(indices(1, 2, 3, 4, 6)),
	)})},
	{name: "waits end when a peer writes", elements: []element{u16, i32, u64}, scripts: fixed(scripts{
		{
			checkpoint(), waitAny(4, ne, 0).gives(indices(2)),
			checkpoint(), waitSome(4, ne, 0).skipping(2).gives(indices(0)),
			checkpoint(), wait(3, gt, 5), holds(3, 6),
			checkpoint(), waitAll(6, ne, 0), holds(1, 1), holds(4, 4), holds(5, 5),
		},
		{
			checkpoint(), pause(blocked), p(0, 2, 2), quiet(),
			checkpoint(), pause(blocked), p(0, 0, 9), quiet(),
			checkpoint(), p(0, 3, 5), quiet(), pause(blocked), p(0, 3, 6), quiet(),
			checkpoint(), p(0, 4, 4), quiet(), pause(blocked), p(0, 1, 1), quiet(), pause(blocked), p(0, 5, 5), quiet(),
		},
	})},
	{name: "a wait ends at an atomic, with no quiet behind it", elements: []element{i32, u64}, scripts: fixed(scripts{
		{wait(0, eq, 3)},
		{pause(blocked), atomicAdd(0, 0, 1)},
		{pause(blocked), atomicOr(0, 0, 2)},
	})},
	{name: "tests come true with no other call", scripts: fixed(scripts{
		{
			test(0, eq, 1).gives(no), checkpoint(), test(0, eq, 1).gives(yes).eventually(),
			checkpoint(), testAny(4, eq, 2).gives(indices(1)).eventually(),
			checkpoint(), testSome(4, gt, 1).gives(indices(1, 2)).eventually(),
			checkpoint(), testAll(4, ne, 0).gives(yes).eventually(),
		},
		{checkpoint(), p(0, 0, 1), checkpoint(), p(0, 1, 2), checkpoint(), p(0, 2, 3), checkpoint(), p(0, 3, 4)},
	})},
	{name: "a signal wait gives the word, compared as unsigned", scripts: fixed(scripts{store(0, 5, -2).then(
		signalFetch(0).gives(5), signalFetch(1).gives(-2), signalFetch(2).gives(0),
		signalWait(0, eq, 5).gives(5), signalWait(0, ne, 4).gives(5),
		signalWait(0, gt, 4).gives(5), signalWait(0, ge, 5).gives(5),
		signalWait(0, lt, -1).gives(5), signalWait(0, le, 5).gives(5),
		signalWait(1, gt, 1).gives(-2), signalWait(2, eq, 0).gives(0),
	)})},
	{name: "a signal wait outlasts signals that do not meet it", scripts: fixed(scripts{
		{signalWait(0, ge, 7).gives(9)},
		{signal(0, 0, 3), pause(blocked), signal(0, 0, 3).adding(), pause(blocked), signal(0, 0, 3).adding()},
	})},
}

// everyComparison tests, and where that is true waits for, each comparison of the values at which a
// wrong width or sign would show.
func everyComparison(e element) scripts {
	halfway := int64(1) << (e.bits() / 2) // its low half is zero
	ascending := []int64{0, 1, halfway, e.signedMax(), e.topBit(), -1}
	if e.signed() {
		ascending = []int64{e.topBit(), -1, 0, 1, halfway, e.signedMax()}
	}
	s := store(0, ascending...)
	for word := range ascending {
		for rank, value := range ascending {
			truths := [...]bool{eq: word == rank, ne: word != rank, gt: word > rank, ge: word >= rank, lt: word < rank, le: word <= rank}
			for cmp, isTrue := range truths {
				if isTrue {
					s = append(s, test(int64(word), shmem.Cmp(cmp), value).gives(yes), wait(int64(word), shmem.Cmp(cmp), value))
				} else {
					s = append(s, test(int64(word), shmem.Cmp(cmp), value).gives(no))
				}
			}
		}
	}
	return scripts{s.then( // and the forms for several elements
		testAll(6, ge, ascending[0]).gives(yes), waitAll(6, le, ascending[5]),
		testAny(6, lt, ascending[1]).gives(indices(0)), waitAny(6, gt, ascending[4]).gives(indices(5)),
		testSome(6, le, ascending[2]).gives(indices(0, 1, 2)), waitSome(6, ge, ascending[3]).gives(indices(3, 4, 5)),
	)}
}
