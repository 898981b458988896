//go:build !nofabric

package fabric_test

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func TestMain(m *testing.M) {
	m.Run()
	verbstest.Remove()
}

// needVersion skips a test under an older libfabric. A child's parent has checked already.
func needVersion(t *testing.T, least string) {
	t.Helper()
	if !inChild() {
		testenv.Need(t, "libfabric2", verbstest.CheckLibfabric(least))
	}
}

func caseName(words ...string) string {
	return strings.NewReplacer(" ", "-", ".", "_").Replace(strings.Join(words, " "))
}

// onEFAHost reports whether this process is on a stand-in EFA host. If not, it runs the test in one that is.
func onEFAHost(t *testing.T, features string, env ...string) bool {
	t.Helper()
	if inChild() {
		return true
	}
	cmd := child(t, append(verbstest.EFAHost(t, features), env...)...)
	if !strings.Contains(features, "write") {
		// Where the provider checks a writer's key itself, a wrong one makes it follow an unset pointer.
		cmd.Args = append(cmd.Args, "-test.skip=//BadKeys")
	}
	out, err := cmd.CombinedOutput()
	if err != nil || bytes.Contains(out, []byte("no tests to run")) {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// TestEFA runs libfabric's own EFA provider on the verbs stand-in, in a process for each case.
func TestEFA(t *testing.T) {
	need(t, "tcp")
	const reads, writes, unsolicited = verbstest.EFAWithReads, verbstest.EFAWithWrites, verbstest.EFAWithUnsolicited
	for _, c := range []struct {
		name, provider, host, version string
		run                           func(t *testing.T, provider string)
	}{
		{"conforms", "efa", verbstest.EFAWithoutRDMA, "1.17", conforms(0)},
		{"conforms", "efa", reads, "2.1", conforms(0)},
		{"conforms", "efa", unsolicited, "2.1", conforms(0)},
		{"conforms-bounded", "efa", unsolicited, "2.1", conforms(conformance.MostNotices)},
		{"conforms", "efa-direct", unsolicited, "2.1", conforms(0)},
		{"conforms-bounded", "efa-direct", unsolicited, "2.1", conforms(conformance.MostNotices)},
		{"conforms-bounded", "efa-direct", writes, "2.4", conforms(conformance.MostNotices)},
		{"flood", "efa", unsolicited, "2.5", survivesFlood},
		{"flood", "efa-direct", unsolicited, "2.4", survivesFlood},
		{"unsolicited", "efa-direct", unsolicited, "2.1", noticesNeedNoReceive},
		{"limits", "efa-direct", unsolicited, "2.1", directLimits},
		{"limits", "efa", unsolicited, "2.1", refusesSplitNotice},
		{"absent", "efa-direct", reads, "1.17", directAbsent},
		{"devices", "efa", reads, "1.17", namesDevices},
		{"errors", "efa-direct", unsolicited, "2.4", mapsErrors},
		{"exec", "efa", writes, "2.1", survivesExec},
		{"memlock", "efa-direct", unsolicited + " memlock", "2.1", explainsLockLimit},
		{"memlock", "efa", writes + " memlock", "2.1", survivesProviderFailure},
		{"gpu", "efa", writes, "2.1", registersGPU("built with CUDA", "built with CUDA")},
	} {
		t.Run(caseName(c.name, c.provider, c.host), func(t *testing.T) {
			needVersion(t, c.version)
			if onEFAHost(t, c.host) {
				c.run(t, c.provider)
			}
		})
	}
}

// conforms has the endpoints take turns on the two NICs.
func conforms(maxNotices int) func(*testing.T, string) {
	return func(t *testing.T, provider string) {
		opened := 0
		conformance.Run(t, func() conformance.Opener {
			return func() (transport.Endpoint, error) {
				opened++
				return fabric.Open(fabric.Config{Provider: provider, Device: fmt.Sprintf("rdmap%ds27", 16<<(opened%2)), MaxNotices: maxNotices})
			}
		})
	}
}

func wantError(t *testing.T, err, sentinel error, words ...string) {
	t.Helper()
	if !errors.Is(err, sentinel) || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		t.Errorf("got %v, want %v with %q", err, sentinel, words)
	}
}

func directLimits(t *testing.T, provider string) {
	p := connected(t, provider, 1, 1<<20)[0]
	if info := p.Info(); info.MaxSend != 8928 || info.MaxTransfer != 1<<30 || info.Software {
		t.Errorf("got %+v", info)
	}
	if n, err := p.Post([]transport.Op{{Kind: transport.Recv, Local: p.region, Length: 1 << 20}}); n != 1 {
		t.Errorf("a receive larger than any message: %v", err)
	}
	wantError(t, p.run(transport.Op{Kind: transport.Send, Local: p.region, Length: 8929}), errs.ErrOutOfRange, "8928")
}

func directAbsent(t *testing.T, provider string) {
	_, err := fabric.Open(fabric.Config{Provider: provider})
	wantError(t, err, errs.ErrNotSupported, "libfabric 2.1")
}

func namesDevices(t *testing.T, provider string) {
	for _, name := range []string{"rdmap32s27", "rdmap32s27-rdm"} {
		e, err := fabric.Open(fabric.Config{Provider: provider, Device: name})
		must(t, err)
		if got := e.Info().Device; got != "rdmap32s27" {
			t.Errorf("%s opened %s", name, got)
		}
		must(t, e.Close())
	}
	_, err := fabric.Open(fabric.Config{Provider: provider, Device: "mlx5_0"})
	wantError(t, err, errs.ErrNotSupported, "mlx5_0", "rdmap16s27, rdmap32s27")
}

// survivesFlood sends more notices than a completion queue holds, to a target that is slow to take them.
func survivesFlood(t *testing.T, provider string) {
	const count = 20000
	all := connected(t, provider, 2, 8)
	a, b := all[0], all[1]
	_, err := b.Post(slices.Repeat([]transport.Op{{Kind: transport.Recv}}, 200))
	must(t, err)
	op := a.writeTo(1, b.region.Key())
	must(t, a.run(op, b))
	op.Kind = transport.WriteImm
	ops, done := slices.Repeat([]transport.Op{op}, count), make([]transport.Completion, 256)
	for round, noticed, start := 0, 0, time.Now(); noticed < count; round++ {
		n, err := a.Post(ops)
		must(t, err)
		ops = ops[n:]
		_, err = a.Poll(done)
		must(t, err)
		if round < 200 {
			continue
		}
		n, err = b.Poll(done)
		must(t, err)
		noticed += n
		if time.Since(start) > 20*time.Second {
			t.Fatalf("only %d notices came", noticed)
		}
	}
}

func mapsErrors(t *testing.T, provider string) {
	a, b := newParty(t, provider, 8), openParty(t, fabric.Config{Provider: provider, Device: "rdmap32s27"}, 8)
	_, err := a.Connect(b.Address())
	must(t, err)
	write := a.writeTo(0, b.region.Key())
	wantError(t, a.run(write), errs.ErrPeerLost, "peer 0", "rdmap16s27", "address handle") // b does not know a yet
	_, err = b.Connect(a.Address())
	must(t, err)
	must(t, a.run(write))
	_, err = b.Post([]transport.Op{{Kind: transport.Recv}})
	must(t, err)
	wantError(t, a.run(transport.Op{Kind: transport.Send, Local: a.region, Length: 8}), errs.ErrOutOfRange, "send")
	write.Remote.Token++
	wantError(t, a.run(write), unix.EINVAL, "write")
}

// survivesExec relies on os/exec, which neither copies the address space nor runs fork handlers.
func survivesExec(t *testing.T, provider string) {
	p := connected(t, provider, 1, 8)[0]
	must(t, exec.CommandContext(t.Context(), "true").Run())
	must(t, p.run(p.writeTo(0, p.region.Key())))
}

func explainsLockLimit(t *testing.T, provider string) {
	p := connected(t, provider, 1, 8)[0]
	must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: 64 << 10}))
	_, err := p.Register(make([]byte, 1<<20))
	wantError(t, err, unix.ENOMEM, "1048576 bytes on rdmap16s27", "limit is 64 KiB", "needs", "ulimit -l")
	must(t, p.run(p.writeTo(0, p.region.Key())))
}

// survivesProviderFailure lets the provider lock none of the buffers that it makes at the first poll.
func survivesProviderFailure(t *testing.T, provider string) {
	p := connected(t, provider, 1, 8)[0]
	must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: 64 << 10}))
	var err error
	for polls := 0; polls < 1000 && err == nil; polls++ {
		_, err = p.Poll(nil)
	}
	wantError(t, err, unix.ENOMEM, "provider has failed on rdmap16s27", "ulimit -l")
}

func noticesNeedNoReceive(t *testing.T, provider string) {
	p := openParty(t, fabric.Config{Provider: provider, MaxNotices: 1}, 8)
	_, err := p.Connect(p.Address())
	must(t, err)
	op := p.writeTo(0, p.region.Key())
	op.Kind = transport.WriteImm
	must(t, p.run(op))
}

// refusesSplitNotice is about a write that the provider would cut in two, each part with the immediate data.
func refusesSplitNotice(t *testing.T, provider string) {
	memory, err := unix.Mmap(-1, 0, 1<<30+1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	must(t, err)
	p := connected(t, provider, 1, 8)[0]
	p.region, err = p.Register(memory)
	must(t, err)
	op := p.writeTo(0, p.region.Key())
	op.Kind = transport.WriteImm
	wantError(t, p.run(op), errs.ErrOutOfRange, "immediate", "1073741824")
}
