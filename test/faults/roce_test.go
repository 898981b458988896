package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The tests of this file run whole jobs on Soft-RoCE, in the guest of scripts/test-rdma.

func needRoCE(t *testing.T) {
	if *transports == "" {
		t.Skip("scripts/test-rdma runs it, in the Soft-RoCE guest")
	}
	verbstest.NeedGuest(t)
}

// TestRoCESettings reads back from the queue pairs what a program and the variables of NCCL and NVSHMEM ask for.
func TestRoCESettings(t *testing.T) {
	needRoCE(t)
	t.Setenv("NCCL_IB_HCA", "^=rxe0:1")
	t.Setenv("NCCL_IB_TC", "41")
	t.Setenv("NVSHMEM_IB_TRAFFIC_CLASS", "106")
	t.Setenv("NCCL_IB_TIMEOUT", "19")
	var log bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	incast(t, 2, shmem.Config{Transport: "verbs", QueuePairs: 3, PartitionKey: 0xffff, Logger: logger})

	pairs := 0
	for lines := json.NewDecoder(&log); lines.More(); {
		var line struct {
			Msg, Device  string
			TrafficClass int `json:"traffic_class"`
			Timeout      int
		}
		if lines.Decode(&line) != nil || line.Msg != "connected a queue pair" {
			continue
		}
		pairs++
		if line.Device != "rxe1" || line.TrafficClass != 106 || line.Timeout != 19 {
			t.Errorf("a queue pair has %+v", line)
		}
	}
	if want := 2 * (3 + 1); pairs != want { // on each PE, three for writes and one for sends
		t.Errorf("%d queue pairs were connected, want %d", pairs, want)
	}
}

// TestRoCEIncast wants no receiver-not-ready retry, whether signals follow their data or the target counts writes.
func TestRoCEIncast(t *testing.T) {
	needRoCE(t)
	t.Parallel() // beside the outage, which leaves this device's link alone
	for _, pairs := range []int{1, 2} {
		before := verbstest.ReceiverNotReady(t, "rxe0")
		incast(t, 5, shmem.Config{Transport: "verbs:rxe0", QueuePairs: pairs})
		if refused := verbstest.ReceiverNotReady(t, "rxe0") - before; refused != 0 {
			t.Errorf("with %d queue pairs, the receiver was not ready %d times", pairs, refused)
		}
	}
}

// incast has every other PE send PE 0 a burst of puts with signals, of which some are too long for a message.
func incast(t *testing.T, size int, cfg shmem.Config) {
	const puts, short, long, longEvery = 128, 8, 4 << 10, 16
	const share = puts/longEvery*long + puts*short // words for each sender
	cfg.GPU, cfg.Rails = "none", "1"
	err := shmem.Run(t.Context(), size, cfg, func(p *shmem.PE) error {
		a := &pe{PE: p, ctx: t.Context(), me: p.Rank()}
		data, count := a.words(size*share), a.words(1)
		copy(data.Local()[a.me*share:], pattern(share, a.me))
		for i, at := 0, a.me*share; i < puts && a.me != 0; i++ {
			n := short
			if i%longEvery == 0 {
				n += long
			}
			check(data.PutSignalFromNBI(0, at, data, at, n, shmem.Signal{Word: count, Value: 1, Add: true}))
			at += n
		}
		if a.me == 0 {
			must(p.SignalWait(a.ctx, count, 0, shmem.Equal, uint64(puts*(size-1))))
			for rank := range size {
				expectSame(fmt.Sprint("the puts of PE ", rank), data.Local()[rank*share:][:share], pattern(share, rank))
			}
		}
		return p.Barrier(a.ctx)
	})
	if err != nil {
		t.Fatal(err)
	}
}

// TestRoCEOutage starts a job while ARP gets no answer, and then takes its link away in the middle of verified
// traffic. Under the default settings neither may cost it a peer.
func TestRoCEOutage(t *testing.T) {
	needRoCE(t)
	t.Parallel()
	const withoutARP, withoutLink = 3 * time.Second, 15 * time.Second
	defaults, err := config.Load(config.EnvPeerTimeout)
	check(err)
	ip := func(lines ...string) { check(script(exec.Command("ip", "-batch", "-"), lines...)) }
	answerARP := func(answer bool) {
		mode := map[bool]string{true: "1", false: "8"}[answer]
		check(os.WriteFile("/proc/sys/net/ipv4/conf/all/arp_ignore", []byte(mode), 0))
	}
	t.Cleanup(func() {
		answerARP(true)
		ip("link set port1 up", "neigh replace 192.0.2.2 lladdr 02:00:00:00:00:02 dev rail0", "neigh replace 192.0.2.1 lladdr 02:00:00:00:00:01 dev rail1")
	})
	answerARP(false)
	ip("neigh del 192.0.2.2 dev rail0", "neigh del 192.0.2.1 dev rail1")

	j := start(t, plan{Script: "outage", Transport: "verbs", Size: 2, Victims: []int{1}, Brief: true, PeerTimeout: defaults.PeerTimeout})
	for !bytes.Contains(must(os.ReadFile("/proc/net/arp")), []byte("192.0.2.")) {
		if time.Since(j.began) > stepLimit {
			t.Fatal("the job never asked for a MAC address")
		}
		time.Sleep(200 * time.Millisecond)
	}
	time.Sleep(withoutARP)
	restored := time.Now()
	answerARP(true)
	if j.await("connected", j.all()...).Before(restored) {
		t.Fatal("the job did not need ARP")
	}

	ip("link set port1 down")
	j.command("halt", 0)
	time.Sleep(withoutLink)
	restored = time.Now()
	ip("link set port1 up")
	if j.await("halted", j.all()...).Before(restored) {
		t.Fatal("the job did not need the link")
	}
	j.close(j.all()...)
	if log := j.pes[1].output.String(); !strings.Contains(log, "the link is down") || !strings.Contains(log, "the link is up again") {
		t.Errorf("PE 1 did not report its port's events:\n%s", log)
	}
}

// outage runs verified traffic until it is told to halt, and then every kind of operation once more.
func outage(a *pe) {
	r := a.newRing(a.words(ringSize), a.plan.all(), 0)
	check(r.step())
	a.report("connected")
	for !r.halted {
		check(r.step())
	}
	r.eachKind()
	r.verify()
	a.report("halted")
}
