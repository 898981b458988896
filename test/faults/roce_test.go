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
	cfg := shmem.Config{Transport: "verbs", GPU: "none", QueuePairs: 3, PartitionKey: 0xffff, Logger: logger}
	check(shmem.Run(t.Context(), 2, cfg, func(p *shmem.PE) error {
		b := (&pe{PE: p, ctx: t.Context(), me: p.Rank()}).newBurst()
		b.send()
		b.verify()
		return nil
	}))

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

// TestRoCEIncast pauses the target, so that it posts no receive while the burst arrives. No packet may be turned
// away, whether signals follow their data on one queue pair or the target counts the writes of several.
func TestRoCEIncast(t *testing.T) {
	needRoCE(t)
	t.Parallel() // beside the outage, which leaves this device's link alone
	for _, pairs := range []int{1, 2} {
		before := verbstest.ReceiverNotReady(t, "rxe0")
		j := start(t, plan{Script: "incast", Transport: "verbs", Size: 5, QueuePairs: pairs, Fault: pause, PeerTimeout: stepLimit})
		j.await("connected", j.all()...)
		j.inject(0)
		j.command("go", j.all()...)
		time.Sleep(2 * time.Second) // a sender may need the target before it can finish
		j.resume(0)
		j.await("intact", j.all()...)
		j.close(j.all()...)
		if refused := verbstest.ReceiverNotReady(t, "rxe0") - before; refused != 0 {
			t.Errorf("with %d queue pairs, the receiver was not ready %d times", pairs, refused)
		}
	}
}

func incast(a *pe) {
	b := a.newBurst()
	b.send()
	b.verify()
	a.report("connected")
	a.awaitCommand("go")
	b.send()
	b.verify()
	a.report("intact")
}

// burst is the puts with signals that every other PE sends to PE 0. Some are too long for a message.
type burst struct {
	*pe
	data, count *shmem.Array[uint64]
	round       int
}

const (
	burstPuts, burstLongEvery = 64, 8
	burstShort, burstLong     = 8, 4 << 10 // words
	burstShare                = burstPuts*burstShort + burstPuts/burstLongEvery*burstLong
)

func (a *pe) newBurst() *burst {
	return &burst{pe: a, data: a.words(a.Size() * burstShare), count: a.words(1)}
}

func (b *burst) send() {
	b.round++
	at := b.me * burstShare
	copy(b.data.Local()[at:], pattern(burstShare, b.me, b.round))
	for i := 0; i < burstPuts && b.me != 0; i++ {
		n := burstShort
		if i%burstLongEvery == burstLongEvery-1 {
			n += burstLong
		}
		check(b.data.PutSignalFromNBI(0, at, b.data, at, n, shmem.Signal{Word: b.count, Value: 1, Add: true}))
		at += n
		time.Sleep(time.Millisecond) // a proxy that is idle gives each put a message of its own
	}
}

func (b *burst) verify() {
	if b.me == 0 {
		must(b.SignalWait(b.ctx, b.count, 0, shmem.Equal, uint64(b.round*burstPuts*(b.Size()-1))))
		for rank := range b.Size() {
			expectSame(fmt.Sprint("the puts of PE ", rank), b.data.Local()[rank*burstShare:][:burstShare], pattern(burstShare, rank, b.round))
		}
	}
	check(b.Barrier(b.ctx))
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
