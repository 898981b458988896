package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// TestSeeded strikes PEs in the middle of verified traffic. A seed fixes the job, the fault, the
// delays and the traffic, though not how the processes interleave.
func TestSeeded(t *testing.T) {
	overlapping(t)
	for i := range uint64(*runs) {
		seed := *firstSeed + i
		together(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("to repeat it: go test ./test/faults -run TestSeeded -seed %d -runs 1", seed)
				}
			})
			runSeed(t, seed)
		})
	}
}

func runSeed(t *testing.T, seed uint64) {
	dice := rand.New(rand.NewPCG(seed, 1<<32))
	delay := func(limit time.Duration) { time.Sleep(time.Duration(dice.Int64N(int64(limit)))) }
	p, returns := draw(dice)
	p.Seed = seed
	t.Logf("%s on %d rails, hosts %v: PEs %v of %d %s (briefly: %t, and back: %t)", p.Transport, p.Rails, p.Hosts, p.Victims, p.Size, p.Fault, p.Brief, returns)

	j := start(t, p)
	j.await("open", j.all()...)
	j.tell("go", j.all()...)
	for _, victim := range j.Victims {
		delay([]time.Duration{time.Millisecond, 20 * time.Millisecond, 80 * time.Millisecond}[dice.IntN(3)])
		j.strike(victim)
		if j.Fault == cutOff {
			break // they share a host
		}
	}
	if j.Brief {
		delay(j.PeerTimeout / 8)
		j.resume(j.Victims...)
		delay(20 * time.Millisecond)
		j.tell("halt", 0)
		j.await("halted", j.all()...)
		j.close(j.all()...)
		return
	}
	j.await("regrouped", j.survivors()...)
	if returns {
		j.resume(j.Victims...)
	}
	j.tell("go", j.survivors()...)
	if returns || j.Fault == cutOff {
		j.await("noticed", j.Victims...)
		j.close(j.Victims...)
	}
	j.tell("check", j.survivors()...)
	j.await("intact", j.survivors()...)
	j.close(j.survivors()...)
}

// draw picks a job, and whether paused victims return after they have been given up.
func draw(dice *rand.Rand) (p plan, returns bool) {
	all := networks(ipc, tcp, tcp, tcpOnTwo, mappedAndByTCP)
	n := all[dice.IntN(len(all))]
	p = plan{Script: "rounds", Transport: n.transport, Rails: n.rails, Size: 3 + dice.IntN(2), Fault: pause}
	p.Victims = dice.Perm(p.Size)[:1+dice.IntN(p.Size-2)]
	switch kind := dice.IntN(7); {
	case kind < 2 && n != ipc && !p.onRDMA():
		p.Fault = cutOff
	case kind < 4:
		p.Fault = kill
	case kind == 4:
		p.Brief = dice.IntN(2) == 0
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

func rounds(a *actor) {
	a.say("open")
	a.hear("go")
	var r *ring
	array, err := shmem.Alloc[uint64](a.ctx, a.PE, ringSize, shmem.Host)
	if err == nil {
		for r = a.newRing(array, a.plan.all(), 0); err == nil && !r.halted; {
			err = r.step()
		}
		defer r.audit()
	}
	switch {
	case a.plan.Brief:
		check(err)
		a.say("halted")
		return
	case a.isVictim():
		expectLost("a victim's traffic", err, slices.DeleteFunc(a.plan.all(), func(rank int) bool { return rank == a.me })...)
		a.say("noticed")
		return
	}
	expectLost("traffic", err, a.plan.Victims...)
	again := a.newRing(a.regroup(ringSize, a.plan.Victims), a.plan.survivors(), 1)
	a.say("regrouped")
	a.hear("go")
	for range 30 {
		check(again.step())
	}
	a.hear("check")
	again.tour()
	a.say("intact")
}
