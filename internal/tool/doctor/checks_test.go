package doctor

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/info"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport/backend"
)

// server is a host of a cluster with nothing wrong.
func server() facts {
	return facts{
		Report: info.Report{
			Driver: info.Library{Available: true, Version: "13.0"}, NVRTC: info.Library{Available: true}, GDRCopy: info.Library{Available: true},
			GPUs:       []info.GPU{{Name: "H100", Placement: info.Placement{Paths: []info.Path{{Transport: "verbs", GPUDirect: "dma-buf"}, {Transport: "fabric:tcp"}}}}},
			Queues:     []info.Queue{{Placement: "pinned", GPUs: []int{0}, Available: true}, {Placement: "managed", GPUs: []int{0}, Reason: "no access"}},
			Transports: []backend.Status{{Transport: "fabric:tcp", Available: true, Libfabric: "2.1"}, {Transport: "verbs", Available: true}},
			NICs:       []info.NIC{{Name: "mlx5_0", Port: "1", State: "active", Verbs: "RC on RoCE v2, GID 3 (10.0.0.1): the first routable IPv4 entry"}},
			Topology:   new(topology.Node),
		},
		gpuHardware: true, lockLimit: unix.RLIM_INFINITY, variables: map[string]string{}, manyHosts: true,
		env: config.Settings{Queue: "pinned", GPU: "auto"},
	}
}

func laptop() facts {
	f := server()
	f.Report = info.Report{Transports: []backend.Status{{Transport: "fabric:tcp", Reason: "no library"}}}
	f.gpuHardware, f.manyHosts, f.lockLimit = false, false, 8<<20
	return f
}

func has(found []Finding, severity Severity, check, text string) bool {
	return slices.ContainsFunc(found, func(f Finding) bool {
		return f.Severity == severity && f.Check == check && strings.Contains(f.Text+" | "+f.Remedy, text)
	})
}

func TestHealthyHosts(t *testing.T) {
	for _, f := range checkHost(server()) {
		if f.Severity != OK {
			t.Errorf("a server has %+v", f)
		}
	}
	for _, f := range checkHost(laptop()) {
		if f.Severity != Note || f.Remedy == "" {
			t.Errorf("a laptop has %+v", f)
		}
	}
}

func TestEachFinding(t *testing.T) {
	noVerbs := func(f *facts, why string) {
		f.NICs[0].Verbs, f.Transports[1] = "", backend.Status{Transport: "verbs", Reason: why}
	}
	for _, c := range []struct {
		severity    Severity
		check, text string
		spoil       func(*facts)
	}{
		{Warning, "driver", "CUDA_VISIBLE_DEVICES", func(f *facts) { f.GPUs = nil }},
		{Note, "driver", "offers no GPU", func(f *facts) { f.GPUs, f.env.GPU = nil, "none" }},
		{Warning, "driver", "install a driver", func(f *facts) { f.GPUs, f.Driver.Available = nil, false }},
		{Failure, "driver", "WARPRAIL_LIBCUDA", func(f *facts) { f.GPUs, f.Driver.Available, f.variables["WARPRAIL_LIBCUDA"] = nil, false, "/x" }},
		{Failure, "libraries", "toolkit's NVRTC", func(f *facts) { f.NVRTC.Available = false }},
		{Warning, "libraries", "gdrdrv", func(f *facts) { f.GDRCopy.Available = false }},
		{Note, "libraries", "gdrdrv", func(f *facts) { f.GDRCopy.Available, f.Transports[1].Available = false, false }},
		{Failure, "libraries", "unset WARPRAIL_LIBGDRAPI", func(f *facts) { f.GDRCopy.Available, f.variables[config.EnvLibGDRAPI] = false, "/x" }},
		{Warning, "libraries", "libhwloc", func(f *facts) { f.Topology = nil }},
		{Note, "libraries", "libfabric1", func(f *facts) { f.Transports[0].Libfabric = "" }},
		{Failure, "libraries", "libfabric1", func(f *facts) { f.Transports[0].Libfabric, f.transport.Backend = "", backend.Fabric }},
		{Failure, "libraries", "unset WARPRAIL_LIBIBVERBS", func(f *facts) {
			noVerbs(f, "set WARPRAIL_LIBIBVERBS")
			f.variables["WARPRAIL_LIBIBVERBS"] = "/x"
		}},
		{Failure, "queue", "no access", func(f *facts) { f.env.Queue = "managed" }},
		{Failure, "locked memory", "limit is 64 KiB, and a PE needs up to 131072 KiB on each RDMA NIC, and as much more", func(f *facts) { f.lockLimit = 64 << 10 }},
		{Warning, "locked memory", "ulimit -l", func(f *facts) { f.lockLimit, f.manyHosts = 64<<10, false }},
		{Failure, "locked memory", "ulimit -l", func(f *facts) {
			f.lockLimit, f.transport = 64<<10, backend.Spec{Backend: backend.Fabric, Name: "efa-direct"}
		}},
		{OK, "locked memory", "limit is 1048576 KiB", func(f *facts) { f.lockLimit = 1 << 30 }},
		{Warning, "NICs", "over TCP", func(f *facts) { f.NICs = nil }},
		{Warning, "NICs", "cable", func(f *facts) { f.NICs[0].State = "down" }},
		{Warning, "NICs", "subnet manager", func(f *facts) { f.NICs[0].State = "init" }},
		{Warning, "GIDs", "no usable entry", func(f *facts) { noVerbs(f, "no usable entry") }},
		{Warning, "GIDs", "enable RoCE v2", func(f *facts) { f.NICs[0].Verbs = "RC on RoCE v1, GID 0 (fe80::1): as configured" }},
		{Warning, "GIDs", "link-local", func(f *facts) { f.NICs[0].Verbs = "RC on RoCE v2, GID 1 (fe80::1): as configured" }},
		{OK, "GIDs", "InfiniBand", func(f *facts) { f.NICs[0].Verbs = "RC on InfiniBand, GID 0 (fe80::1): the port's first entry" }},
		{Failure, "GIDs", "GID 9 is empty", func(f *facts) { noVerbs(f, "GID 9 is empty; set WARPRAIL_GID_INDEX to auto") }},
		{Failure, "NICs", "no partition key 2", func(f *facts) { noVerbs(f, "no partition key 2; set WARPRAIL_IB_PKEY") }},
		{Warning, "GPUDirect", "nvidia-peermem", func(f *facts) { f.GPUs[0].Paths[0].GPUDirect = "" }},
		{Note, "GPUDirect", "turned off", func(f *facts) { f.env.GPUDirect = "off" }},
		{Note, "GPUDirect", "not tried", func(f *facts) { noVerbs(f, "down") }},
	} {
		f := server()
		c.spoil(&f)
		found := checkHost(f)
		if !has(found, c.severity, c.check, c.text) {
			t.Errorf("no %s of %s with %q in %+v", c.severity, c.check, c.text, found)
		}
		for _, f := range found {
			if (f.Remedy == "") != (f.Severity == OK) {
				t.Errorf("the remedy does not suit %+v", f)
			}
		}
	}
	if f := checkBinding(1, "use --bind-to none"); f.Severity != Warning || f.Remedy != "use --bind-to none" {
		t.Errorf("one core gives %+v", f)
	}
	a, b := unmappedFinding("not mapped: PE 0 cannot map PE 1: out of reach: /proc/7/fd/3: no"), unmappedFinding("not mapped: PE 2 cannot map PE 13: out of reach: /proc/81/fd/4: no")
	if a.Text != b.Text || !strings.Contains(a.Text, "out of reach") {
		t.Errorf("one cause gives %q and %q", a.Text, b.Text)
	}
}

func TestBadSettingsAreFindings(t *testing.T) {
	bad := []string{config.EnvTransport, config.EnvHeapSize, config.EnvProxyCPU, config.EnvGPU, config.EnvTimeout}
	for _, name := range bad {
		t.Setenv(name, "pigeon")
	}
	t.Setenv(config.EnvSpin, " ON\r")
	found := dropBadSettings()
	for _, name := range bad {
		if !has(found, Failure, "settings", name+": ") || os.Getenv(name) != "" {
			t.Errorf("%s is %q after %+v", name, os.Getenv(name), found)
		}
	}
	if env, err := config.Load(); len(found) != len(bad) || err != nil || !env.Spin {
		t.Errorf("%d findings, then %+v, %v", len(found), env, err)
	}
}
