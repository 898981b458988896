package info

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/testkit/topologytest"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestP5(t *testing.T) {
	t.Setenv(config.EnvProxyCPU, "none")
	t.Setenv(config.EnvRails, "")
	file := topologytest.P5().Write(t)
	tree, err := topology.Read(file.Path)
	testenv.Need(t, "hwloc", err)
	r := Report{Topology: tree.Root, Transports: []backend.Status{
		{Transport: "fabric:tcp", Available: true, Devices: []string{"lo"}},
		{Transport: "fabric:efa", Reason: "no device"},
		{Transport: "verbs", Available: true, Devices: file.Names()},
	}}
	try := func(ordinal int, name string, opt backend.Options) ([]string, string, error) {
		switch {
		case name != "verbs":
			return []string{"lo"}, "", errors.New("it is software")
		case ordinal == 2:
			return nil, "", errors.New("refused")
		}
		return opt.Nearest(nil), "dma-buf", nil
	}
	for ordinal, i := range []int{7, 0, 1, 2} { // as CUDA_VISIBLE_DEVICES would have it
		g := GPU{Ordinal: ordinal, PCI: file.GPUs[i].PCI}
		g.Placement = place(g, tree, r.Transports, try)
		r.GPUs = append(r.GPUs, g)
	}
	text := r.String()
	for _, want := range []string{`
├─ package 0
│  └─ NUMA node 0, CPUs 0-47,96-143
│     ├─ PCIe switch 0000:01:00.0
│     │  ├─ GPU 1, 0000:07:00.0
│     │  └─ NIC mlx5_0, mlx5_1, mlx5_2, mlx5_3
`, `
      │  ├─ GPU 0006:07:00.0, not visible to CUDA
      │  └─ NIC mlx5_24, mlx5_25, mlx5_26, mlx5_27
      └─ PCIe switch 0007:01:00.0
         ├─ GPU 0, 0007:07:00.0
         └─ NIC mlx5_28, mlx5_29, mlx5_30, mlx5_31

Placement
GPU 0              proxy not pinned: WARPRAIL_PROXY_CPU is none
  verbs            mlx5_28, mlx5_29, mlx5_30, mlx5_31
GPU 1 `, `
GPUDirect
fabric:tcp         GPU 0-3: staged through host memory: it is software
verbs              GPU 0-1,3: works by dma-buf
verbs              GPU 2: staged through host memory: refused
`} {
		if !strings.Contains(text, want) {
			t.Errorf("%s\nis missing from\n%s", want, text)
		}
	}
}

func TestHostPE(t *testing.T) {
	transports := []backend.Status{{Transport: "verbs", Available: true, Devices: []string{"rxe0", "rxe1"}}}
	t.Setenv(config.EnvProxyCPU, "near")
	for rails, want := range map[string][]string{"": {"rxe0"}, "rxe1, rxe0": {"rxe1", "rxe0"}} {
		t.Setenv(config.EnvRails, rails)
		p := place(GPU{}, nil, transports, nil)
		if p.ProxyCPU != -1 || !strings.Contains(p.ProxyReason, `"near"`) || !slices.Equal(p.Paths[0].NICs, want) {
			t.Errorf("rails %q: got %+v", rails, p)
		}
	}
}

// Whatever this host has, each GPU gets an answer on each usable transport.
func TestGPUDirectOnAGPU(t *testing.T) {
	devices, err := gpu.Devices()
	testenv.Need(t, "gpu", err)
	r := Gather()
	if len(r.GPUs) != len(devices) || r.HostPE != nil {
		t.Fatalf("%d GPUs are visible, but the report is\n%s", len(devices), r)
	}
	for _, g := range r.GPUs {
		for _, status := range r.Transports {
			i := slices.IndexFunc(g.Paths, func(p Path) bool { return p.Transport == status.Transport })
			if status.Available && status.Transport != backend.IPC && (i < 0 || (g.Paths[i].GPUDirect == "") == (g.Paths[i].GPUDirectReason == "")) {
				t.Errorf("GPU %d should have a method or a reason for %s: %+v", g.Ordinal, status.Transport, g.Paths)
			} else if status.Available && status.Transport == "fabric:tcp" && !strings.Contains(g.Paths[i].GPUDirectReason, "RDMA NIC") {
				t.Errorf("GPU %d: the probe of TCP stopped short: %+v", g.Ordinal, g.Paths[i])
			}
		}
	}
}

func TestProbeOnTheMockDriver(t *testing.T) {
	cudatest.Rerun(t, "^TestGPUDirectOnAGPU$", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t), "WARPRAIL_TEST_REQUIRE=gpu")
}
