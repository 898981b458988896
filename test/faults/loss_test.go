package faults

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// promptLimit bounds how long it takes to notice a death, and to close after one.
const promptLimit = 2 * time.Second

// limit is how long the job may take to notice its fault.
func (j *job) limit() time.Duration {
	switch {
	case j.Fault == kill:
		return promptLimit
	case j.onRDMA(): // the guest is emulated
		return j.PeerTimeout + 3*promptLimit
	}
	return j.PeerTimeout + promptLimit
}

// closeLimit allows for one post that libfabric's verbs provider blocks while it tries to connect.
func (j *job) closeLimit() time.Duration {
	if j.Transport == "fabric:verbs" && j.Fault == cutOff {
		return 2 * promptLimit
	}
	return promptLimit
}

func TestOneOfThreeIsLost(t *testing.T) {
	overlapping(t)
	for _, n := range networks(ipc, tcp, tcpOnTwo, shm) {
		for i, f := range []fault{kill, pause, cutOff} {
			for _, victim := range []int{0, 1 + i%2} {
				switch {
				case f == cutOff && (n == ipc || n == shm): // there is no network between the PEs
				case (victim == 0) == (f == pause) && (n == tcpOnTwo || *transports != ""):
				default:
					together(t, fmt.Sprintf("%v/PE %d %s", n, victim, f), func(t *testing.T) {
						testOneLost(t, plan{Script: "one lost", Transport: n.transport, Rails: n.rails, Size: 3, Victims: []int{victim}, Fault: f})
					})
				}
			}
		}
	}
}

func testOneLost(t *testing.T, p plan) {
	if p.Fault == cutOff {
		p.isolateVictims()
	}
	j := start(t, p)
	j.await("waiting", j.all()...)
	time.Sleep(100 * time.Millisecond) // fabric:shm survives only the loss of a PE that is at rest
	j.inject(j.Victims...)
	injected := time.Now()
	j.command("injected", j.survivors()...)
	if took := j.await("noticed", j.survivors()...).Sub(injected); took > j.limit() {
		t.Errorf("the waits ended after %v", took)
	}
	j.await("recovered", j.survivors()...)
	if j.Fault == pause {
		j.resume(j.Victims...)
	}
	closing := j.survivors()
	if j.Fault != kill && (!j.onRDMA() || j.Fault != cutOff) {
		j.await("noticed", j.Victims...)
		closing = j.all()
	}
	if took := j.close(closing...); took > j.closeLimit() {
		t.Errorf("closing took %v", took)
	}
}

func oneLost(a *pe) {
	victim, survivors := a.plan.Victims[0], a.plan.survivors()
	flag := a.words(2)
	a.newRing(a.words(ringSize), a.plan.all(), 0).eachKind()
	check(a.Barrier(a.ctx))
	waitForFlag := func() error {
		_, err := a.SignalWait(a.ctx, flag, 0, shmem.Equal, 1)
		return err
	}
	if a.isVictim() {
		a.report("waiting")
		expectLost("the victim's wait", waitForFlag(), survivors...)
		a.report("noticed")
		return
	}

	var waits sync.WaitGroup
	wait := func(what string, call func() error) { waits.Go(func() { expectLost(what, call(), victim) }) }
	wait("a wait on a word", waitForFlag)
	wait("a barrier", func() error { return a.Barrier(a.ctx) })
	a.report("waiting")
	a.awaitCommand("injected")
	if must(a.Route(victim, shmem.Host)).Path != "mapped" {
		wait("an atomic", func() error {
			_, err := shmem.AtomicFetchInc(a.ctx, flag, victim, 1)
			return err
		})
		wait("a quiet", func() error {
			if err := flag.P(victim, 1, 1); err != nil {
				return err
			}
			return a.Quiet(a.ctx)
		})
	}
	waits.Wait()
	a.report("noticed")

	expectLost("acknowledge", a.Acknowledge(), victim)
	expectLost("a put to the lost PE", flag.P(victim, 1, 1), victim)
	a.newRing(a.regroup(ringSize, a.plan.Victims), survivors, 1).eachKind()
	other := survivors[1-slices.Index(survivors, a.me)]
	waits.Go(func() { check(waitForFlag()) })
	check(a.Signal(other, shmem.Signal{Word: flag, Value: 1}))
	waits.Wait()
	check(a.Quiet(a.ctx))
	a.report("recovered")
}

// TestSeveralAreLostUnderLoad fills the survivors' queues with traffic for PEs that no longer answer.
func TestSeveralAreLostUnderLoad(t *testing.T) {
	overlapping(t)
	for _, n := range networks(tcp, tcpOnTwo) {
		for _, f := range []fault{kill, pause, cutOff} {
			if f != pause && n == tcpOnTwo || f == cutOff && *transports != "" {
				continue
			}
			together(t, fmt.Sprintf("%v/%s", n, f), func(t *testing.T) {
				p := plan{Script: "several", Transport: n.transport, Rails: n.rails, Size: 6, Victims: []int{1, 2, 4, 5}, Fault: f}
				if f == cutOff {
					p.isolateVictims()
				}
				j := start(t, p)
				j.await("ready", j.all()...)
				j.inject(j.Victims...)
				j.command("injected", j.survivors()...)
				j.await("recovered", j.survivors()...)
				if took := j.close(j.survivors()...); took > j.closeLimit() {
					t.Errorf("closing took %v", took)
				}
			})
		}
	}
}

// TestPausedPEsHoldUpNoOther has the same load, before the paused PEs are taken for lost.
func TestPausedPEsHoldUpNoOther(t *testing.T) {
	overlapping(t)
	for _, n := range networks(tcp, tcpOnTwo) {
		together(t, n.String(), func(t *testing.T) {
			j := start(t, plan{Script: "several", Transport: n.transport, Rails: n.rails, Size: 6, Victims: []int{1, 2, 4, 5}, Fault: pause, PeerTimeout: -1})
			j.await("ready", j.all()...)
			j.inject(j.Victims...)
			j.command("injected", j.survivors()...)
			j.await("unhindered", j.survivors()...)
			j.Fault = kill
			j.inject(j.Victims...)
			j.await("recovered", j.survivors()...)
			j.close(j.survivors()...)
		})
	}
}

func severalLost(a *pe) {
	const long = 128 << 10
	target, early := a.words(long), a.words(ringSize)
	for _, rank := range a.plan.all() { // every pair has a connection
		must(target.G(a.ctx, rank, 0))
	}
	check(a.Barrier(a.ctx))
	a.report("ready")
	if a.isVictim() {
		return
	}
	a.awaitCommand("injected")
	var floods sync.WaitGroup
	for _, victim := range a.plan.Victims {
		data, sink := pattern(long), make([]uint64, long)
		for _, call := range []func() error{
			func() error { return target.PutNBI(victim, 0, data[:1<<10]) },
			func() error { return target.PutNBI(victim, 0, data) },
			func() error { return target.GetNBI(sink, victim, 0) },
		} {
			floods.Go(func() {
				var err error
				for err == nil {
					err = call()
				}
				expectLost("a flood", err, a.plan.Victims...)
			})
		}
	}
	if a.plan.PeerTimeout < 0 {
		time.Sleep(300 * time.Millisecond) // for the queues to fill
		r := a.newRing(early, a.plan.survivors(), 0)
		for _, n := range []int{3, longest} {
			for _, kind := range []func(int) error{r.put, r.put, r.get, r.atomic, r.put} {
				r.round++
				check(kind(n))
			}
		}
		a.report("unhindered")
	}
	floods.Wait()
	a.newRing(a.regroup(ringSize, a.plan.Victims), a.plan.survivors(), 1).eachKind()
	a.report("recovered")
}

func TestBusyPEIsNotLost(t *testing.T) {
	overlapping(t)
	for _, n := range networks(ipc, tcp) {
		together(t, n.String(), func(t *testing.T) {
			j := start(t, plan{Script: "busy", Transport: n.transport, Size: 3})
			j.await("done", j.all()...)
			j.close(j.all()...)
		})
	}
}

// busy has PE 0 compute for twice the peer timeout on its only processor, with no call to the library.
func busy(a *pe) {
	count := a.words(1)
	if a.me == 0 {
		runtime.GOMAXPROCS(1)
	}
	check(a.Barrier(a.ctx))
	for start := time.Now(); a.me != 2 && time.Since(start) < 2*a.plan.PeerTimeout; {
		if a.me == 1 {
			must(shmem.AtomicFetchInc(a.ctx, count, 0, 0))
			time.Sleep(50 * time.Millisecond)
		}
	}
	check(a.Barrier(a.ctx))
	a.report("done")
}

// TestPartition runs three hosts of two PEs, and cuts one off. Each side carries on by itself.
func TestPartition(t *testing.T) {
	overlapping(t)
	for _, victims := range [][]int{{0, 1}, {4, 5}} {
		together(t, fmt.Sprint("PEs ", victims), func(t *testing.T) {
			j := start(t, plan{Script: "partitions", Transport: "auto", Size: 6, Hosts: []int{0, 0, 1, 1, 2, 2}, Victims: victims, Fault: cutOff})
			j.await("waiting", j.all()...)
			j.inject(victims...)
			if injected := time.Now(); j.await("noticed", j.all()...).Sub(injected) > j.limit() {
				t.Errorf("the waits ended after %v", time.Since(injected))
			}
			j.await("recovered", j.all()...)
			j.close(j.all()...)
		})
	}
}

func partitions(a *pe) {
	expect(a.LocalSize() == 2 && a.LocalRank() == a.me%2, "the PE is %d of %d on its host", a.LocalRank(), a.LocalSize())
	for rank := range a.Size() {
		want := shmem.Route{Transport: "fabric:tcp", Path: "network"}
		if rank/2 == a.me/2 {
			want = shmem.Route{Transport: "ipc", Path: "mapped"}
		}
		got := must(a.Route(rank, shmem.Host))
		expect(got == want, "the route to PE %d is %+v", rank, got)
	}
	flag := a.words(1)
	a.newRing(a.words(ringSize), a.plan.all(), 0).eachKind()
	check(a.Barrier(a.ctx))
	near, far := a.plan.survivors(), a.plan.Victims
	if a.isVictim() {
		near, far = far, near
	}
	a.report("waiting")
	_, err := a.SignalWait(a.ctx, flag, 0, shmem.Equal, 1)
	expectLost("a wait on a word", err, far...)
	a.report("noticed")
	a.newRing(a.regroup(ringSize, far), near, 1).eachKind()
	a.report("recovered")
}
