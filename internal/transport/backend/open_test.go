package backend

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

var remote = netip.MustParseAddr("198.51.100.1") // never bound: the host is a stand-in

// fakeHost has the devices listed for each transport.
type fakeHost struct {
	has    map[string][]string
	unshut atomic.Int32 // rails close side by side
}

type fakeEndpoint struct {
	transport.Endpoint
	host *fakeHost
	info transport.Info
}

func (e fakeEndpoint) Info() transport.Info { return e.info }

func (e fakeEndpoint) Close() error {
	e.host.unshut.Add(-1)
	return e.Endpoint.Close()
}

func (h *fakeHost) devices(spec Spec, _ netip.Addr) (all []transport.Info, err error) {
	if spec.Backend == Verbs {
		spec.Name = ""
	}
	for _, device := range h.has[spec.String()] {
		all = append(all, transport.Info{Transport: spec.String(), Device: device})
	}
	if all == nil {
		err = fmt.Errorf("%w: no %s here", errs.ErrNotSupported, spec)
	}
	return all, err
}

func (h *fakeHost) open(spec Spec, address netip.Addr, device string) (transport.Endpoint, error) {
	all, err := h.devices(spec, address)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(all, func(info transport.Info) bool { return device == "" || info.Device == device })
	if i < 0 {
		return nil, fmt.Errorf("%w: %s has no device %s", errs.ErrNotSupported, spec, device)
	}
	h.unshut.Add(1)
	return fakeEndpoint{reorder.New(reorder.Options{}).Open(), h, all[i]}, nil
}

func hostWith(transports ...string) *fakeHost {
	h := &fakeHost{has: map[string][]string{"fabric:tcp": {"eth0"}, "fabric:shm": {"shm"}}}
	for _, name := range transports {
		h.has[name] = []string{"n0", "n1", "n2", "n3", "n4", "n5"}
	}
	return h
}

// outcome opens and closes an endpoint, and gives its transport and devices, or the error.
func outcome(t *testing.T, h *fakeHost, name string, opt Options) string {
	spec, err := Parse(name)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if h.unshut.Load() != 0 {
			t.Errorf("%s left %d endpoints open", name, h.unshut.Load())
		}
	}()
	e, err := open(h, spec, opt)
	if err != nil {
		return "error: " + err.Error()
	}
	info := e.Info()
	if _, bare := e.(fakeEndpoint); bare != (len(info.Rails()) == 1) {
		t.Errorf("%s on %s is a %T", name, info.Device, e)
	}
	if err := e.Close(); err != nil {
		t.Error(err)
	}
	return strings.TrimSpace(info.Transport + " " + info.Device + " " + info.Policy)
}

func TestChoiceIsExplained(t *testing.T) {
	every := []string{"fabric:efa", "verbs", "fabric:verbs"}
	for _, test := range []struct {
		spec    string
		address netip.Addr
		present []string
		want    string
		logged  []string
	}{
		{"auto", netip.Addr{}, every, "fabric:tcp eth0", []string{"INFO", "on this host"}},
		{"auto", netip.IPv6Loopback(), every, "fabric:tcp eth0", []string{"INFO", "on this host"}},
		{"auto", remote, every, "fabric:efa n0", []string{"INFO", "transport=fabric:efa", "best"}},
		{"auto", remote, every[1:], "verbs n0", []string{"INFO", "transport=verbs", "no fabric:efa here"}},
		{"auto", remote, every[2:], "fabric:verbs n0", []string{"INFO", "no fabric:efa here", "no verbs here"}},
		{"fabric", remote, every[1:], "fabric:verbs n0", []string{"INFO", "no fabric:efa here"}},
		{"auto", remote, nil, "fabric:tcp eth0", []string{"WARN", "transport=fabric:tcp", "no fabric:efa here", "no verbs here"}},
		{"fabric:efa", remote, every[1:], "error: open fabric:efa: not supported: no fabric:efa here", nil},
	} {
		var log bytes.Buffer
		got := outcome(t, hostWith(test.present...), test.spec, Options{Address: test.address, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if got != test.want || slices.ContainsFunc(test.logged, func(part string) bool { return !strings.Contains(log.String(), part) }) {
			t.Errorf("%+v: got %q, and the log %q", test, got, log.String())
		}
	}
}

func TestRails(t *testing.T) {
	for _, test := range []struct {
		spec, rails, policy, nearest string
		want                         string
	}{
		{"verbs", "", "", "", "verbs n0"},
		{"verbs", "AUTO", "", "n3 n2", "verbs n3,n2 auto"},
		{"verbs", "", "split", "n5", "verbs n5"},
		{"auto", "", "Round-Robin", "n5 n4 n3 n2 n1", "verbs n5,n4,n3,n2 round-robin"},
		{"verbs", "1", "", "n3 n2", "verbs n3"},
		{"verbs", "3", "single", "n1", "verbs n1,n0,n2 single"},
		{"verbs", " n4, n4\r", "", "n1", "verbs n4,n4 auto"},
		{"verbs:n2", "", "", "n0 n1", "verbs n2"},
		{"fabric:tcp", "", "", "n0 n1", "fabric:tcp eth0"},
		{"fabric:tcp", "4", "", "", "fabric:tcp eth0,eth0,eth0,eth0 auto"},
		{"fabric:shm", "2", "split", "", "fabric:shm shm,shm split"},
		{"verbs", "n0,n9", "", "", "error: rail 1: not supported: verbs has no device n9"},
		{"auto", "n0,n9", "", "", "verbs has no device n9"},
		{"verbs:n2", "2", "", "", "error: open verbs:n2: that is one device"},
		{"verbs", "5", "", "", "error: bad rails"},
		{"verbs", "", "fastest", "", "error: bad rail policy"},
	} {
		opt := Options{Address: remote, Rails: test.rails, Policy: test.policy}
		if test.nearest != "" {
			opt.Nearest = func([]transport.Info) []string { return strings.Fields(test.nearest) }
		}
		got := outcome(t, hostWith("verbs"), test.spec, opt)
		if got != test.want && (!strings.HasPrefix(got, "error") || !strings.Contains(got, test.want)) {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestTooFewNICsIsNotMendedWithTCP(t *testing.T) {
	h := hostWith()
	h.has["verbs"] = []string{"n0", "n1"}
	if got := outcome(t, h, "auto", Options{Address: remote, Rails: "3"}); !strings.Contains(got, "only n0, n1 can be used") {
		t.Errorf("got %q", got)
	}
}

// loopbackHost is this host's own EFA and TCP, with TCP kept on loopback and no other NIC.
type loopbackHost struct{ thisHost }

func (h loopbackHost) open(spec Spec, _ netip.Addr, device string) (transport.Endpoint, error) {
	if spec != tcp && spec.Name != "efa" {
		return nil, fmt.Errorf("%w: left out of this test", errs.ErrNotSupported)
	}
	return h.thisHost.open(spec, netip.Addr{}, device)
}

func TestEFAWhereThereIsNone(t *testing.T) {
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
	if _, err := fabric.Devices(fabric.Config{Provider: "efa"}); err == nil {
		t.Skip("this host has an EFA")
	}
	const reason = "Elastic Fabric Adapter"
	for _, rails := range []string{"", "2"} {
		if _, err := Open(Spec{Fabric, "efa"}, Options{Rails: rails}); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), reason) {
			t.Errorf("asking for EFA gave %v", err)
		}
	}
	var log bytes.Buffer
	e, err := open(loopbackHost{}, Spec{}, Options{Address: remote, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	if text := log.String(); e.Info().Transport != "fabric:tcp" || !strings.Contains(text, "transport=fabric:tcp") || !strings.Contains(text, reason) {
		t.Errorf("auto gave %s, and the log %q", e.Info().Transport, text)
	}
	if err := e.Close(); err != nil {
		t.Error(err)
	}
}

func TestTCPRailsApplyOnlyToAutomaticTCP(t *testing.T) {
	for _, test := range []struct{ spec, rails, want string }{
		{"fabric:tcp", "", "fabric:tcp eth0,eth0 auto"}, {"fabric:tcp", "1", "fabric:tcp eth0"}, {"fabric:shm", "", "fabric:shm shm"}, {"verbs", "", "verbs n0"},
	} {
		if got := outcome(t, hostWith("verbs"), test.spec, Options{Address: remote, Rails: test.rails, TCPRails: 2}); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestEFADirectIsForCallersThatBoundTheirNotices(t *testing.T) {
	both := []string{"fabric:efa-direct", "fabric:efa"}
	for _, test := range []struct {
		present    []string
		maxNotices int
		want       string
	}{{both, 2048, "fabric:efa-direct n0"}, {both, 0, "fabric:efa n0"}, {both[1:], 2048, "fabric:efa n0"}} {
		if got := outcome(t, hostWith(test.present...), "auto", Options{Address: remote, MaxNotices: test.maxNotices}); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
