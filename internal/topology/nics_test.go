package topology

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/testkit/topologytest"
)

type (
	host = topologytest.Host
	bus  = topologytest.Bus
	slot = topologytest.Slot
)

// read passes a host through the real hwloc.
func read(t *testing.T, h host) (*Tree, topologytest.File) {
	t.Helper()
	file := h.Write(t)
	tree, err := Read(file.Path)
	testenv.Need(t, "hwloc", err)
	return tree, file
}

func switched(node, gpus, nics int) bus {
	return bus{Node: node, Slot: slot{Switches: []slot{{GPUs: gpus, NICs: nics}}}}
}

func twoSockets(buses ...bus) host {
	return host{Packages: 2, Nodes: 1, Cores: 4, Threads: 2, Buses: buses}
}

// short turns mlx5_0 and mlx5_1 into "0,1".
func short(names []string) string { return strings.ReplaceAll(strings.Join(names, ","), "mlx5_", "") }

func TestNICsOfEachGPU(t *testing.T) {
	for _, c := range []struct {
		name   string
		host   host
		usable func(all []string) []string
		want   string
	}{
		{"p5", topologytest.P5(), nil,
			"0,1,2,3 4,5,6,7 8,9,10,11 12,13,14,15 16,17,18,19 20,21,22,23 24,25,26,27 28,29,30,31"},
		{"p5 with a NIC down", topologytest.P5(), func(all []string) []string { return all[1:] },
			"1,2,3 4,5,6,7 8,9,10,11 12,13,14,15 16,17,18,19 20,21,22,23 24,25,26,27 28,29,30,31"},
		{"p5 in a container that has the second GPU's NICs", topologytest.P5(), func(all []string) []string { return all[4:8] },
			"4 4,5,6,7 5 6 7 4 5 6"},
		{"two GPUs and a NIC on each switch", twoSockets(switched(0, 2, 1), switched(0, 2, 1), switched(1, 2, 1), switched(1, 2, 1)), nil,
			"0 0 1 1 2 2 3 3"},
		{"four GPUs and two NICs on each socket", twoSockets(switched(0, 4, 0), switched(0, 0, 2), switched(1, 4, 0), switched(1, 0, 2)), nil,
			"0 1 0 1 2 3 2 3"},
		{"NICs on one socket", twoSockets(switched(0, 4, 0), switched(0, 0, 4), switched(1, 4, 0)), nil,
			"0 1 2 3 0 1 2 3"},
		{"host bridge before NUMA node", twoSockets(switched(0, 0, 1), bus{Slot: slot{GPUs: 1, NICs: 1}}), nil, "1"},
		{"inner switch before outer", twoSockets(bus{Slot: slot{Switches: []slot{{NICs: 1, Switches: []slot{{GPUs: 1, NICs: 1}}}}}}), nil, "1"},
		{"package before anywhere", host{Packages: 2, Nodes: 2, Cores: 2, Threads: 1,
			Buses: []bus{switched(0, 0, 1), switched(2, 0, 1), switched(3, 1, 0)}}, nil, "1"},
		{"at most four", twoSockets(switched(0, 1, 6)), nil, "0,1,2,3"},
		{"flat, 4 NICs", twoSockets(bus{Node: -1, Slot: slot{GPUs: 8, NICs: 4}}), nil, "0 1 2 3 0 1 2 3"},
		{"flat, 16 NICs", host{Packages: 1, Nodes: 1, Cores: 8, Threads: 1, Buses: []bus{{Node: -1, Slot: slot{GPUs: 8, NICs: 16}}}}, nil,
			"0,1 2,3 4,5 6,7 8,9 10,11 12,13 14,15"},
		{"Soft-RoCE alone", twoSockets(switched(0, 2, 1), switched(1, 2, 1)), func([]string) []string { return []string{"rxe0", "rxe1"} },
			"rxe0 rxe1 rxe0 rxe1"},
		{"a far NIC before Soft-RoCE", twoSockets(switched(0, 1, 0), switched(1, 0, 1)), func(all []string) []string { return []string{"rxe0", all[0]} },
			"0"},
		{"nothing usable", twoSockets(switched(0, 1, 1)), func([]string) []string { return nil }, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			tree, file := read(t, c.host)
			usable := file.Names()
			if c.usable != nil {
				usable = c.usable(usable)
			}
			var got []string
			for rank, gpu := range file.GPUs {
				got = append(got, short(tree.NICs(gpu.PCI, usable, rank)))
			}
			if got := strings.Join(got, " "); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

// CUDA_VISIBLE_DEVICES changes which GPU a local rank gets, and nothing else that NICs is told.
func TestRenumberedAndHiddenGPUs(t *testing.T) {
	for _, h := range []host{topologytest.P5(), twoSockets(switched(0, 4, 2), switched(1, 4, 2))} {
		tree, file := read(t, h)
		for _, visible := range [][]int{{7, 6, 5, 4, 3, 2, 1, 0}, {5, 2}, {6}} {
			for rank, gpu := range visible {
				got, want := tree.NICs(file.GPUs[gpu].PCI, file.Names(), rank), tree.NICs(file.GPUs[gpu].PCI, file.Names(), gpu)
				if len(got) == 0 || !slices.Equal(got, want) {
					t.Errorf("GPU %d of %v has %v, and %v when all are visible", gpu, visible, got, want)
				}
			}
		}
	}
}

func TestSpellings(t *testing.T) {
	tree, file := read(t, topologytest.P5())
	gpu := file.GPUs[1].PCI
	for _, form := range []string{"mlx5_%d:1", "mlx5_%d:2", "mlx5_%d-rdm", "mlx5_%d-dgrm", "ib%d", "ib%d.8001"} {
		var devices []string
		for i := range 32 {
			devices = append(devices, fmt.Sprintf(form, i))
		}
		if got := tree.NICs(gpu, devices, 0); !slices.Equal(got, devices[4:8]) {
			t.Errorf("got %v, want %v", got, devices[4:8])
		}
	}
	if got := short(tree.NICs(gpu, []string{"mlx5_4-rdm", "mlx5_4-dgrm", "mlx5_5", "mlx5_5:1", "mlx5_5:2"}, 0)); got != "4-rdm,5,5:2" {
		t.Errorf("each port should be used once, but got %s", got)
	}
	if got := short(tree.NICs("0000"+strings.ToUpper(gpu), file.Names(), 0)); got != "4,5,6,7" {
		t.Errorf("with nvidia-smi's form of the address, got %s", got)
	}
}

func TestNICsWithoutAGPU(t *testing.T) {
	small := twoSockets(switched(0, 0, 2), switched(1, 0, 2))
	quadrants := host{Packages: 2, Nodes: 2, Cores: 2, Threads: 1, Buses: []bus{switched(0, 0, 1), switched(2, 0, 1)}}
	for _, c := range []struct {
		name    string
		host    host
		mask    []int
		devices []string
		want    string
	}{
		{"whole p5", topologytest.P5(), []int{0, 48}, nil, "0,8,16,24 1,9,17,25 2,10,18,26"},
		{"second socket of a p5", topologytest.P5(), []int{50, 191}, nil, "16,20,24,28 17,21,25,29 18,22,26,30"},
		{"two near NICs", small, []int{4}, nil, "2,3 3,2 2,3"},
		{"none near", small, []int{4}, []string{"mlx5_0"}, "0 0 0"},
		{"same package", quadrants, []int{7}, nil, "1 1 1"},
		{"Soft-RoCE", small, []int{0}, []string{"rxe0", "rxe1"}, "rxe0,rxe1 rxe0,rxe1 rxe0,rxe1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			tree, file := read(t, c.host)
			tree.allowed = func() ([]int, error) { return c.mask, nil }
			if c.devices == nil {
				c.devices = file.Names()
			}
			for _, gpu := range []string{"", "00ff:00:00.0"} { // none, and one that the tree lacks
				var got []string
				for rank := range 3 {
					got = append(got, short(tree.NICs(gpu, c.devices, rank)))
				}
				if got := strings.Join(got, " "); got != c.want {
					t.Errorf("GPU %q: got %s, want %s", gpu, got, c.want)
				}
			}
		})
	}
}

func drawSlot(t *rapid.T, depth int) slot {
	s := slot{GPUs: rapid.IntRange(0, 2).Draw(t, "GPUs"), NICs: rapid.SampledFrom([]int{0, 0, 1, 2, 5}).Draw(t, "NICs")}
	for range rapid.IntRange(0, depth).Draw(t, "switches") {
		s.Switches = append(s.Switches, drawSlot(t, depth-1))
	}
	return s
}

func drawHost(t *rapid.T) host {
	size := func(name string, most int) int { return rapid.IntRange(1, most).Draw(t, name) }
	h := host{Packages: size("packages", 2), Nodes: size("nodes", 2), Cores: size("cores", 4), Threads: size("threads", 2)}
	for range size("buses", 4) {
		node := rapid.IntRange(-1, h.Packages*h.Nodes-1).Draw(t, "node")
		if h.Packages == 1 {
			node = max(node, 0) // "somewhere in the machine" would then name the package
		}
		h.Buses = append(h.Buses, bus{Node: node, Slot: drawSlot(t, 2)})
	}
	return h
}

// nearest goes by the paths that the XML was written from, not by the tree.
func nearest(gpu topologytest.Device, nics []topologytest.Device) (names []string) {
	best := 0
	for _, nic := range nics {
		shared := 0
		for shared < min(len(gpu.Path), len(nic.Path)) && gpu.Path[shared] == nic.Path[shared] {
			shared++
		}
		if shared > best {
			best, names = shared, nil
		}
		if shared == best {
			names = append(names, nic.Name)
		}
	}
	return names
}

func TestSpreadIsNearAndEven(t *testing.T) {
	read(t, twoSockets())
	rapid.Check(t, func(rt *rapid.T) {
		tree, file := read(t, drawHost(rt))
		nics := rapid.Permutation(file.NICs).Draw(rt, "order")
		nics = nics[rapid.IntRange(0, len(nics)/2).Draw(rt, "down"):]
		usable := topologytest.File{NICs: nics}.Names()
		users, taken := map[string]int{}, map[string][]string{}
		for rank, gpu := range file.GPUs {
			got := tree.NICs(gpu.PCI, usable, rank)
			if again := tree.NICs(gpu.PCI, slices.Sorted(slices.Values(usable)), 0); !slices.Equal(got, again) {
				rt.Fatalf("the rank or the order of the devices turned %v into %v", got, again)
			}
			if len(got) > MaxNICs || len(got) < min(1, len(usable)) || len(slices.Compact(slices.Sorted(slices.Values(got)))) != len(got) {
				rt.Fatalf("GPU %s has %v of %v", gpu.PCI, got, usable)
			}
			taken[gpu.PCI] = got
			for _, name := range got {
				users[name]++
			}
		}
		for _, gpu := range file.GPUs {
			near, got := nearest(gpu, nics), taken[gpu.PCI]
			if least := min(len(near)/len(file.GPUs), MaxNICs); len(got) < least {
				rt.Fatalf("GPU %s has only %v of %v", gpu.PCI, got, near)
			}
			for _, name := range got {
				if !slices.Contains(near, name) {
					rt.Fatalf("GPU %s has %s, though %v are nearer", gpu.PCI, name, near)
				}
				for _, other := range near {
					if !slices.Contains(got, other) && users[name] > users[other]+1 {
						rt.Fatalf("GPU %s has %s with %d users, though %s has %d", gpu.PCI, name, users[name], other, users[other])
					}
				}
			}
		}
	})
}
