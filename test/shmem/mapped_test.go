package shmem_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestAutoChoosesForEachPeer(t *testing.T) {
	cfg, _ := WithStandIn(t, OverFabric(t, Small(), "fabric:tcp"))
	RunJob(t, 4, Mixed(cfg), func(pe *shmem.PE) {
		host, device := Must(shmem.Alloc[int](t.Context(), pe, 4, shmem.Host)), Must(shmem.Alloc[int](t.Context(), pe, 4, shmem.Device))
		whyStaged := Must(pe.Route((pe.Rank()+2)%4, shmem.Device)).Reason
		Expect(whyStaged != "" && !strings.Contains(whyStaged, "not mapped"), "the device heap is staged because %q", whyStaged)
		for rank := range pe.Size() {
			want := [2]shmem.Route{{Transport: "fabric:tcp", Path: "network"}, {Transport: "fabric:tcp", Path: "staged", Reason: whyStaged}}
			if rank/2 == pe.Rank()/2 {
				want = [2]shmem.Route{{Transport: "ipc", Path: "mapped"}, {Transport: "ipc", Path: "mapped"}}
				host.Ptr(rank)[pe.Rank()] = 1
			} else {
				Expect(host.Ptr(rank) == nil, "a network peer has an address")
				Check(host.P(rank, pe.Rank(), 1))
			}
			got := [2]shmem.Route{Must(pe.Route(rank, shmem.Host)), Must(pe.Route(rank, shmem.Device))}
			Expect(got == want, "the routes to PE %d are %v, want %v", rank, got, want)
		}
		Expect(device.Ptr(pe.Rank()) == nil && host.Ptr(-1) == nil && host.Ptr(4) == nil, "Ptr gave what Go cannot address")
		Check(pe.Barrier(t.Context()))
		ExpectEqual("stores and puts", host.Local(), []int{1, 1, 1, 1})
	})
}

func TestGPUsThatCannotMapFallToTheNetwork(t *testing.T) {
	t.Setenv(config.EnvTestLink, "") // these PEs have a GPU each, and are to be refused the transport ipc
	for reason, gpus := range map[string]func(*standin.GPU){
		"cannot map PE": func(g *standin.GPU) { g.NoPeerAccess = true },
		"a store to its GPU was lost, so peer access does not work: turn off the IOMMU": func(g *standin.GPU) { g.PeerFault = standin.LostStores },
		"a load from its GPU gave wrong data":                                           func(g *standin.GPU) { g.PeerFault = standin.WrongLoads },
		"have no atomics":                                                               func(g *standin.GPU) { g.NoNativeAtomics = true },
		"PTX compiler":                                                                  func(g *standin.GPU) { g.NoJIT = true },
	} {
		t.Run(reason, func(t *testing.T) {
			several := standin.Several(3)
			gpus(several[2])
			var log bytes.Buffer
			cfg := WithStandIns(t, OverFabric(t, Small(), "fabric:tcp"), several)
			cfg.Transport, cfg.Logger = "auto", slog.New(slog.NewTextHandler(&log, nil))
			RunJob(t, 3, cfg, func(pe *shmem.PE) {
				word := Must(shmem.Alloc[int](t.Context(), pe, 1, shmem.Device))
				route, apart := Must(pe.Route(0, shmem.Device)), pe.Rank() == 2 && (several[2].NoPeerAccess || several[2].PeerFault != 0)
				Expect((route.Path == "staged") == apart && strings.Contains(route.Reason, reason) == apart, "the route is %v", route)
				Check(shmem.AtomicInc(word, 0, 0))
				Check(pe.Barrier(t.Context()))
				Expect(Must(word.G(t.Context(), 0, 0)) == 3, "an add was lost")
				Check(pe.Barrier(t.Context()))
			})
			if several[0].Launches.Load() != 0 || !strings.Contains(log.String(), reason) {
				t.Errorf("%d launches, and the log:\n%s", several[0].Launches.Load(), &log)
			}
			cfg.Transport = "ipc"
			err := TryJob(t.Context(), 3, cfg, func(*shmem.PE) error { return nil })
			if err := Guarded(func(*shmem.PE) { ExpectError(err, shmem.ErrNotSupported, -1); ExpectText(err, reason) })(nil); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestOnlyAtomicsOnMappedPEsNeedAnSM(t *testing.T) {
	const n = 1 << 20
	cfg, gpu := WithStandIn(t, Small())
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		a, flag := Must(shmem.Alloc[byte](ctx, pe, 2*n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		if pe.Rank() == 0 {
			gpu.SMs.Lock()
			defer gpu.SMs.Unlock()
			Check(a.CopyIn(0, Noise(1, n)))
			Check(a.PutSignalFrom(1, 0, a, 0, n, shmem.Signal{Word: flag, Value: 1}))
			Check(pe.Fence())
			Check(a.GetInto(ctx, a, n, 1, 0, n))
			ExpectEqual("there and back", Contents(a)[n:], Noise(1, n))
		}
		Check(pe.Barrier(ctx))
	})
}

func TestQuietCoversAnInterruptedGetOnTheDevice(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		a := Must(shmem.Alloc[byte](ctx, pe, 128, shmem.Device))
		Check(a.CopyIn(0, Noise(1, 64)))
		Check(pe.Barrier(ctx))
		if pe.Rank() == 0 {
			briefly := func(call func(context.Context) error) error {
				brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
				defer cancel()
				return call(brief)
			}
			gpu.Driver.Lock()
			get := briefly(func(ctx context.Context) error { return a.GetInto(ctx, a, 64, 1, 0, 64) })
			quiet := briefly(pe.Quiet)
			gpu.Driver.Unlock()
			ExpectError(get, shmem.ErrTimeout, 1)
			Expect(errors.Is(quiet, shmem.ErrTimeout), "while the get could still land, a quiet gave %v", quiet)
			Check(pe.Quiet(ctx))
			ExpectEqual("the get", Contents(a)[64:], Noise(1, 64))
		}
		Check(pe.Barrier(ctx))
	})
}

func TestProcessInAContainerFallsToTheNetwork(t *testing.T) {
	probe := exec.CommandContext(t.Context(), "ls", fmt.Sprintf("/proc/%d/fd/0/", os.Getpid()))
	probe.SysProcAttr, probe.Env = Contained(), []string{"LC_ALL=C"}
	if output, err := probe.CombinedOutput(); !bytes.Contains(output, []byte("Permission denied")) {
		testenv.Need(t, "userns", fmt.Errorf("%w: user namespaces do not keep processes apart: %s (%w)", shmem.ErrNotSupported, output, err))
	}
	for transport, wants := range map[string][]string{
		"auto": {"0 to 1: {ipc mapped }", "2 to 2: {ipc mapped }", "1 to 2: {fabric:tcp network not mapped: PE 2 cannot map PE 1", "another container", "WARN"},
		"ipc":  {"not supported: PE 2 cannot map PE 0", "use auto"},
	} {
		output, failed := Spawn(t, 3, "report routes", func(rank int) []string {
			return []string{"WARPRAIL_TRANSPORT=" + transport, ContainedEnv}[:1+rank/2]
		})
		for _, want := range wants {
			if !strings.Contains(output, want) || (failed == 0) != (transport == "auto") {
				t.Fatalf("%s: %d processes failed, and %q is wanted in:\n%s", transport, failed, want, output)
			}
		}
	}
}

func TestKilledProcessesLeaveNoFile(t *testing.T) {
	output, failed := Spawn(t, 2, "all are killed", func(int) []string { return []string{"WARPRAIL_TRANSPORT=ipc"} })
	shared, nameless := strings.Count(output, "shares"), strings.Count(output, "shares /memfd:warprail (deleted)")
	if failed != 2 || shared < 4 || nameless != shared {
		t.Fatalf("%d processes were killed:\n%s", failed, output)
	}
}
