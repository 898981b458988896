package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/info"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport/backend"
)

// checkHost returns the findings about a host. The lack of something that this job does not need is
// only a note or a warning.
func checkHost(f facts) []Finding {
	return slices.Concat(checkDriver(f), checkLibraries(f), checkQueue(f), checkLockLimit(f), checkNICs(f), checkNICSettings(f), checkGPUDirect(f))
}

func pick(worse bool, then, otherwise Severity) Severity {
	if worse {
		return then
	}
	return otherwise
}

func checkDriver(f facts) []Finding {
	const check = "driver"
	if len(f.GPUs) > 0 {
		var names []string
		for _, g := range f.GPUs {
			names = append(names, g.Name)
		}
		return []Finding{finding(OK, check, fmt.Sprintf("CUDA %s, %s: %s", f.Driver.Version, count(len(names), "GPU"), strings.Join(distinct(names), ", ")), "")}
	}
	choice, _ := config.ParseGPU(cmp.Or(f.env.GPU, "auto")) // a bad one has been dropped
	severity := pick(f.gpuHardware && choice != config.GPUNone, Warning, Note)
	switch {
	case f.Driver.Available:
		return []Finding{finding(severity, check, "the driver offers no GPU: "+f.GPUsReason,
			"see that nvidia-smi lists the GPU, that CUDA_VISIBLE_DEVICES leaves it, and that the job or container was given it")}
	case f.variables["WARPRAIL_LIBCUDA"] != "":
		return []Finding{finding(Failure, check, f.Driver.Reason, "correct or unset WARPRAIL_LIBCUDA")}
	case f.gpuHardware:
		return []Finding{finding(severity, check, "there is an NVIDIA GPU, but no usable driver: "+f.Driver.Reason,
			"install a driver for CUDA 12.4 or later; start a container with --gpus all")}
	}
	return []Finding{finding(Note, check, "there is no GPU, so PEs have only a host heap", "none is needed; kernels take an NVIDIA GPU and its driver")}
}

func checkLibraries(f facts) (found []Finding) {
	const check = "libraries"
	var present []string
	library := func(name, variable string, l info.Library, severity Severity, remedy string) {
		switch {
		case l.Available:
			present = append(present, strings.TrimSpace(name+" "+l.Version))
		case f.variables[variable] != "":
			found = append(found, finding(Failure, check, name+": "+l.Reason, "correct or unset "+variable))
		case severity != OK:
			found = append(found, finding(severity, check, name+": "+l.Reason, remedy))
		}
	}
	gpus, tcp := len(f.GPUs) > 0, f.status("fabric:tcp")
	library("NVRTC", "WARPRAIL_NVRTC", f.NVRTC, pick(gpus && f.env.GPU != "none", Failure, OK),
		"install the CUDA toolkit's NVRTC, or set WARPRAIL_NVRTC to its file")
	library("libfabric", "WARPRAIL_LIBFABRIC", info.Library{Available: tcp.Libfabric != "", Version: tcp.Libfabric, Reason: tcp.Reason},
		pick(f.transport.Backend == backend.Fabric || f.manyHosts && !f.usableNIC(), Failure, Note),
		"install libfabric (apt install libfabric1), which TCP and EFA's provider need")
	library("hwloc", "WARPRAIL_LIBHWLOC", info.Library{Available: f.Topology != nil, Reason: f.TopologyReason},
		pick(gpus && f.usableNIC(), Warning, Note), "install hwloc 2 (apt install libhwloc15), so that each PE gets the NICs and a core near its GPU")
	library("GDRCopy", config.EnvLibGDRAPI, f.GDRCopy, pick(gpus, pick(f.usableNIC(), Warning, Note), OK),
		"install GDRCopy and load gdrdrv: without it, each signal, atomic and short put that comes by the network takes a driver call to reach the device heap")
	if verbs := f.status(backend.Verbs); !verbs.Available && strings.Contains(verbs.Reason, "WARPRAIL_LIBIBVERBS") {
		library("libibverbs", "WARPRAIL_LIBIBVERBS", info.Library{Reason: verbs.Reason}, OK, "") // checkNICs says if it is missed
	}
	if present != nil {
		found = append(found, finding(OK, check, strings.Join(present, ", "), ""))
	}
	return found
}

func checkQueue(f facts) (found []Finding) {
	for _, q := range f.Queues {
		if q.Placement == f.env.Queue && !q.Available && len(q.GPUs) > 0 {
			found = append(found, finding(Failure, "queue", fmt.Sprintf("GPU %s cannot have a %s command ring: %s", topology.CPUs(q.GPUs), q.Placement, q.Reason),
				"set "+config.EnvQueue+" to a placement that `warprail info` lists as available"))
		}
	}
	return found
}

func checkLockLimit(f facts) []Finding {
	const check = "locked memory"
	if f.lockLimit == unix.RLIM_INFINITY {
		return []Finding{finding(OK, check, "no limit applies", "")}
	}
	need, capped := f.lockNeed()
	text := fmt.Sprintf("the limit is %d KiB, and a PE needs up to %d KiB on each RDMA NIC", f.lockLimit>>10, need>>10)
	if !capped {
		text += ", and as much more as its host heap grows to"
	}
	severity := pick(f.wantsNIC(), Failure, Warning)
	switch {
	case f.lockLimit >= need:
		return []Finding{finding(OK, check, text, "")}
	case len(f.NICs) == 0:
		severity, text = Note, text+"; this host has none"
	}
	return []Finding{finding(severity, check, text, "raise it with `ulimit -l unlimited` (systemd: LimitMEMLOCK=infinity; "+
		"Docker: --ulimit memlock=-1; Slurm: PropagateResourceLimitsExcept=MEMLOCK)")}
}

func checkNICs(f facts) (found []Finding) {
	verbs := f.status(backend.Verbs)
	badSetting := f.nicError != nil // checkNICSettings reports it
	switch {
	case badSetting:
	case strings.Contains(verbs.Reason, config.EnvGIDIndex):
		badSetting = true
		found = append(found, finding(Failure, "GIDs", verbs.Reason, "set "+config.EnvGIDIndex+" to auto, so that each NIC's best entry is chosen"))
	case strings.Contains(verbs.Reason, config.EnvPartitionKey):
		badSetting = true
		found = append(found, finding(Failure, "NICs", verbs.Reason, "ask for a partition that the subnet manager has given the port"))
	}
	if len(f.NICs) == 0 {
		return append(found, finding(pick(f.wantsNIC(), Warning, Note), "NICs", "there is no RDMA NIC, so other hosts can be reached only over TCP",
			"if the host has one, load its driver and ib_uverbs, and give a container /dev/infiniband"))
	}
	severity := pick(f.wantsNIC(), Warning, Note)
	for _, n := range f.NICs {
		name := n.Name + " port " + n.Port
		switch {
		case !f.allows(n): // its state does not matter
		case n.State == "init" || n.State == "armed":
			found = append(found, finding(severity, "NICs", name+" has a link, but is not active", "start a subnet manager, such as opensm"))
		case !strings.HasPrefix(n.State, "active"):
			found = append(found, finding(severity, "NICs", name+" is "+n.State, "check its cable, and bring up the interface that `rdma link` shows for it"))
		case n.Verbs == "" && !badSetting && !f.status("fabric:efa").Available:
			found = append(found, finding(severity, "GIDs", name+" is active, but verbs cannot use it: "+cmp.Or(verbs.Reason, "it is passed over"),
				"install ibverbs-providers and give its interface an IP address; --transport verbs:"+n.Name+":"+n.Port+" gives its own reason"))
		case n.Verbs != "":
			found = append(found, checkGID(name, n.Verbs, severity))
		}
	}
	return found
}

// checkGID reads the verbs transport's "RC on RoCE v2, GID 3 (10.0.0.1): why". It leaves out the
// address, so that hosts with the same outcome share a finding.
func checkGID(port, choice string, severity Severity) Finding {
	entry, rest, _ := strings.Cut(choice, " (")
	text := port + ": " + entry
	roce := strings.Contains(entry, "RoCE")
	switch {
	case strings.Contains(entry, "RoCE v1"):
		return finding(severity, "GIDs", text+", which reaches only its own Ethernet segment",
			"enable RoCE v2 on the NIC, and leave "+config.EnvGIDIndex+" at auto")
	case roce && (strings.HasPrefix(rest, "fe80:") || strings.HasPrefix(rest, "169.254.")):
		return finding(severity, "GIDs", text+", which is link-local and cannot be routed",
			"give the NIC's interface a routable IP address, and leave "+config.EnvGIDIndex+" at auto")
	}
	return finding(OK, "GIDs", text, "")
}

func checkGPUDirect(f facts) (found []Finding) {
	const check = "GPUDirect"
	switch {
	case len(f.GPUs) == 0:
		return nil
	case !f.usableNIC():
		return []Finding{finding(Note, check, "it was not tried, as no RDMA NIC is usable", "none is needed on one host; between hosts it takes an RDMA NIC")}
	case f.env.GPUDirect == "off":
		return []Finding{finding(Note, check, "it is turned off, so device heaps are staged through host memory", "unset "+config.EnvGPUDirect)}
	}
	type outcome struct{ transport, method, reason string }
	var order []outcome
	ordinals := map[outcome][]int{}
	for _, g := range f.GPUs {
		for _, p := range g.Paths {
			if o := (outcome{p.Transport, p.GPUDirect, p.GPUDirectReason}); overNIC(p.Transport) {
				ordinals[o] = append(ordinals[o], g.Ordinal)
				if len(ordinals[o]) == 1 {
					order = append(order, o)
				}
			}
		}
	}
	for _, o := range order {
		where := fmt.Sprintf("GPU %s on %s", topology.CPUs(ordinals[o]), o.transport)
		if o.method != "" {
			found = append(found, finding(OK, check, where+": by "+o.method, ""))
		} else {
			found = append(found, finding(Warning, check, where+" is staged through host memory: "+o.reason,
				"use NVIDIA's open kernel modules for dma-buf, or run `modprobe nvidia-peermem`"))
		}
	}
	return found
}

// checkBinding reports on the number of CPUs that a PE may use. remedy is set if they are all one core.
func checkBinding(cpus int, remedy string) Finding {
	if remedy != "" {
		return finding(Warning, "CPU binding", "the PE and its proxy are pinned to one core, and slow each other", remedy)
	}
	return finding(OK, "CPU binding", "a PE may use "+count(cpus, "CPU"), "")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// pairDetails are the parts of a route's reason that differ from pair to pair.
var pairDetails = regexp.MustCompile(`PE \d+ cannot map PE \d+: |/proc/\d+/fd/\d+:? ?| at [0-9a-f:.]{7,}\b`)

// unmappedFinding warns that a PE of the same host is reached over the network, for the given reason.
func unmappedFinding(reason string) Finding {
	return finding(Warning, "mapping", "PEs of one host use the network, being "+pairDetails.ReplaceAllString(reason, ""),
		"run them as one user in one PID namespace, with one transport, and let each see every GPU")
}
