package doctor

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/info"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport/backend"
)

// facts are the input of the checks of a host.
type facts struct {
	info.Report
	gpuHardware bool              // the PCI bus has an NVIDIA GPU, whatever the driver says
	lockLimit   uint64            // unix.RLIM_INFINITY if none applies
	variables   map[string]string // those that are set
	env         config.Settings
	nic         config.NIC
	nicError    error // a variable of another library has a bad value
	transport   backend.Spec
	manyHosts   bool
}

func probeHost() facts {
	f := facts{Report: info.Gather(), gpuHardware: hasGPUHardware(), lockLimit: lockLimit(), variables: map[string]string{}}
	for _, v := range config.Variables {
		if value := strings.TrimSpace(os.Getenv(v.Name)); value != "" && v.Name != config.EnvToken {
			f.variables[v.Name] = value
		}
	}
	f.nic, f.nicError = config.LoadNIC(config.NICChoice{})
	return f
}

func hasGPUHardware() bool {
	devices, _ := filepath.Glob("/sys/bus/pci/devices/*") // it fails only on a bad pattern
	return slices.ContainsFunc(devices, func(device string) bool {
		vendor, _ := os.ReadFile(device + "/vendor") // an unreadable device is no GPU of ours
		class, _ := os.ReadFile(device + "/class")
		return strings.HasPrefix(string(vendor), "0x10de") && strings.HasPrefix(string(class), "0x03")
	})
}

func lockLimit() uint64 {
	var limit unix.Rlimit
	if hasIPCLock() || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return unix.RLIM_INFINITY
	}
	return limit.Cur
}

// hasIPCLock reports whether the process has CAP_IPC_LOCK, which counts only in the first user namespace.
func hasIPCLock() bool {
	const first = "user:[4026531837]"
	if namespace, err := os.Readlink("/proc/self/ns/user"); err == nil && namespace != first {
		return false
	}
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
}

// allBut lists every variable except those named.
func allBut(names ...string) (others []string) {
	for _, v := range config.Variables {
		if !slices.Contains(names, v.Name) {
			others = append(others, v.Name)
		}
	}
	return others
}

// dropBadSettings reports each variable with a bad value and unsets it, so that the checks can go on.
func dropBadSettings() (found []Finding) {
	for _, name := range allBut(config.JobVariables...) {
		env, err := config.Load(allBut(name)...)
		text := ""
		if err != nil {
			text = err.Error()
		} else if _, err := backend.Parse(env.Transport); err != nil {
			text = name + ": " + err.Error()
		}
		if text != "" {
			found = append(found, finding(Failure, "settings", text, "correct or unset "+name+"; the other checks used its default"))
			_ = os.Unsetenv(name) // it fails only on a bad name
		}
	}
	return found
}

// detect finds the launcher, whatever the other settings hold.
func detect() (launcher.Job, error) {
	env, err := config.Load(allBut(config.JobVariables...)...)
	if err != nil {
		return launcher.Job{}, err
	}
	return launcher.Detect(env)
}

// probeBinding checks this process's CPUs.
func probeBinding(job launcher.Job) []Finding {
	allowed, err := topology.Allowed()
	if err != nil {
		return []Finding{finding(Warning, "CPU binding", err.Error(), "allow sched_getaffinity in the container's profile")}
	}
	return []Finding{checkBinding(len(allowed), job.OneCoreRemedy(allowed))}
}

// lockNeed is what one PE of a real job registers with a NIC: its buffers, and its host heap if that has a cap.
func (f facts) lockNeed() (bytes uint64, capped bool) {
	const buffers = 128 << 20
	heap := f.env.HostHeapSize
	if len(f.GPUs) == 0 {
		heap = cmp.Or(heap, f.env.HeapSize)
	}
	return heap + buffers, heap != 0
}

func (f facts) status(transport string) backend.Status {
	for _, s := range f.Transports {
		if s.Transport == transport {
			return s
		}
	}
	return backend.Status{Reason: "it was not probed"}
}

func overNIC(transport string) bool {
	return slices.Contains([]string{backend.Verbs, "fabric:verbs", "fabric:efa", "fabric:efa-direct"}, transport)
}

func (f facts) usableNIC() bool {
	return slices.ContainsFunc(f.Transports, func(s backend.Status) bool { return s.Available && overNIC(s.Transport) })
}

// wantsNIC reports whether this job would use an RDMA NIC if there were one.
func (f facts) wantsNIC() bool {
	t := f.transport
	return t.Backend == backend.Verbs || overNIC(t.String()) || f.manyHosts && t.Name == "" && t.Backend != backend.IPC
}
