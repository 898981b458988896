package faults

import (
	"fmt"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/testenv"
)

// partition silently drops all that crosses a host's own interface.
const partition = `table inet partition {
	chain in { type filter hook input priority 0; iifname != "lo" drop; }
	chain out { type filter hook output priority 0; oifname != "lo" drop; }
}`

// host is a thread that starts processes. They share its network namespace, and die with it.
type host struct {
	calls  chan func()
	thread int
}

func newHost(t *testing.T) *host {
	h := &host{calls: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		for call := range h.calls {
			call()
		}
	}()
	t.Cleanup(func() { close(h.calls) })
	h.do(t, func() error { h.thread = unix.Gettid(); return nil })
	return h
}

func (h *host) do(t *testing.T, call func() error) {
	t.Helper()
	done := make(chan error)
	h.calls <- func() { done <- call() }
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func (h *host) ip(t *testing.T, lines ...string) {
	t.Helper()
	h.do(t, func() error { return script(exec.Command("ip", "-batch", "-"), lines...) })
}

func (h *host) cutOff(t *testing.T) {
	t.Helper()
	h.do(t, func() error { return script(exec.Command("nft", "-f", "-"), partition) })
}

// newHosts returns count hosts and a rendezvous on the first. Several have a network namespace each,
// and are joined by a bridge.
func newHosts(t *testing.T, count int) (hosts []*host, rendezvous string) {
	if count == 1 {
		return []*host{newHost(t)}, testenv.Rendezvous(t)
	}
	testenv.Need(t, "netns", noNamespaces)
	bridge := []string{"link set lo up", "link add eth0 type bridge", "address add 192.0.2.1/24 dev eth0"}
	for i := range count {
		h := newHost(t)
		h.do(t, func() error { return unix.Unshare(unix.CLONE_NEWNET) })
		hosts = append(hosts, h)
		if i > 0 {
			h.ip(t, "link set lo up", fmt.Sprintf("link add eth0 type veth peer name port%d netns %d", i, hosts[0].thread),
				fmt.Sprintf("address add 192.0.2.%d/24 dev eth0", i+1), "link set eth0 up")
			bridge = append(bridge, fmt.Sprintf("link set port%d master eth0 up", i))
		}
	}
	hosts[0].ip(t, append(bridge, "link set eth0 up")...)
	return hosts, "192.0.2.1:7000"
}
