package info

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport/backend"
)

// page is the report's text, as it is written.
type page struct{ strings.Builder }

func (p *page) line(name, format string, args ...any) {
	fmt.Fprintf(&p.Builder, "%-18s %s\n", name, strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; "))
}

// String lays the report out for a terminal.
func (r Report) String() string {
	var p page
	r.writeHardware(&p)

	p.WriteString("\nTransports\n")
	for _, t := range r.Transports {
		switch {
		case !t.Available:
			p.line(t.Transport, "unavailable: %s", t.Reason)
		case t.Transport == backend.IPC:
			p.line(t.Transport, "loads and stores, between the PEs of this host")
		case t.Libfabric != "":
			p.line(t.Transport, "provider %s of libfabric %s, on %s", t.Provider, t.Libfabric, strings.Join(t.Devices, ", "))
		default:
			p.line(t.Transport, "on %s", strings.Join(t.Devices, ", "))
		}
	}

	r.writeQueues(&p)
	r.writeCollectives(&p)

	p.WriteString("\nTopology\n")
	if r.Topology == nil {
		p.line("hwloc", "unavailable: %s", r.TopologyReason)
	} else {
		r.draw(&p, r.Topology, "")
	}

	p.WriteString("\nPlacement\n")
	if r.HostPE != nil {
		r.writePlacement(&p, "host PE", *r.HostPE)
	}
	for _, g := range r.GPUs {
		r.writePlacement(&p, fmt.Sprint("GPU ", g.Ordinal), g.Placement)
	}
	r.writeGPUDirect(&p)
	return p.String()
}

func (r Report) writeHardware(p *page) {
	p.line("warprail", "%s (build %s, %s, %s, %d cores)", r.Version, cmp.Or(strings.Trim(r.Build, "()"), "unknown"), r.Go, r.Platform, r.Cores)
	p.line("CUDA driver", "%s", r.Driver.text())
	p.line("NVRTC", "%s", r.NVRTC.text())
	p.line("GDRCopy", "%s", r.GDRCopy.text())
	if len(r.GPUs) == 0 {
		p.line("GPUs", "none: %s", r.GPUsReason)
	}
	for _, g := range r.GPUs {
		p.line(fmt.Sprint("GPU ", g.Ordinal), "%s, %.1f GiB, %d SMs, compute capability %s, PCI %s",
			g.Name, float64(g.Memory)/(1<<30), g.SMs, g.Capability, g.PCI)
	}
	if len(r.NICs) == 0 {
		p.line("RDMA NICs", "none: %s", r.NICsReason)
	}
	for _, n := range r.NICs {
		text := fmt.Sprintf("%s port %s, %s, %s, %s", n.Name, n.Port, n.State, n.LinkLayer, n.Rate)
		if n.Verbs != "" {
			text += "; " + n.Verbs
		}
		p.line("RDMA NIC", "%s", text)
	}
}

func (r Report) writePlacement(p *page, name string, at Placement) {
	switch {
	case at.ProxyCPU >= 0:
		p.line(name, "proxy on CPU %d", at.ProxyCPU)
	case at.ProxyReason == r.TopologyReason:
		p.line(name, "proxy not pinned: there is no topology")
	default:
		p.line(name, "proxy not pinned: %s", at.ProxyReason)
	}
	for _, path := range at.Paths {
		if len(path.NICs) > 0 {
			p.line("  "+path.Transport, "%s", strings.Join(path.NICs, ", "))
		}
	}
}

// writeGPUDirect gives one line to the GPUs that have the same outcome on a transport.
func (r Report) writeGPUDirect(p *page) {
	type outcome struct{ transport, text string }
	var order []outcome
	ordinals := map[outcome][]int{}
	for _, g := range r.GPUs {
		for _, path := range g.Paths {
			o := outcome{path.Transport, "works by " + path.GPUDirect}
			if path.GPUDirect == "" {
				o.text = "staged through host memory: " + path.GPUDirectReason
			}
			if ordinals[o] == nil {
				order = append(order, o)
			}
			ordinals[o] = append(ordinals[o], g.Ordinal)
		}
	}
	if len(order) > 0 {
		p.WriteString("\nGPUDirect\n")
	}
	slices.SortStableFunc(order, func(a, b outcome) int { return cmp.Compare(a.transport, b.transport) })
	for _, o := range order {
		p.line(o.transport, "GPU %s: %s", topology.CPUs(ordinals[o]), o.text)
	}
}

func (l Library) text() string {
	switch {
	case !l.Available:
		return "unavailable: " + l.Reason
	case l.Path != "":
		return l.Version + ", " + l.Path
	}
	return l.Version
}
