package topology

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// MaxNICs is the most NICs that a PE is given.
const MaxNICs = 4

// port is a usable device. Its node is nil if the tree does not know it.
type port struct {
	name string
	node *Node
}

// NICs chooses among the usable devices, which may be verbs devices with or without a port,
// libfabric domains or interfaces. It returns 1 to MaxNICs of them, best first, or nil if there are none.
//
// A GPU gets its share of the NICs nearest to it, in a plan for all the host's GPUs that goes by
// PCI address. With no GPU, or one that the tree lacks, a PE gets NICs near its CPU mask, staggered
// by local rank. Devices that the tree lacks, such as Soft-RoCE, are used when it knows none.
func (t *Tree) NICs(gpuPCI string, devices []string, localRank int) []string {
	ports := t.ports(devices)
	if len(ports) == 0 {
		return nil
	}
	if gpu := t.gpu(gpuPCI); gpu != nil {
		ports = t.assignToGPU(gpu, ports)
	} else {
		ports = t.assignByRank(max(localRank, 0), ports)
	}
	names := make([]string, len(ports))
	for i, p := range ports {
		names[i] = p.name
	}
	return names
}

// ports returns the known devices by address, or else the unknown ones as given. Of two names for
// one port it keeps the first.
func (t *Tree) ports(devices []string) []port {
	var known, unknown []port
	seen := map[string]bool{}
	for _, name := range devices {
		device, number := splitPort(name)
		bare := device + ":" + strconv.Itoa(number)
		if seen[bare] {
			continue
		}
		seen[bare] = true
		trunk, _, _ := strings.Cut(device, ".") // of a VLAN
		if node := cmp.Or(t.nics[name], t.nics[device], t.nics[trunk]); node != nil {
			known = append(known, port{name, node})
		} else {
			unknown = append(unknown, port{name, nil})
		}
	}
	if len(known) == 0 {
		return unknown
	}
	slices.SortFunc(known, func(a, b port) int {
		return cmp.Or(strings.Compare(a.node.ID, b.node.ID), strings.Compare(a.name, b.name))
	})
	return known
}

// contains reports whether other is n or lies below it.
func (n *Node) contains(other *Node) bool {
	for other != nil && other != n {
		other = other.parent
	}
	return other == n
}

func (n *Node) depth() int {
	if n.parent == nil {
		return 0
	}
	return 1 + n.parent.depth()
}

// affinity is the NICs nearest to a GPU: all those under the lowest of its ancestors that has any.
type affinity struct {
	gpu, scope *Node
	ports      []port
}

func affinityOf(gpu *Node, ports []port) affinity {
	for scope := gpu.parent; ; scope = scope.parent {
		near := slices.DeleteFunc(slices.Clone(ports), func(p port) bool { return scope.parent != nil && !scope.contains(p.node) })
		if len(near) > 0 {
			return affinity{gpu, scope, near}
		}
	}
}

// assignToGPU returns a GPU's NICs. It plans for all GPUs, each of which in turn takes the least used of
// its nearest NICs. Two GPUs' sets of nearest NICs are either disjoint or nested, so serving the smaller
// sets first leaves every set evenly used.
func (t *Tree) assignToGPU(gpu *Node, ports []port) []port {
	affinities := make([]affinity, len(t.gpus))
	for i, g := range t.gpus {
		affinities[i] = affinityOf(g, ports)
	}
	slices.SortStableFunc(affinities, func(a, b affinity) int { return b.scope.depth() - a.scope.depth() })
	users := map[string]int{}
	for _, c := range affinities {
		sharers := 0
		for _, other := range affinities {
			if c.scope.contains(other.scope) {
				sharers++
			}
		}
		slices.SortStableFunc(c.ports, func(a, b port) int { return users[a.name] - users[b.name] })
		taken := c.ports[:min(max(len(c.ports)/sharers, 1), MaxNICs)]
		if c.gpu == gpu {
			return taken
		}
		for _, p := range taken {
			users[p.name]++
		}
	}
	return nil
}

// assignByRank picks evenly spaced NICs among those near the CPU mask, from a first one that moves with the rank.
func (t *Tree) assignByRank(rank int, ports []port) []port {
	if ports[0].node == nil {
		if len(ports) <= MaxNICs {
			return ports // they may be on separate networks, so rail i must be the same device on every PE
		}
	} else if mask, err := t.allowed(); err == nil {
		ports = nearMask(mask, ports)
	}
	taken := make([]port, min(len(ports), MaxNICs))
	for i := range taken {
		taken[i] = ports[(rank%len(ports)+i*len(ports)/len(taken))%len(ports)]
	}
	return taken
}

// nearMask returns the ports on the mask's NUMA nodes, or else in its packages, or else all.
func nearMask(mask []int, ports []port) []port {
	for up := 0; up < 2; up++ {
		near := slices.DeleteFunc(slices.Clone(ports), func(p port) bool {
			local := p.node.locality()
			if up > 0 {
				local = cmp.Or(local.parent, local)
			}
			return !slices.ContainsFunc(mask, local.CPUs.has)
		})
		if len(near) > 0 {
			return near
		}
	}
	return ports
}
