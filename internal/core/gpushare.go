package core

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/core/teamgpu"
)

// This file decides how many SMs a collective takes, which is the same on every PE.

// gpuUse is what a PE tells the others of its GPU.
type gpuUse struct {
	PCI       string
	Process   int
	MPS       bool
	SMs       int    // that it may use
	Percent   int    // of the GPU's SMs that those are
	MaxSMs    int    // the user's cap, or zero
	NoKernels string `json:",omitzero"` // why it cannot run the library's collective kernels
}

func (o *opener) ownGPUUse() (use gpuUse) {
	memory := o.pe.heaps.Memory
	if !memory.HasGPU() {
		return use
	}
	gpu := memory.GPU()
	use = gpuUse{PCI: gpu.PCI(), Process: os.Getpid(), MPS: gpu.MPS(), SMs: gpu.CountSMs(), MaxSMs: o.MaxSMs}
	use.Percent = 100
	// An MPS client is told only of its share.
	if percent, err := strconv.ParseFloat(strings.TrimSpace(os.Getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")), 64); err == nil && use.MPS {
		use.Percent = int(min(max(percent, 1), 100))
	}
	if err := cmp.Or(memory.PrepareAtomics(), gpu.CheckKernel(teamgpu.Kernel)); err != nil {
		use.NoKernels = err.Error()
	}
	return use
}

// shareGPUs gives each of the PEs on a GPU an equal part of its SMs, so that their kernels can run at once.
func (o *opener) shareGPUs(hellos []hello) {
	if o.pe.heaps.NoGPU != nil {
		return
	}
	type card struct{ host, pci string }
	users := map[card][]gpuUse{}
	for _, theirs := range hellos {
		at := card{theirs.Host, theirs.GPU.PCI}
		if o.siblings != nil { // whatever a test calls their hosts
			at.host = ""
		}
		users[at] = append(users[at], theirs.GPU)
	}
	o.kernels.Stripes = teamgpu.MaxStripes
	for _, uses := range users {
		for _, use := range uses {
			share := max(use.SMs*100/use.Percent/len(uses), 1)
			o.kernels.Stripes = min(o.kernels.Stripes, use.SMs, share, cmp.Or(use.MaxSMs, teamgpu.MaxStripes))
			o.kernels.TimeSliced = o.kernels.TimeSliced || !use.MPS && use.Process != uses[0].Process
		}
	}
	for rank, theirs := range hellos {
		if theirs.GPU.NoKernels == "" {
			continue
		}
		o.kernels.Stripes = 0
		if rank == o.pe.Rank() {
			logs.For(o.Logger, logs.Transport).Info("the CPU makes the collectives on device memory", "pe", rank, "why", theirs.GPU.NoKernels)
		}
	}
}
