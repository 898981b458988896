package conformance

import (
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/shmem"
)

// The driver also checks that no call fails with ErrTimeout before the timeout has passed.
var timedCases = []testCase{
	{name: "waits time out, and work again afterwards", kind: timed, scripts: fixed(scripts{
		{wait(0, eq, 1).fails(shmem.ErrTimeout), waitAll(2, eq, 0).vector().fails(shmem.ErrTimeout)},
		{waitAny(2, eq, 1).fails(shmem.ErrTimeout).gives(none), waitSome(2, eq, 1).fails(shmem.ErrTimeout).gives(none)},
		{signalWait(0, ge, 1).fails(shmem.ErrTimeout).gives(0), signal(2, 0, 4), signalWait(0, ge, 1).gives(4)},
	})},
	{name: "all needs each element met once, and not all together", kind: timed, scripts: fixed(scripts{
		{p(0, 0, 1), quiet(), checkpoint(), waitAll(2, eq, 1)},
		{checkpoint(), pause(shortTimeout / 3), p(0, 0, 0), quiet(), p(0, 1, 1), quiet()},
	})},
	{name: "a lock times out", kind: timed, scripts: fixed(scripts{
		1: {lock(0), checkpoint(), checkpoint(), unlock(0)},
		2: {checkpoint(), lock(0).fails(shmem.ErrTimeout), checkpoint()},
	})},
	{
		name: "a waiter that gave up does not block the lock", kind: timed,
		except: map[api]string{kernelAPI: "a kernel's failed wait keeps its place in the queue, until the program zeroes the word"},
		scripts: fixed(scripts{
			{lock(0), checkpoint(), checkpoint(), unlock(0), lock(0), unlock(0)},
			{checkpoint(), lock(0).fails(shmem.ErrTimeout), checkpoint()},
		}),
	},
	// PE 2 waits for two holders. Together they take longer than the timeout, and each takes less.
	{name: "a lock's timeout starts again when its queue moves", kind: timed, scripts: fixed(scripts{
		{lock(0), signal(1, 1, 1), lockBecomes(0, 0, 2), signal(2, 1, 1), lockBecomes(0, 0, 3), pause(shortTimeout * 6 / 10), unlock(0)},
		{wait(1, eq, 1), lock(0), pause(shortTimeout * 6 / 10), unlock(0)},
		{wait(1, eq, 1), lock(0), unlock(0)},
	})},
}

const exitIsLoss = "a C PE can leave alone only by exiting, which is a loss, and ends all waits"

var closingCases = []testCase{
	{name: "a waiter names the holder that has closed", kind: closing, shared: true, scripts: fixed(scripts{
		1: {lock(0), quiet(), checkpoint(), lockBecomes(0, 1, 2), closePE()},
		2: {checkpoint(), lock(0).fails(shmem.ErrPeerLost).naming(1)},
	})},
	{name: "a wait fails when every other PE has closed", kind: closing, scripts: fixed(scripts{
		{wait(0, eq, 7), checkpoint(), wait(1, eq, 1).fails(shmem.ErrPeerLost)},
		{p(0, 0, 7), quiet(), checkpoint(), pause(blocked), closePE()},
		{checkpoint(), pause(blocked), closePE()},
	})},
	{name: "a wait outlasts one of two peers closing", kind: closing, except: map[api]string{cAPI: exitIsLoss}, scripts: fixed(scripts{
		{wait(0, eq, 1)},
		{closePE(), checkpoint()},
		{checkpoint(), pause(ring.IsolationTime * 5 / 4), p(0, 0, 1)},
	})},
}
