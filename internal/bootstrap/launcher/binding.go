package launcher

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/warprail/warprail/internal/config"
)

// OneCoreRemedy returns a remedy if allowed, the process's CPU mask, lies within one core of a host that
// has more. A PE and its proxy then take turns. Otherwise it returns "".
func (j Job) OneCoreRemedy(allowed []int) (remedy string) {
	if !oneCore(os.DirFS("/sys/devices/system/cpu"), allowed) {
		return ""
	}
	switch j.Name {
	case OpenMPI:
		return "use mpirun --bind-to none, or --map-by slot:PE=2"
	case SrunPMIx, SrunPMI:
		return "give each task two cores with srun --cpus-per-task"
	case Hydra:
		return "use mpiexec -bind-to none, or -bind-to core:2"
	}
	return "give each PE two cores, or turn the launcher's CPU binding off"
}

// oneCore reports whether allowed lies within one core of a host that has more. It is false where the
// kernel does not describe the CPUs.
func oneCore(sys fs.FS, allowed []int) bool {
	if len(allowed) == 0 {
		return false
	}
	list := func(name string) []int {
		text, _ := fs.ReadFile(sys, name)
		cpus, _, _ := config.ParseProxyCPU(string(text))
		return cpus
	}
	core := list(fmt.Sprintf("cpu%d/topology/thread_siblings_list", allowed[0]))
	elsewhere := func(cpu int) bool { return !slices.Contains(core, cpu) }
	return !slices.ContainsFunc(allowed, elsewhere) && slices.ContainsFunc(list("online"), elsewhere)
}
