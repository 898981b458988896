// Package topology gives each PE the NICs and the proxy core that lie nearest to its GPU.
// Every process of a host reaches the same plan alone, so they need not communicate.
package topology

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/warprail/warprail/internal/sys/hwloc"
)

// Kind says what a Node is.
type Kind string

// The kinds, from the root down.
const (
	Machine    Kind = "machine"
	Package    Kind = "package"
	NUMANode   Kind = "numa_node"
	HostBridge Kind = "host_bridge"
	Switch     Kind = "pcie_switch"
	GPU        Kind = "gpu"
	NIC        Kind = "nic"
)

// Node is one part of a host. Its JSON form is public.
type Node struct {
	Kind Kind `json:"kind"`
	// ID is a package's or NUMA node's number, a host bridge's bus, or else a PCI address.
	ID       string   `json:"id,omitempty"`
	CPUs     CPUs     `json:"cpus,omitempty"`  // of the machine, a package or a NUMA node
	Names    []string `json:"names,omitempty"` // a NIC's RDMA devices, then its interfaces
	Children []*Node  `json:"children,omitempty"`

	parent *Node
}

// Tree is a host's layout, cut down to what bears on placement. It never changes.
type Tree struct {
	Root *Node

	cores   []CPUs           // in the order of the hardware
	gpus    []*Node          // by address, whether or not CUDA shows them
	nics    map[string]*Node // by each of their names
	allowed func() ([]int, error)
}

// Load returns this host's tree, or that of the file in HWLOC_XMLFILE. It is read once.
// The error matches errs.ErrNotSupported if hwloc is missing.
func Load() (*Tree, error) { return load() }

var load = sync.OnceValues(func() (*Tree, error) {
	file := strings.TrimSpace(os.Getenv("HWLOC_XMLFILE"))
	tree, err := Read(file)
	if err != nil && file != "" {
		return nil, fmt.Errorf("HWLOC_XMLFILE: %w", err)
	}
	return tree, err
})

// Read returns the tree of an XML file from lstopo, or this host's if the name is empty.
func Read(xmlFile string) (*Tree, error) {
	machine, err := hwloc.Discover(xmlFile)
	if err != nil {
		return nil, err
	}
	return build(machine), nil
}

func build(machine *hwloc.Object) *Tree {
	t := &Tree{Root: &Node{Kind: Machine, CPUs: machine.CPUs}, nics: map[string]*Node{}, allowed: Allowed}
	for _, core := range find(machine, hwloc.Core) {
		t.cores = append(t.cores, core.CPUs)
	}
	if len(t.cores) == 0 {
		for _, cpu := range machine.CPUs {
			t.cores = append(t.cores, CPUs{cpu})
		}
	}
	t.addMemory(machine)
	t.addBuses(machine)
	slices.SortFunc(t.gpus, func(a, b *Node) int { return strings.Compare(a.ID, b.ID) })
	return t
}

// find lists the objects of one kind.
func find(o *hwloc.Object, kind hwloc.Kind) (found []*hwloc.Object) {
	if o.Kind == kind {
		return []*hwloc.Object{o}
	}
	for _, child := range o.Children {
		found = append(found, find(child, kind)...)
	}
	return found
}

// addMemory adds the NUMA nodes that own CPUs, and the packages that hold a whole one. That leaves
// out memory on GPUs and expanders, and the one-core sockets of some virtual machines.
func (t *Tree) addMemory(machine *hwloc.Object) {
	nodes := slices.DeleteFunc(find(machine, hwloc.NUMANode), func(o *hwloc.Object) bool { return len(o.CPUs) == 0 })
	for _, p := range find(machine, hwloc.Package) {
		if slices.ContainsFunc(nodes, func(n *hwloc.Object) bool { return CPUs(p.CPUs).covers(n.CPUs) }) {
			t.Root.add(&Node{Kind: Package, ID: fmt.Sprint(p.Index), CPUs: p.CPUs})
		}
	}
	for _, n := range nodes {
		usesOthersCPUs := slices.ContainsFunc(nodes, func(other *hwloc.Object) bool {
			return CPUs(n.CPUs).covers(other.CPUs) && (len(other.CPUs) < len(n.CPUs) || other.Index < n.Index)
		})
		if !usesOthersCPUs {
			t.Root.smallestCovering(n.CPUs).add(&Node{Kind: NUMANode, ID: fmt.Sprint(n.Index), CPUs: n.CPUs})
		}
	}
}

// addBuses adds each PCI hierarchy under the node of the CPUs that it is local to.
func (t *Tree) addBuses(o *hwloc.Object) {
	for _, child := range o.Children {
		switch child.Kind {
		case hwloc.HostBridge, hwloc.Bridge, hwloc.PCIDevice:
			t.Root.smallestCovering(o.CPUs).add(t.devices(child)...)
		default:
			t.addBuses(child)
		}
	}
}

// devices returns the GPUs and NICs from o down, keeping only the bridges at which their paths branch.
func (t *Tree) devices(o *hwloc.Object) (nodes []*Node) {
	if o.Kind == hwloc.PCIDevice {
		return t.device(o)
	}
	for _, child := range o.Children {
		nodes = append(nodes, t.devices(child)...)
	}
	slot := func(n *Node) string { return strings.TrimRight(n.ID, "01234567") } // the address without its function
	if !slices.ContainsFunc(nodes, func(n *Node) bool { return slot(n) != slot(nodes[0]) }) {
		return nodes
	}
	bridge := &Node{Kind: Switch, ID: o.PCI}
	if o.Kind == hwloc.HostBridge {
		bridge.Kind = HostBridge
	}
	bridge.add(nodes...)
	return []*Node{bridge}
}

func (t *Tree) device(o *hwloc.Object) []*Node {
	const nvidia, display = 0x10de, 0x03
	n := &Node{Kind: NIC, ID: o.PCI}
	if o.Vendor == nvidia && o.Class>>8 == display {
		n.Kind = GPU
		t.gpus = append(t.gpus, n)
		return []*Node{n}
	}
	for _, named := range slices.Concat(find(o, hwloc.RDMADevice), find(o, hwloc.Interface)) {
		n.Names = append(n.Names, named.Name)
		t.nics[named.Name] = n
	}
	if len(n.Names) == 0 {
		return nil
	}
	return []*Node{n}
}

func (n *Node) add(children ...*Node) {
	for _, child := range children {
		child.parent = n
	}
	n.Children = append(n.Children, children...)
}

// smallestCovering returns the lowest node from n down that has all the CPUs.
func (n *Node) smallestCovering(cpus []int) *Node {
	for _, child := range n.Children {
		if len(cpus) > 0 && child.CPUs.covers(cpus) {
			return child.smallestCovering(cpus)
		}
	}
	return n
}

// locality returns the NUMA node of a device, or else its package or the machine.
func (n *Node) locality() *Node {
	for len(n.CPUs) == 0 && n.parent != nil {
		n = n.parent
	}
	return n
}

// gpu finds a GPU by its address, spelt as by sysfs or by nvidia-smi. It returns nil if the tree lacks it.
func (t *Tree) gpu(address string) *Node {
	var domain, bus, slot, function uint
	if _, err := fmt.Sscanf(address, "%x:%x:%x.%x", &domain, &bus, &slot, &function); err != nil {
		return nil
	}
	id := fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function)
	if i := slices.IndexFunc(t.gpus, func(n *Node) bool { return n.ID == id }); i >= 0 {
		return t.gpus[i]
	}
	return nil
}

// String names the node, as in "NUMA node 1".
func (n *Node) String() string {
	return strings.TrimSpace(map[Kind]string{
		Machine: "machine", Package: "package", NUMANode: "NUMA node", HostBridge: "host bridge",
		Switch: "PCIe switch", GPU: "GPU", NIC: "NIC",
	}[n.Kind] + " " + n.ID)
}
