package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// TestSeeded injects faults into PEs in the middle of verified traffic. A seed fixes the job, the fault, the
// delays and the traffic, though not how the processes interleave.
func TestSeeded(t *testing.T) {
	overlapping(t)
	first := testenv.Seed(t)
	for i := range uint64(*runs) {
		seed := first + i
		together(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("to repeat it: WARPRAIL_TEST_SEED=%d go test ./test/faults -run TestSeeded -runs 1", seed)
				}
			})
			runSeed(t, seed)
		})
	}
}

func runSeed(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 1<<32))
	delay := func(limit time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(limit)))) }
	p, returns := randomPlan(random)
	p.Seed = seed
	t.Logf("%s on %d rails, hosts %v: PEs %v of %d %s (briefly: %t, and back: %t)", p.Transport, p.Rails, p.Hosts, p.Victims, p.Size, p.Fault, p.Brief, returns)

	j := start(t, p)
	j.await("open", j.all()...)
	j.command("go", j.all()...)
	for _, victim := range j.Victims {
		delay([]time.Duration{time.Millisecond, 20 * time.Millisecond, 80 * time.Millisecond}[random.IntN(3)])
		j.inject(victim)
		if j.Fault == cutOff {
			break // they share a host
		}
	}
	if j.Brief {
		delay(j.PeerTimeout / 8)
		j.resume(j.Victims...)
		delay(20 * time.Millisecond)
		j.command("halt", 0)
		j.await("halted", j.all()...)
		j.close(j.all()...)
		return
	}
	j.await("regrouped", j.survivors()...)
	if returns {
		j.resume(j.Victims...)
	}
	j.command("go", j.survivors()...)
	if returns || j.Fault == cutOff {
		j.await("noticed", j.Victims...)
		j.close(j.Victims...)
	}
	j.command("check", j.survivors()...)
	j.await("intact", j.survivors()...)
	j.close(j.survivors()...)
}

// randomPlan picks a job, and whether paused victims resume after they have been taken for lost.
func randomPlan(random *rand.Rand) (p plan, returns bool) {
	all := networks(ipc, tcp, tcp, tcpOnTwo, mappedAndByTCP)
	n := all[random.IntN(len(all))]
	p = plan{Script: "rounds", Transport: n.transport, Rails: n.rails, Size: 3 + random.IntN(2), Fault: pause}
	p.Victims = random.Perm(p.Size)[:1+random.IntN(p.Size-2)]
	switch kind := random.IntN(7); {
	case kind < 2 && n != ipc && !p.onRDMA():
		p.Fault = cutOff
	case kind < 4:
		p.Fault = kill
	case kind == 4:
		p.Brief = random.IntN(2) == 0
	default:
		returns = true
	}
	switch {
	case p.Fault == cutOff:
		p.isolateVictims()
	case n == mappedAndByTCP:
		p.Hosts = []int{0, 0, 1, 1}[:p.Size]
	}
	return p, returns
}

func rounds(a *pe) {
	a.report("open")
	a.awaitCommand("go")
	var r *ring
	array, err := shmem.Alloc[uint64](a.ctx, a.PE, ringSize, shmem.Host)
	if err == nil {
		for r = a.newRing(array, a.plan.all(), 0); err == nil && !r.halted; {
			err = r.step()
		}
		defer r.verify()
	}
	switch {
	case a.plan.Brief:
		check(err)
		a.report("halted")
		return
	case a.isVictim():
		expectLost("a victim's traffic", err, slices.DeleteFunc(a.plan.all(), func(rank int) bool { return rank == a.me })...)
		a.report("noticed")
		return
	}
	expectLost("traffic", err, a.plan.Victims...)
	again := a.newRing(a.regroup(ringSize, a.plan.Victims), a.plan.survivors(), 1)
	a.report("regrouped")
	a.awaitCommand("go")
	for range 30 {
		check(again.step())
	}
	a.awaitCommand("check")
	again.eachKind()
	a.report("intact")
}
