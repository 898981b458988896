// Package info reports what warprail can use on this host, and why it cannot use the rest.
package info

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/warprail/warprail/c"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/verbs"
	"github.com/warprail/warprail/pkg/gpu"
)

// Report describes this host. Its JSON form is public.
type Report struct {
	Version    string           `json:"version"`
	Build      string           `json:"build,omitempty"` // the Go module's version, which may name a commit
	Go         string           `json:"go"`
	Platform   string           `json:"platform"`
	Cores      int              `json:"cores"`
	Driver     Library          `json:"driver"`
	NVRTC      Library          `json:"nvrtc"`
	GDRCopy    Library          `json:"gdrcopy"`
	GPUs       []GPU            `json:"gpus"`
	GPUsReason string           `json:"gpus_reason,omitempty"` // why there are none
	Queues     []Queue          `json:"queues"`
	Transports []backend.Status `json:"transports"`
	NICs       []NIC            `json:"nics"`
	NICsReason string           `json:"nics_reason,omitempty"` // why there are none

	Topology       *topology.Node `json:"topology,omitempty"`
	TopologyReason string         `json:"topology_reason,omitempty"` // why there is none
	HostPE         *Placement     `json:"host_pe,omitempty"`         // of local rank 0, if there is no GPU

	Collectives []string    `json:"collectives"`
	Reductions  []Reduction `json:"reductions"`
}

// Library is a shared library that is loaded at first use.
type Library struct {
	Available bool   `json:"available"`
	Reason    string `json:"reason,omitempty"`
	Version   string `json:"version,omitempty"`
	Path      string `json:"path,omitempty"`
}

// GPU is one visible GPU.
type GPU struct {
	Ordinal    int    `json:"ordinal"`
	Name       string `json:"name"`
	Memory     uint64 `json:"memory"` // bytes
	SMs        int    `json:"sms"`
	Capability string `json:"capability"`
	PCI        string `json:"pci"`
	Placement
}

// NIC is one port of an RDMA device, in the kernel's words.
type NIC struct {
	Name      string `json:"name"`
	Port      string `json:"port"`
	State     string `json:"state"`
	LinkLayer string `json:"link_layer"`
	Rate      string `json:"rate"`
	Verbs     string `json:"verbs,omitempty"` // the service and GID that the verbs transport would use, and why
}

const rdmaClass = "/sys/class/infiniband"

// Gather probes the host. What fails becomes a reason in the report.
func Gather() Report {
	r := Report{
		Version: c.Version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Cores: runtime.NumCPU(),
		GPUs: []GPU{}, Transports: backend.Probe(), NICs: nics(os.DirFS(rdmaClass)),
		Collectives: collectives, Reductions: reductions(),
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		r.Build = build.Main.Version
	}
	driver, err := gpu.DriverVersion()
	r.Driver = library(driver, "", err)
	r.NVRTC = library(gpu.NVRTCVersion())
	r.GDRCopy.Version, err = gdrcopy.Probe()
	if err != nil {
		r.GDRCopy.Reason = err.Error()
	}
	r.GDRCopy.Available = err == nil
	tree, err := topology.Load()
	if err != nil {
		r.TopologyReason = err.Error()
	} else {
		r.Topology = tree.Root
	}
	devices, err := gpu.Devices()
	if err != nil {
		r.GPUsReason = err.Error()
		r.HostPE = new(place(GPU{}, tree, r.Transports, nil))
	}
	for _, d := range devices {
		g := GPU{Ordinal: d.Ordinal, Name: d.Name, Memory: d.Memory, SMs: d.SMs, Capability: d.Capability.String(), PCI: d.PCI}
		g.Placement = place(g, tree, r.Transports, tryGPUDirect)
		r.GPUs = append(r.GPUs, g)
	}
	r.Queues = queues(r.GPUs, tryQueue)
	ports, _ := verbs.Devices(verbs.Config{}) // the transport's status has the reason
	describe(r.NICs, ports)
	if len(r.NICs) == 0 {
		r.NICsReason = "the kernel lists no RDMA device in " + rdmaClass
	}
	return r
}

func library(version gpu.Version, file string, err error) Library {
	if err != nil {
		return Library{Reason: err.Error()}
	}
	return Library{Available: true, Version: version.String(), Path: file}
}

func nics(class fs.FS) []NIC {
	found := []NIC{}
	ports, _ := fs.Glob(class, "*/ports/*") // it fails only on a bad pattern
	for _, port := range ports {
		read := func(name string) string {
			text, _ := fs.ReadFile(class, path.Join(port, name)) // a port that is down may refuse
			return cmp.Or(strings.TrimSpace(string(text)), "unknown")
		}
		device, _, _ := strings.Cut(port, "/")
		state := strings.TrimLeft(read("state"), "0123456789: ")
		found = append(found, NIC{device, path.Base(port), strings.ToLower(state), read("link_layer"), read("rate"), ""})
	}
	return found
}

// describe adds what the verbs transport says of each port that it can use.
func describe(nics []NIC, ports []transport.Info) {
	for _, port := range ports {
		name, number, _ := strings.Cut(port.Device, ":")
		for i, n := range nics {
			if n.Name == name && n.Port == cmp.Or(number, "1") {
				nics[i].Verbs = port.Provider
			}
		}
	}
}
