package bench

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/warprail/warprail/c"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
)

var cpuModel = regexp.MustCompile(`(?m)^model name\s*:(.*)$`)

// readText gives a system file's text, or nothing if it cannot be read.
func readText(files fs.FS, name string) string {
	text, _ := fs.ReadFile(files, name)
	return strings.TrimSpace(string(text))
}

// DescribeHost describes this machine. It leaves out what is absent; warprail info says why it is.
func DescribeHost(env config.Settings) *Host {
	root := os.DirFS("/")
	h := &Host{CPU: runtime.GOARCH, Cores: runtime.NumCPU(), Kernel: readText(root, "proc/sys/kernel/osrelease"),
		Versions: map[string]string{"warprail": c.Version(), "go": runtime.Version()}, Settings: map[string]string{}}
	if model := cpuModel.FindStringSubmatch(readText(root, "proc/cpuinfo")); model != nil {
		h.CPU = strings.TrimSpace(model[1])
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "(devel)" {
		h.Versions["build"] = build.Main.Version
	}
	h.Versions["libfabric"], _ = fabric.Version()
	if devices, err := UsableGPUs(env); err == nil {
		for _, d := range devices {
			h.GPUs = append(h.GPUs, d.Name)
		}
		h.Versions["driver"] = readText(root, "sys/module/nvidia/version")
		h.Versions["gdrcopy"], _ = gdrcopy.Probe()
		if v, err := gpu.DriverVersion(); err == nil {
			h.Versions["cuda"] = v.String()
		}
		if v, _, err := gpu.NVRTCVersion(); err == nil {
			h.Versions["nvrtc"] = v.String()
		}
	}
	for _, v := range config.Variables {
		if !slices.Contains(config.JobVariables, v.Name) { // the token is one of them
			h.Settings[v.Name] = strings.TrimSpace(os.Getenv(v.Name))
		}
	}
	for _, m := range []map[string]string{h.Versions, h.Settings} {
		maps.DeleteFunc(m, func(_, value string) bool { return value == "" })
	}
	return h
}

// String gives the lines at the top of a table.
func (h *Host) String() string {
	list := func(m map[string]string, between string) string {
		var items []string
		for _, name := range slices.Sorted(maps.Keys(m)) {
			items = append(items, name+between+m[name])
		}
		return cmp.Or(strings.Join(items, ", "), "the defaults")
	}
	hardware := append([]string{h.CPU, fmt.Sprint(h.Cores, " cores")}, slices.Compact(slices.Clone(h.GPUs))...)
	if len(h.GPUs) > 1 {
		hardware = append(hardware, fmt.Sprint(len(h.GPUs), " GPUs"))
	}
	return fmt.Sprintf("hardware: %s\nversions: Linux %s, %s\nsettings: %s\n", strings.Join(hardware, ", "), h.Kernel,
		list(h.Versions, " "), list(h.Settings, "="))
}

// linkSpeed is the sum of the devices' speeds in GB/s, or zero unless /sys/class has them all.
func linkSpeed(class fs.FS, devices []string) (sum float64) {
	for _, device := range devices {
		name, port, _ := strings.Cut(strings.TrimSuffix(device, "-rdm"), ":")
		rate, _, _ := strings.Cut(readText(class, path.Join("infiniband", name, "ports", cmp.Or(port, "1"), "rate")), " ")
		gigabits, err := strconv.ParseFloat(rate, 64)
		if err != nil {
			gigabits, _ = strconv.ParseFloat(readText(class, path.Join("net", name, "speed")), 64) // in Mb/s; zero if unknown
			gigabits /= 1000
		}
		if gigabits <= 0 {
			return 0
		}
		sum += gigabits / 8
	}
	return sum
}

var sysClass = os.DirFS("/sys/class")
