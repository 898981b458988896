package info

import (
	"os"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// Placement is what a PE would be given, under the settings in the environment.
type Placement struct {
	ProxyCPU    int    `json:"proxy_cpu"`              // -1 if the proxy is not pinned
	ProxyReason string `json:"proxy_reason,omitempty"` // why not
	Paths       []Path `json:"paths"`                  // one for each usable transport
}

// Path is a PE's use of one transport.
type Path struct {
	Transport       string   `json:"transport"`
	NICs            []string `json:"nics,omitempty"`             // best first; none on TCP and shared memory
	GPUDirect       string   `json:"gpudirect,omitempty"`        // the method that works
	GPUDirectReason string   `json:"gpudirect_reason,omitempty"` // why none does
}

// tryFunc opens a transport and registers a GPU's memory with it. It returns the rails that it
// opened, if it got so far, and the method that worked.
type tryFunc func(ordinal int, name string, opt backend.Options) (rails []string, method string, err error)

// place plans the PE of one GPU, whose local rank it takes to be the GPU's ordinal.
// For a PE without a GPU, g is zero and try is nil. The tree may be nil.
func place(g GPU, tree *topology.Tree, transports []backend.Status, try tryFunc) Placement {
	p := Placement{ProxyCPU: -1, Paths: []Path{}}
	pinning, err := topology.ParsePinning(os.Getenv(config.EnvProxyCPU))
	if err == nil {
		p.ProxyCPU, p.ProxyReason, err = pinning.CPU(g.PCI, g.Ordinal)
	}
	if err != nil {
		p.ProxyReason = err.Error()
	}
	for _, t := range transports {
		if !t.Available || t.Transport == backend.IPC {
			continue
		}
		path := Path{Transport: t.Transport}
		var opt backend.Options
		if t.Transport != "fabric:tcp" && t.Transport != "fabric:shm" {
			settings, _ := config.LoadNIC(config.NICChoice{}) // opening reports a bad value
			eligible := topology.Eligible(t.Devices, settings.Allowed)
			nearest := eligible[:min(len(eligible), 1)]
			if tree != nil {
				nearest = tree.NICs(g.PCI, eligible, g.Ordinal)
			}
			opt = backend.Options{Rails: os.Getenv(config.EnvRails), Nearest: func([]transport.Info) []string { return nearest }}
			_, path.NICs, _ = config.ParseRails(opt.Rails)
			if path.NICs == nil { // opening reports a bad value
				path.NICs = nearest
			}
		}
		if try != nil {
			rails, method, err := try(g.Ordinal, t.Transport, opt)
			path.GPUDirect = method
			if err != nil {
				path.GPUDirect, path.GPUDirectReason = "", err.Error()
			}
			if path.NICs != nil && rails != nil {
				path.NICs = rails
			}
		}
		p.Paths = append(p.Paths, path)
	}
	return p
}
