package rails

import (
	"bytes"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
)

func eachProvider(t *testing.T, test func(t *testing.T, open func(int) transport.Endpoint)) {
	for _, name := range []string{"tcp", "shm"} {
		t.Run(name, func(t *testing.T) { test(t, provider(t, name)) })
	}
}

// doze polls a node as a proxy that never spins would, until done. No sleep may run to its limit.
func (r *rig) doze(node int, sleeper *idle.Sleeper, done func() bool) {
	const limit = 10 * time.Second
	for r.poll(node); !done(); r.poll(node) {
		watch := r.nodes[node].(transport.Idler).Idle()
		if watch.Probe == nil {
			sleeper.Sleep(idle.Nothing, idle.Period)
			continue
		}
		start := time.Now()
		sleeper.Sleep(idle.Watch{Fabric: watch}, limit)
		if time.Since(start) > limit/2 {
			r.Errorf("node %d was not woken", node)
			return
		}
	}
}

func TestSleepersAreWoken(t *testing.T) {
	eachProvider(t, func(t *testing.T, open func(int) transport.Endpoint) {
		r := newRig(t, "round-robin", open, 3, 3)
		op, src, dst := r.write(0, 1, 300<<10)
		for range 3 {
			r.do(0, op)
		}
		var sleepers [2]*idle.Sleeper
		for i := range sleepers {
			var err error
			sleepers[i], err = idle.NewSleeper()
			r.must(err)
			defer func() { r.must(sleepers[i].Close()) }()
		}
		var stop atomic.Bool
		var target sync.WaitGroup
		target.Go(func() { r.doze(1, sleepers[1], stop.Load) })
		for round := 0; round < 24 && !t.Failed(); round++ {
			time.Sleep(time.Duration(round%4) * linger / 2)
			op.Kind = []transport.Kind{transport.Write, transport.Read}[round%2]
			src[round]++
			if n, err := r.nodes[0].Post([]transport.Op{op}); n != 1 {
				t.Errorf("Post gave %v", err)
				break
			}
			r.doze(0, sleepers[0], func() bool { return len(r.seen[0]) > round })
			if !t.Failed() && (r.seen[0][round].Err != nil || !bytes.Equal(dst, src)) {
				t.Errorf("round %d gave %+v, or the wrong bytes", round, r.seen[0][round])
			}
		}
		stop.Store(true)
		sleepers[1].Wake()
		target.Wait()
	})
}

// counted counts the polls of a real rail.
type counted struct {
	transport.Endpoint
	transport.Idler
	polls *atomic.Int64
}

func (c counted) Poll(out []transport.Completion) (int, error) {
	c.polls.Add(1)
	return c.Endpoint.Poll(out)
}

func TestIdleWorkersStopPolling(t *testing.T) {
	eachProvider(t, func(t *testing.T, open func(int) transport.Endpoint) {
		var polls atomic.Int64
		r := newRig(t, "split", func(rail int) transport.Endpoint {
			e := open(rail)
			return counted{e, e.(transport.Idler), &polls}
		}, 3, 3, 3)
		for to := range r.nodes {
			op, _, _ := r.write(0, to, 1<<20)
			r.do(0, op)
		}
		r.must(r.nodes[2].Close())
		for try := 0; ; try++ {
			before := polls.Load()
			time.Sleep(50 * time.Millisecond)
			if polls.Load() == before {
				break
			}
			if try == 100 {
				t.Fatalf("idle rails were polled %d times in 50 ms", polls.Load()-before)
			}
		}
	})
}

func TestRegionsComeAndGoDuringTraffic(t *testing.T) {
	eachProvider(t, func(t *testing.T, open func(int) transport.Endpoint) {
		r := newRig(t, "split", open, 2, 2)
		op, src, dst := r.write(0, 1, 4<<20)
		for range 8 {
			clear(dst)
			r.post(0, op)
			r.until("the write", func() bool {
				for _, e := range r.nodes {
					region, err := e.Register(make([]byte, 64))
					r.must(err)
					r.must(region.Close())
				}
				r.pollFor(200 * time.Microsecond)
				return len(r.seen[0]) > 0
			})
			r.must(r.next(0).Err)
			if !bytes.Equal(dst, src) {
				t.Fatal("the wrong bytes arrived")
			}
		}
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	descriptors := func() int {
		all, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(all)
	}
	eachProvider(t, func(t *testing.T, open func(int) transport.Endpoint) {
		newRig(t, "split", open, 2).close() // loads the library
		before := descriptors()
		r := newRig(t, "split", open, 4, 4)
		op, _, _ := r.write(0, 1, 1<<20)
		r.do(0, op)
		r.post(0, op)
		r.nodes[0].(transport.Idler).Idle()
		r.close()
		if after := descriptors(); after != before || pollers.awakeWorkers.Load() != 0 || pollers.endpoints.Load() != 0 {
			t.Errorf("%d descriptors became %d, with %d workers awake", before, after, pollers.awakeWorkers.Load())
		}
	})
}
