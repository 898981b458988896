package topology

import (
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

// ProxyCPU chooses a CPU for a proxy among the allowed ones on its GPU's NUMA node, or among all of
// them with no GPU or one that the tree lacks. Local ranks count down from the top core, and then
// over the sibling threads. The lowest allowed core stays the program's. When nothing is left it
// returns -1 and the reason.
func (t *Tree) ProxyCPU(gpuPCI string, allowed []int, localRank int) (cpu int, reason string) {
	mask, local, where := sorted(allowed), t.Root, ""
	if gpu := t.gpu(gpuPCI); gpu != nil && gpu.locality() != t.Root {
		local = gpu.locality()
		where = fmt.Sprintf(" on the GPU's %s (CPUs %s)", local, local.CPUs)
	}
	if !slices.ContainsFunc(mask, local.CPUs.has) {
		return -1, fmt.Sprintf("the process's CPU mask (%s) has no CPU%s", mask, where)
	}
	var rounds [][]int // each core's first thread, each core's second, and so on
	for _, core := range slices.Backward(t.cores) {
		if core.has(mask[0]) {
			continue
		}
		threads := slices.DeleteFunc(slices.Clone(core), func(cpu int) bool { return !mask.has(cpu) || !local.CPUs.has(cpu) })
		for i, thread := range threads {
			if i == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[i] = append(rounds[i], thread)
		}
	}
	spare := slices.Concat(rounds...)
	if localRank < 0 || localRank >= len(spare) {
		return -1, fmt.Sprintf("the process's CPU mask (%s) has no core to spare for local rank %d%s", mask, localRank, where)
	}
	return spare[localRank], ""
}

// Pinning says where proxies run. The zero value leaves that to the tree.
type Pinning struct {
	none bool
	list []int // by local rank
}

// ParsePinning reads a value of WARPRAIL_PROXY_CPU: auto or nothing, none, or a list such as 4-7,12.
func ParsePinning(text string) (Pinning, error) {
	list, auto, err := config.ParseProxyCPU(text)
	if err != nil {
		return Pinning{}, fmt.Errorf("%s: %w", config.EnvProxyCPU, err)
	}
	return Pinning{none: !auto && list == nil, list: list}, nil
}

// Automatic reports whether the choice is left to the tree.
func (p Pinning) Automatic() bool { return !p.none && p.list == nil }

// CPU returns the CPU for one PE's proxy in this process, or -1 and the reason to leave it unpinned.
// Only the automatic choice needs hwloc, whose absence is such a reason. It is an error if a list
// has no entry for the rank, or if that entry is outside the process's CPU mask.
func (p Pinning) CPU(gpuPCI string, localRank int) (cpu int, reason string, err error) {
	if p.none {
		return -1, config.EnvProxyCPU + " is none", nil
	}
	mask, err := Allowed()
	if p.list != nil {
		if err != nil {
			return -1, "", err
		}
		cpu, err = p.listed(mask, localRank)
		return cpu, "", err
	}
	if err != nil {
		return -1, err.Error(), nil
	}
	tree, err := Load()
	if errors.Is(err, errs.ErrNotSupported) {
		return -1, err.Error(), nil
	} else if err != nil {
		return -1, "", err
	}
	cpu, reason = tree.ProxyCPU(gpuPCI, mask, localRank)
	return cpu, reason, nil
}

func (p Pinning) listed(mask CPUs, localRank int) (int, error) {
	if localRank < 0 || localRank >= len(p.list) {
		return -1, fmt.Errorf("%s: local rank %d is %w of a list of %d; give a CPU for each PE of this host",
			config.EnvProxyCPU, localRank, errs.ErrOutOfRange, len(p.list))
	}
	cpu := p.list[localRank]
	if !mask.has(cpu) {
		return -1, fmt.Errorf("%s: CPU %d, for local rank %d, is %w of the process's CPU mask (%s); name one within it, or widen the mask",
			config.EnvProxyCPU, cpu, localRank, errs.ErrOutOfRange, mask)
	}
	return cpu, nil
}
