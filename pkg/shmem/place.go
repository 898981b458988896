package shmem

import (
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// LocalRank is this PE's number among those on its host, from 0. With the GPU setting auto, the PE
// takes the visible GPU of that number, modulo their count. A network namespace counts as a host.
func (pe *PE) LocalRank() int { return pe.group.LocalRank() }

// LocalSize is the number of the job's PEs on this host.
func (pe *PE) LocalSize() int { return pe.group.LocalSize() }

// logStart says how the PE was started, and warns if that has left it a single core.
func (pe *PE) logStart(p plan, started launcher.Job) {
	log := logs.For(p.Logger, logs.Start).With("pe", pe.rank)
	log.Info("joined the job", "launcher", started.Name, "size", pe.size, "local_rank", pe.LocalRank(), "local_size", pe.LocalSize())
	allowed, err := topology.Allowed()
	if err != nil || !started.Launched() {
		return
	}
	if remedy := started.Cramped(allowed); remedy != "" {
		log.Warn("the PE and its proxy are pinned to one core, and will slow each other",
			"cpus", topology.CPUs(allowed).String(), "remedy", remedy)
	}
}

// gpuPCI is the bus address of the PE's GPU, or empty.
func (pe *PE) gpuPCI() string {
	if pe.device == nil {
		return ""
	}
	return pe.device.Info().PCI
}

// openEndpoint opens the transport on the NICs nearest to the PE's GPU, unless the user named others.
func (pe *PE) openEndpoint(p plan) (transport.Endpoint, error) {
	if p.rig.endpoint != nil {
		return p.rig.endpoint(pe.rank), nil
	}
	return backend.Open(p.transport, backend.Options{
		Address: pe.group.Address(), Logger: logs.For(p.Logger, logs.Transport), Rails: p.Rails, Policy: p.RailPolicy,
		Nearest: func(devices []transport.Info) []string {
			tree, err := topology.Load()
			if err != nil {
				logs.For(p.Logger, logs.Transport).Warn("using one NIC, chosen without regard to the GPU", "why", err)
				return nil
			}
			names := make([]string, len(devices))
			for i, info := range devices {
				names[i] = info.Device
			}
			return tree.NICs(pe.gpuPCI(), names, pe.group.LocalRank())
		},
	})
}

// proxyCPU returns the CPU to pin the proxy to, or -1. roomy says that the host has a core for
// every proxy and caller of this job's PEs there.
func (pe *PE) proxyCPU(p plan, neighbours int, roomy bool) (int, error) {
	if !p.pinning.Automatic() {
		cpu, _, err := p.pinning.CPU(pe.gpuPCI(), pe.group.LocalRank())
		return cpu, err
	}
	cpu, reason := -1, "the host has too few cores to give each proxy its own"
	for turn := pe.group.LocalRank(); roomy; turn += neighbours {
		var err error
		if cpu, reason, err = p.pinning.CPU(pe.gpuPCI(), turn); err != nil {
			return -1, err
		}
		if cpu < 0 {
			break
		}
		if claim, free := topology.Claim(cpu); free {
			pe.claim = claim
			break
		}
	}
	logs.For(p.Logger, logs.Start).Info("placed the proxy", "pe", pe.rank, "cpu", cpu, "why", reason)
	return cpu, nil
}
