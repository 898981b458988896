package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/testkit/topologytest"
	"github.com/warprail/warprail/internal/tool/info"
	"github.com/warprail/warprail/internal/topology"
)

func TestInfoOnABareHost(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.so")
	output := func(args ...string) []byte {
		cmd := warprail(t, args...)
		cmd.Env = append(cmd.Env, "WARPRAIL_LIBFABRIC="+missing, "WARPRAIL_LIBCUDA="+missing, "WARPRAIL_NVRTC="+missing,
			"WARPRAIL_LIBIBVERBS="+missing, "WARPRAIL_LIBHWLOC="+missing, "WARPRAIL_LIBGDRAPI="+missing)
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	var r info.Report
	if err := json.Unmarshal(output("info", "--json"), &r); err != nil {
		t.Fatal(err)
	}
	if r.Version == "" || r.GPUs == nil || len(r.GPUs) != 0 || r.Driver.Available || r.NVRTC.Available || r.Transports[0].Available {
		t.Errorf("report: %+v", r)
	}
	text := string(output("info"))
	for _, reason := range []string{r.Driver.Reason, r.NVRTC.Reason, r.GDRCopy.Reason, r.GPUsReason, r.Transports[0].Reason, r.TopologyReason} {
		if first, _, _ := strings.Cut(reason, "\n"); !strings.Contains(reason, missing) || !strings.Contains(text, first) {
			t.Errorf("the reason %q should name the file, and be in\n%s", reason, text)
		}
	}
}

func TestInfoDrawsAnXMLFile(t *testing.T) {
	file := topologytest.P5().Write(t).Path
	_, err := topology.Read(file)
	testenv.Need(t, "hwloc", err)
	output := func(xml string, args ...string) string {
		cmd := warprail(t, args...)
		cmd.Env = append(cmd.Env, "HWLOC_XMLFILE="+xml, "CUDA_VISIBLE_DEVICES=")
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	if text := output(file, "info"); strings.Count(text, "PCIe switch") != 8 || !strings.Contains(text, "NUMA node 1, CPUs 48-95,144-191") {
		t.Errorf("the tree is not a p5's:\n%s", text)
	}
	var r info.Report
	if err := json.Unmarshal([]byte(output(file, "info", "--json")), &r); err != nil {
		t.Fatal(err)
	}
	if nic := r.Topology.Children[1].Children[0].Children[3].Children[0]; nic.Kind != topology.NIC || nic.Names[0] != "mlx5_28" || r.HostPE == nil {
		t.Errorf("the last switch starts with %+v, and the host PE is %+v", nic, r.HostPE)
	}
	if text := output(file+".gone", "info"); !strings.Contains(text, "unavailable: HWLOC_XMLFILE: hwloc cannot read "+file) {
		t.Errorf("a missing file is not reported:\n%s", text)
	}
}
