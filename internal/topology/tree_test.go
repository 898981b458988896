package topology

import (
	"fmt"
	"testing"

	"github.com/warprail/warprail/internal/sys/hwloc"
)

func outline(n *Node) string {
	var children []string
	for _, child := range n.Children {
		children = append(children, outline(child))
	}
	if children == nil {
		return n.String()
	}
	return fmt.Sprintf("%s %s", n, children)
}

func TestTreeKeepsOnlyWhatMatters(t *testing.T) {
	type objects = []*hwloc.Object
	nic := func(address, name string) *hwloc.Object {
		return &hwloc.Object{Kind: hwloc.PCIDevice, PCI: address, Children: objects{{Kind: hwloc.RDMADevice, Name: name}}}
	}
	card := func(address string, vendor, class uint16) *hwloc.Object {
		return &hwloc.Object{Kind: hwloc.PCIDevice, PCI: address, Vendor: vendor, Class: class}
	}
	bridge := func(address string, children ...*hwloc.Object) *hwloc.Object {
		return &hwloc.Object{Kind: hwloc.Bridge, PCI: address, Children: children}
	}
	for want, children := range map[string]objects{
		// Memory on a GPU, an expander or in the package has no CPUs of its own.
		"machine [package 0 [NUMA node 0] package 1 [NUMA node 1]]": {
			{Kind: hwloc.NUMANode, Index: 4, CPUs: []int{0, 1}}, {Kind: hwloc.NUMANode, Index: 5},
			{Kind: hwloc.Package, CPUs: []int{0}, Children: objects{{Kind: hwloc.NUMANode, CPUs: []int{0}}, {Kind: hwloc.NUMANode, Index: 2, CPUs: []int{0}}}},
			{Kind: hwloc.Package, Index: 1, CPUs: []int{1}, Children: objects{{Kind: hwloc.NUMANode, Index: 1, CPUs: []int{1}}}},
		},
		// A virtual machine with a socket for each CPU.
		"machine [NUMA node 0 [NIC 0000:00:03.0]]": {
			{Kind: hwloc.NUMANode, CPUs: []int{0, 1}}, {Kind: hwloc.Package, CPUs: []int{0}}, {Kind: hwloc.Package, Index: 1, CPUs: []int{1}},
			{Kind: hwloc.HostBridge, Children: objects{nic("0000:00:03.0", "efa_0")}},
		},
		// A card with two ports is no switch. A console's display, an NVSwitch and a disk are no GPUs.
		"machine [PCIe switch 0000:01:00.0 [NIC 0000:03:00.0 NIC 0000:03:00.1 GPU 0000:04:00.0]]": {
			{Kind: hwloc.HostBridge, Children: objects{card("0000:00:02.0", 0x1a03, 0x0300), bridge("0000:00:01.0", bridge("0000:01:00.0",
				bridge("0000:02:00.0", nic("0000:03:00.0", "mlx5_0"), nic("0000:03:00.1", "mlx5_1")),
				bridge("0000:02:01.0", card("0000:04:00.0", 0x10de, 0x0302)),
				bridge("0000:02:02.0", card("0000:05:00.0", 0x10de, 0x0680)),
				bridge("0000:02:03.0", card("0000:06:00.0", 0x144d, 0x0108)),
			))}},
		},
	} {
		if got := outline(build(&hwloc.Object{CPUs: []int{0, 1}, Children: children}).Root); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
