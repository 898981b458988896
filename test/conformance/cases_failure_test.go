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
	{name: "a lock times out", kind: timed, scripts: fixed(scripts{
		1: {lock(0), checkpoint(), checkpoint(), unlock(0)},
		2: {checkpoint(), lock(0).fails(shmem.ErrTimeout), checkpoint()},
	})},
}

const exitIsLoss = "a C PE can leave alone only by exiting, which is a loss, and ends all waits"

var closingCases = []testCase{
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
