package faults

import (
	"os/exec"
	"testing"
	"time"
)

const streamWords = 512 << 10 // 4 MiB, which travels as one transfer

// TestBusyLinkLosesNobody keeps a link full for longer than a silent peer is waited for, while the
// target only waits. On the slow link a single transfer takes that long.
func TestBusyLinkLosesNobody(t *testing.T) {
	overlapping(t)
	for _, link := range []struct {
		network
		rate string
	}{{tcp, ""}, {tcp, "8mbit"}, {tcpOnTwo, "8mbit"}} {
		together(t, link.String()+" "+link.rate, func(t *testing.T) {
			p := plan{Script: "streams", Transport: link.transport, Rails: link.rails, Size: 2}
			if link.rate != "" {
				p.Hosts = []int{0, 1}
			}
			j := start(t, p)
			j.await("ready", 0, 1)
			if link.rate != "" {
				for _, h := range j.hosts {
					h.throttle(t, link.rate)
				}
			}
			j.command("stream", 0, 1)
			j.await("intact", 0, 1)
			j.close(0, 1)
		})
	}
}

func (h *host) throttle(t *testing.T, rate string) {
	t.Helper()
	h.do(t, func() error { return script(exec.Command("tc", "-batch", "-"), throttling("eth0", rate)) })
}

func throttling(device, rate string) string {
	return "qdisc add dev " + device + " root tbf rate " + rate + " burst 32k latency 20ms"
}

func streams(a *pe) {
	array, want := a.words(2*streamWords), pattern(streamWords)
	if a.me == 0 {
		copy(array.Local(), want)
	}
	a.report("ready")
	a.awaitCommand("stream")
	for _, transfer := range []func() error{
		func() error { return array.PutFromNBI(1, 0, array, 0, streamWords) },
		func() error { return array.GetIntoNBI(array, streamWords, 1, 0, streamWords) },
	} {
		for start := time.Now(); a.me == 0 && time.Since(start) < 9*a.plan.PeerTimeout/4; {
			check(transfer())
			if a.plan.Hosts != nil { // a backlog would take minutes to drain
				check(a.Quiet(a.ctx))
			}
		}
		check(a.Barrier(a.ctx))
	}
	expectSame("the streamed words", array.Local()[(1-a.me)*streamWords:][:streamWords], want)
	a.report("intact")
}
