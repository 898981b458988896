package info

import (
	"fmt"
	"strings"
)

// String lays the report out for a terminal.
func (r Report) String() string {
	var text strings.Builder
	line := func(name, format string, args ...any) {
		value := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
		fmt.Fprintf(&text, "%-18s %s\n", name, value)
	}
	line("warprail", "%s (%s, %s, %d cores)", r.Version, r.Go, r.Platform, r.Cores)
	line("CUDA driver", "%s", r.Driver.text())
	line("NVRTC", "%s", r.NVRTC.text())
	if len(r.GPUs) == 0 {
		line("GPUs", "none: %s", r.GPUsReason)
	}
	for _, g := range r.GPUs {
		line(fmt.Sprint("GPU ", g.Ordinal), "%s, %.1f GiB, %d SMs, compute capability %s, PCI %s",
			g.Name, float64(g.Memory)/(1<<30), g.SMs, g.Capability, g.PCI)
	}
	if len(r.NICs) == 0 {
		line("RDMA NICs", "none: %s", r.NICsReason)
	}
	for _, n := range r.NICs {
		line("RDMA NIC", "%s port %s, %s, %s, %s", n.Name, n.Port, n.State, n.LinkLayer, n.Rate)
	}
	text.WriteString("\nTransports\n")
	for _, t := range r.Transports {
		if t.Available {
			line(t.Transport, "provider %s of libfabric %s, on %s", t.Provider, t.Libfabric, strings.Join(t.Devices, ", "))
		} else {
			line(t.Transport, "unavailable: %s", t.Reason)
		}
	}
	return text.String()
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
