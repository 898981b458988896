package topology

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/topologytest"
)

func TestProxyCPUsOfAP5(t *testing.T) {
	tree, file := read(t, topologytest.P5())
	var got []int
	for rank, gpu := range file.GPUs {
		cpu, _ := tree.ProxyCPU(gpu.PCI, tree.Root.CPUs, rank)
		got = append(got, cpu)
	}
	if want := []int{47, 46, 45, 44, 91, 90, 89, 88}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestProxyCPUWithinAMask(t *testing.T) {
	// Node 0 has CPUs 0-3 and their siblings 8-11; node 1 has 4-7 and 12-15.
	tree, file := read(t, twoSockets(switched(0, 1, 0), switched(1, 1, 0), switched(-1, 1, 0)))
	first, second, anywhere := file.GPUs[0].PCI, file.GPUs[1].PCI, file.GPUs[2].PCI
	for _, c := range []struct {
		name, gpu string
		mask      []int
		want      []int // by local rank, until none is left
		reason    string
	}{
		{"cores, then siblings", first, tree.Root.CPUs, []int{3, 2, 1, 11, 10, 9}, "no core to spare for local rank 6 on the GPU's NUMA node 0"},
		{"the program has the other node", second, tree.Root.CPUs, []int{7, 6, 5, 4, 15, 14, 13, 12}, "no core to spare"},
		{"holes, in any order", first, []int{10, 7, 1, 3, 11}, []int{3, 10, 11}, "mask (1,3,7,10-11)"},
		{"one core", first, []int{2, 10}, nil, "no core to spare for local rank 0"},
		{"the wrong node", second, []int{0, 1, 2}, nil, "mask (0-2) has no CPU on the GPU's NUMA node 1 (CPUs 4-7,12-15)"},
		{"no locality", anywhere, []int{0, 1, 4}, []int{4, 1}, "no core to spare"},
		{"no GPU", "", []int{0, 1, 4}, []int{4, 1}, "no core to spare"},
		{"no mask", "", nil, nil, "has no CPU"},
	} {
		for rank, want := range append(c.want, -1) {
			cpu, reason := tree.ProxyCPU(c.gpu, c.mask, rank)
			if cpu != want || (cpu < 0) != (reason != "") || cpu < 0 && !strings.Contains(reason, c.reason) {
				t.Errorf("%s: rank %d got CPU %d (%s), want %d", c.name, rank, cpu, reason, want)
			}
		}
	}
}

func TestProxiesNeverShareACPU(t *testing.T) {
	read(t, twoSockets())
	rapid.Check(t, func(rt *rapid.T) {
		h := drawHost(rt)
		h.Buses = append(h.Buses, switched(0, 1, 0))
		tree, file := read(t, h)
		file.GPUs = slices.DeleteFunc(file.GPUs, func(gpu topologytest.Device) bool { return !strings.HasPrefix(gpu.Path[0], "package") })
		mask := rapid.SliceOfN(rapid.SampledFrom(tree.Root.CPUs), 1, 40).Draw(rt, "mask")
		used := []int{slices.Min(mask)}
		for rank, gpu := range rapid.SliceOfN(rapid.SampledFrom(file.GPUs), 1, 8).Draw(rt, "GPUs") {
			cpu, _ := tree.ProxyCPU(gpu.PCI, mask, rank)
			if cpu < 0 {
				continue
			}
			node := CPUs{cpu % (h.Packages * h.Nodes * h.Cores) / h.Cores}
			if !slices.Contains(mask, cpu) || slices.Contains(used, cpu) || gpu.Path[1] != "node "+node.String() {
				rt.Fatalf("rank %d, on %s, got CPU %d after %v", rank, gpu.Path[1], cpu, used)
			}
			used = append(used, cpu)
		}
	})
}

func TestParsePinning(t *testing.T) {
	for text, want := range map[string]Pinning{
		"": {}, " Auto\r\n": {}, "NONE": {none: true}, "off": {none: true},
		"4-7,12": {list: []int{4, 5, 6, 7, 12}}, " 9 , 2 - 3,9\r\n": {list: []int{9, 2, 3, 9}},
	} {
		if got, err := ParsePinning(text); err != nil || got.none != want.none || !slices.Equal(got.list, want.list) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"near", "1,,2", "-1", "1-2-3", "4 5", "8192", "7-4", "0-8191,0"} {
		if _, err := ParsePinning(text); err == nil || !strings.Contains(err.Error(), text) || !strings.Contains(err.Error(), config.EnvProxyCPU) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestPinningOverrides(t *testing.T) {
	mask, err := Allowed()
	if err != nil || len(mask) != runtime.NumCPU() {
		t.Fatalf("the mask is %v (%v), but Go counts %d CPUs", mask, err, runtime.NumCPU())
	}
	top := mask[len(mask)-1]
	list := Pinning{list: []int{top + 1, top}}
	if cpu, _, err := list.CPU("", 1); cpu != top || err != nil {
		t.Errorf("got CPU %d, %v; want %d", cpu, err, top)
	}
	for rank, want := range map[int]string{0: "CPU mask (" + CPUs(mask).String() + ")", 2: "a list of 2"} {
		if _, _, err := list.CPU("", rank); !errors.Is(err, errs.ErrOutOfRange) || !strings.Contains(err.Error(), want) {
			t.Errorf("rank %d: got %v, want %q", rank, err, want)
		}
	}
	if cpu, reason, err := (Pinning{none: true}).CPU("", 0); cpu != -1 || !strings.Contains(reason, config.EnvProxyCPU) || err != nil {
		t.Errorf("none: got %d, %q, %v", cpu, reason, err)
	}
	if cpu, reason, err := (Pinning{}).CPU("", 0); err != nil || slices.Contains(mask, cpu) == (reason != "") {
		t.Errorf("auto: got %d, %q, %v", cpu, reason, err)
	}
}

func FuzzParsePinning(f *testing.F) {
	for _, seed := range []string{"auto", "none", "4-7,12", " 3 , 1-1", "7-4", "0-8191"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePinning(text)
		if err != nil || p.list == nil {
			return
		}
		if len(p.list) > 8192 || slices.Min(p.list) < 0 {
			t.Fatalf("%q gave %v", text, p.list)
		}
		if again, err := ParsePinning(CPUs(p.list).String()); err != nil || !slices.Equal(again.list, p.list) {
			t.Fatalf("%q gave %v, which reads back as %v, %v", text, p.list, again.list, err)
		}
	})
}
