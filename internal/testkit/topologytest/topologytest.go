// Package topologytest describes imaginary hosts in the XML that hwloc reads.
package topologytest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Host is a machine whose CPUs are numbered as Linux does on x86: every core's first thread, in the
// order of the NUMA nodes, and then every core's second.
type Host struct {
	Packages int
	Nodes    int // NUMA nodes in each package
	Cores    int // in each NUMA node
	Threads  int // in each core
	Buses    []Bus
}

// Bus is a PCI host bridge.
type Bus struct {
	Node int // its NUMA node, or -1 if the firmware does not say
	Slot     // what lies directly on it
}

// Slot is what a host bridge or a switch leads to.
type Slot struct {
	GPUs     int
	NICs     int
	Switches []Slot
}

// P5 is shaped like a p5.48xlarge: two sockets, each with four switches that join a GPU to four NICs.
func P5() Host {
	h := Host{Packages: 2, Nodes: 1, Cores: 48, Threads: 2}
	for i := range 8 {
		h.Buses = append(h.Buses, Bus{i / 4, Slot{Switches: []Slot{{GPUs: 1, NICs: 4}}}})
	}
	return h
}

// Device is a GPU or a NIC as it was written.
type Device struct {
	PCI       string
	Name      string   // a NIC's RDMA device: mlx5_0, mlx5_1 and so on
	Interface string   // a NIC's interface: ib0, ib1 and so on
	Path      []string // one label for each package, NUMA node, host bridge and switch above it, from the top
}

// File is a written Host.
type File struct {
	Path       string
	GPUs, NICs []Device
}

// Names lists the RDMA devices.
func (f File) Names() (names []string) {
	for _, nic := range f.NICs {
		names = append(names, nic.Name)
	}
	return names
}

type writer struct {
	File
	Host
	xml         strings.Builder
	objects     int
	domain, bus int
}

// Write puts the host's XML in a file that lasts as long as the test.
func (h Host) Write(t testing.TB) File {
	t.Helper()
	w := &writer{Host: h}
	w.xml.WriteString("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n")
	w.object("Machine", w.sets(0, 0, h.Packages*h.Nodes*h.Cores), func() {
		for p := range h.Packages {
			w.object("Package", w.sets(p, p*h.Nodes*h.Cores, h.Nodes*h.Cores), func() {
				for n := range h.Nodes {
					w.node(p*h.Nodes + n)
				}
			})
		}
		w.buses(-1, nil)
	})
	w.xml.WriteString("</topology>\n")
	w.Path = filepath.Join(t.TempDir(), "host.xml")
	if err := os.WriteFile(w.Path, []byte(w.xml.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return w.File
}

func (w *writer) object(kind, attributes string, children func()) {
	w.objects++
	fmt.Fprintf(&w.xml, "<object type=%q %s gp_index=\"%d\">\n", kind, attributes, w.objects)
	if children != nil {
		children()
	}
	w.xml.WriteString("</object>\n")
}

func (w *writer) cpu(core, thread int) int { return thread*w.Packages*w.Nodes*w.Cores + core }

// sets gives the attributes of an object that spans a run of cores.
func (w *writer) sets(index, firstCore, cores int) string {
	var cpus, nodes []int
	for core := firstCore; core < firstCore+cores; core++ {
		nodes = append(nodes, core/w.Cores)
		for thread := range w.Threads {
			cpus = append(cpus, w.cpu(core, thread))
		}
	}
	return attributes(index, cpus, nodes)
}

func attributes(index int, cpus, nodes []int) string {
	return fmt.Sprintf(`os_index="%d" cpuset=%[2]q complete_cpuset=%[2]q nodeset=%[3]q complete_nodeset=%[3]q`, index, bitmap(cpus), bitmap(nodes))
}

func bitmap(bits []int) string {
	var words []uint32
	for _, bit := range bits {
		for len(words) <= bit/32 {
			words = append(words, 0)
		}
		words[bit/32] |= 1 << (bit % 32)
	}
	text := ""
	for _, word := range words {
		text = fmt.Sprintf(",0x%08x", word) + text
	}
	return text[1:]
}

func (w *writer) node(n int) {
	sets := w.sets(n, n*w.Cores, w.Cores)
	w.object("Group", sets, func() {
		w.object("NUMANode", sets, nil)
		for core := n * w.Cores; core < (n+1)*w.Cores; core++ {
			w.object("Core", w.sets(core, core, 1), func() {
				for thread := range w.Threads {
					w.object("PU", attributes(w.cpu(core, thread), []int{w.cpu(core, thread)}, []int{n}), nil)
				}
			})
		}
		w.buses(n, []string{fmt.Sprint("package ", n/w.Nodes), fmt.Sprint("node ", n)})
	})
}

// buses gives each host bridge a PCI domain of its own, so that bus numbers never run out.
func (w *writer) buses(node int, path []string) {
	for i, bus := range w.Buses {
		if bus.Node != node {
			continue
		}
		w.domain, w.bus = i, 0
		w.object("Bridge", fmt.Sprintf(`bridge_type="0-1" depth="0" bridge_pci="%04x:[00-ff]"`, i), func() {
			w.slot(bus.Slot, path)
		})
	}
}

// slot writes a port, with a bus of its own, for each thing that s leads to.
func (w *writer) slot(s Slot, path []string) {
	bus, ports := w.bus, 0
	path = append(path[:len(path):len(path)], fmt.Sprintf("bus %d:%d", w.domain, bus))
	port := func(child func(address string)) {
		ports++
		w.bridge(fmt.Sprintf("%04x:%02x:%02x.0", w.domain, bus, ports), func() {
			child(fmt.Sprintf("%04x:%02x:00.0", w.domain, w.bus))
		})
	}
	for range s.NICs {
		port(func(address string) {
			nic := Device{address, fmt.Sprint("mlx5_", len(w.NICs)), fmt.Sprint("ib", len(w.NICs)), path}
			w.NICs = append(w.NICs, nic)
			w.object("PCIDev", function(address, "0207", "15b3:1021"), func() {
				w.object("OSDev", fmt.Sprintf(`name=%q osdev_type="2"`, nic.Interface), nil)
				w.object("OSDev", fmt.Sprintf(`name=%q osdev_type="3"`, nic.Name), nil)
			})
		})
	}
	for range s.GPUs {
		port(func(address string) {
			w.GPUs = append(w.GPUs, Device{PCI: address, Path: path})
			w.object("PCIDev", function(address, "0302", "10de:2330"), nil)
		})
	}
	for _, below := range s.Switches {
		port(func(address string) { w.bridge(address, func() { w.slot(below, path) }) })
	}
}

func (w *writer) bridge(address string, children func()) {
	w.bus++
	w.object("Bridge", fmt.Sprintf(`bridge_type="1-1" depth="1" bridge_pci="%04x:[%02x-ff]" %s`,
		w.domain, w.bus, function(address, "0604", "1000:c030")), children)
}

func function(address, class, model string) string {
	return fmt.Sprintf(`pci_busid=%q pci_type="%s [%s] [0000:0000] 00"`, address, class, model)
}
