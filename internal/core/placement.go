package core

import (
	"io"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// This file chooses the NICs and the proxy's CPU by their distance from the PE's GPU.

// placement is where a PE's proxy runs.
type placement struct {
	cpus        []int     // of each proxy thread, -1 if it is not pinned
	reservation io.Closer // keeps other jobs' proxies off the CPU; nil for none
}

func (p *placement) release() error {
	if p.reservation == nil {
		return nil
	}
	return p.reservation.Close()
}

// ProxyCPUs returns the CPU of each proxy thread, or -1 for one that is not pinned.
func (pe *PE) ProxyCPUs() []int { return pe.placement.cpus }

// logStart says how the PE was started, and warns if that has left it a single core.
func (o *opener) logStart(started launcher.Job) {
	group, log := o.pe.group, logs.For(o.Logger, logs.Start).With("pe", o.pe.Rank())
	log.Info("joined the job", "launcher", started.Name, "size", group.Size(), "local_rank", group.LocalRank(), "local_size", group.LocalSize())
	allowed, err := topology.Allowed()
	if err != nil || !started.Launched() {
		return
	}
	if remedy := started.OneCoreRemedy(allowed); remedy != "" {
		log.Warn("the PE and its proxy are pinned to one core, and will slow each other",
			"cpus", topology.CPUs(allowed).String(), "remedy", remedy)
	}
}

// openEndpoint opens the transport on the NICs nearest to the PE's GPU, unless the user named others.
func (o *opener) openEndpoint() (transport.Endpoint, error) {
	if o.hooks.Endpoint != nil {
		return o.hooks.Endpoint(o.pe.Rank()), nil
	}
	group, log := o.pe.group, logs.For(o.Logger, logs.Transport)
	rails := 1
	if o.gpuPCI != "" {
		rails = tcpRails(idle.Cores(), group.LocalSize(), group.Size())
	}
	return backend.Open(o.transport, backend.Options{
		Address: group.Address(), Logger: log, Rails: o.Rails, Policy: o.RailPolicy, TCPRails: rails, NIC: o.nicChoice(),
		MaxNotices: rma.MaxNotices(group.Size()),
		Nearest: func(devices []transport.Info) []string {
			tree, err := topology.Load()
			if err != nil {
				log.Warn("using one NIC, chosen without regard to the GPU", "why", err)
				return nil
			}
			names := make([]string, len(devices))
			for i, info := range devices {
				names[i] = info.Device
			}
			return tree.NICs(o.gpuPCI, names, group.LocalRank())
		},
	})
}

// tcpRails is how many rails a PE with a GPU takes on TCP, where a core copies each rail's bytes. Half of the PE's
// cores are left to its other threads, and a large job takes fewer rails to save descriptors.
func tcpRails(cores, localPEs, size int) int {
	const maxConnections = 256
	return max(min(cores/localPEs/2, maxConnections/size, transport.MaxRails), 1)
}

// chooseProxyCPU returns the CPU to pin the proxy to, or -1. dedicatedCores says that the host has a core
// for every proxy and caller of this job's PEs there.
func (o *opener) chooseProxyCPU(dedicatedCores bool) (int, error) {
	localRank := o.pe.group.LocalRank()
	if !o.pinning.Automatic() {
		cpu, _, err := o.pinning.CPU(o.gpuPCI, localRank)
		return cpu, err
	}
	cpu, reason := -1, "the host has too few cores to give each proxy its own"
	for choice := localRank; dedicatedCores; choice += len(o.localRanks) {
		var err error
		cpu, reason, err = o.pinning.CPU(o.gpuPCI, choice)
		if err != nil {
			return -1, err
		}
		if cpu < 0 {
			break
		}
		reservation, free := topology.ReserveCPU(cpu)
		if free {
			o.pe.placement.reservation = reservation
			break
		}
	}
	logs.For(o.Logger, logs.Start).Info("placed the proxy", "pe", o.pe.Rank(), "cpu", cpu, "why", reason)
	return cpu, nil
}
