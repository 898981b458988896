package shmem

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestAutoChoosesForEachPeer(t *testing.T) {
	cfg, _ := withStandIn(t, overFabric(t, small(), "fabric:tcp"))
	run(t, 4, mixed(cfg), func(pe *PE) {
		host, device := must(Alloc[int](t.Context(), pe, 4, Host)), must(Alloc[int](t.Context(), pe, 4, Device))
		for rank := range pe.Size() {
			want := [2]Route{{"fabric:tcp", "network", ""}, {"fabric:tcp", "staged", pe.way.Reason}}
			if rank/2 == pe.Rank()/2 {
				want = [2]Route{{"ipc", "mapped", ""}, {"ipc", "mapped", ""}}
				host.Ptr(rank)[pe.Rank()] = 1
			} else {
				expect(host.Ptr(rank) == nil, "a network peer has an address")
				check(host.P(rank, pe.Rank(), 1))
			}
			got := [2]Route{must(pe.Route(rank, Host)), must(pe.Route(rank, Device))}
			expect(got == want, "the routes to PE %d are %v, want %v", rank, got, want)
		}
		expect(device.Ptr(pe.Rank()) == nil && host.Ptr(-1) == nil && host.Ptr(4) == nil, "Ptr gave what Go cannot address")
		check(pe.Barrier(t.Context()))
		expectEqual("stores and puts", host.Local(), []int{1, 1, 1, 1})
	})
}

func TestGPUsThatCannotMapFallToTheNetwork(t *testing.T) {
	for reason, gpus := range map[string]func(*standin.GPU){
		"cannot map PE":   func(g *standin.GPU) { g.NoPeerAccess = true },
		"have no atomics": func(g *standin.GPU) { g.NoNativeAtomics = true },
		"PTX compiler":    func(g *standin.GPU) { g.NoJIT = true },
	} {
		t.Run(reason, func(t *testing.T) {
			several := standin.Several(3)
			gpus(several[2])
			var log bytes.Buffer
			cfg := withStandIns(t, overFabric(t, small(), "fabric:tcp"), several)
			cfg.Transport, cfg.Logger = "auto", slog.New(slog.NewTextHandler(&log, nil))
			run(t, 3, cfg, func(pe *PE) {
				word := must(Alloc[int](t.Context(), pe, 1, Device))
				route, apart := must(pe.Route(0, Device)), pe.Rank() == 2 && several[2].NoPeerAccess
				expect((route.Path == "staged") == apart && strings.Contains(route.Reason, reason) == apart, "the route is %v", route)
				check(AtomicInc(word, 0, 0))
				check(pe.Barrier(t.Context()))
				expect(must(word.G(t.Context(), 0, 0)) == 3, "an add was lost")
				check(pe.Barrier(t.Context()))
			})
			if several[0].Launches.Load() != 0 || !strings.Contains(log.String(), reason) {
				t.Errorf("%d launches, and the log:\n%s", several[0].Launches.Load(), &log)
			}
			cfg.Transport = "ipc"
			err := Run(t.Context(), 3, cfg, func(*PE) error { return nil })
			if err := guarded(func(*PE) { expectError(err, ErrNotSupported, -1); kernelExpectText(err, reason) })(nil); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestOnlyAtomicsOnMappedPEsNeedAnSM(t *testing.T) {
	const n = 1 << 20
	cfg, gpu := withStandIn(t, small())
	run(t, 2, cfg, func(pe *PE) {
		ctx := t.Context()
		a, flag := must(Alloc[byte](ctx, pe, 2*n, Device)), must(Alloc[uint64](ctx, pe, 1, Device))
		if pe.Rank() == 0 {
			gpu.SMs.Lock()
			defer gpu.SMs.Unlock()
			check(a.CopyIn(0, noise(1, n)))
			check(a.PutSignalFrom(1, 0, a, 0, n, Signal{Word: flag, Value: 1}))
			check(pe.Fence())
			check(a.GetInto(ctx, a, n, 1, 0, n))
			expectEqual("there and back", contents(a)[n:], noise(1, n))
		}
		check(pe.Barrier(ctx))
	})
}

// containedEnv marks a process that is to have a user namespace of its own, as in a container.
const containedEnv = "SHMEM_TEST_CONTAINED=1"

func contained() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
}

func TestProcessInAContainerFallsToTheNetwork(t *testing.T) {
	probe := exec.CommandContext(t.Context(), "ls", fmt.Sprintf("/proc/%d/fd/0/", os.Getpid()))
	probe.SysProcAttr, probe.Env = contained(), []string{"LC_ALL=C"}
	if output, err := probe.CombinedOutput(); !bytes.Contains(output, []byte("Permission denied")) {
		testenv.Need(t, "userns", fmt.Errorf("%w: user namespaces do not keep processes apart: %s (%w)", ErrNotSupported, output, err))
	}
	for transport, wants := range map[string][]string{
		"auto": {"0 to 1: {ipc mapped }", "2 to 2: {ipc mapped }", "1 to 2: {fabric:tcp network not mapped: PE 2 cannot map PE 1", "another container", "WARN"},
		"ipc":  {"not supported: PE 2 cannot map PE 0", "use auto"},
	} {
		output, failed := spawn(t, 3, "report routes", func(rank int) []string {
			return []string{"WARPRAIL_TRANSPORT=" + transport, containedEnv}[:1+rank/2]
		})
		for _, want := range wants {
			if !strings.Contains(output, want) || (failed == 0) != (transport == "auto") {
				t.Fatalf("%s: %d processes failed, and %q is wanted in:\n%s", transport, failed, want, output)
			}
		}
	}
}

func TestKilledProcessesLeaveNoFile(t *testing.T) {
	output, failed := spawn(t, 2, "all are killed", func(int) []string { return []string{"WARPRAIL_TRANSPORT=ipc"} })
	shared, nameless := strings.Count(output, "shares"), strings.Count(output, "shares /memfd:warprail (deleted)")
	if failed != 2 || shared < 4 || nameless != shared {
		t.Fatalf("%d processes were killed:\n%s", failed, output)
	}
}
