package topology

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/config"
)

// Eligible returns the RDMA devices that placement may choose from, in the order given: those that the list
// allows, on one link layer. A host often has NICs for storage on another link layer than those of its GPUs, and
// the two cannot reach each other, so the layer with the most bandwidth in all is kept. A tie goes to InfiniBand.
func Eligible(devices []string, allowed config.NICList) []string {
	return eligible(os.DirFS("/sys/class/infiniband"), devices, allowed)
}

func eligible(class fs.FS, devices []string, allowed config.NICList) []string {
	const infiniBand = "InfiniBand"
	var kept []string
	layers, bandwidth := map[string]string{}, map[string]float64{}
	for _, name := range devices {
		if device, port := splitPort(name); allowed.Allows(device, port) {
			layer, rate := link(class, device, port)
			kept, layers[name] = append(kept, name), layer
			bandwidth[layer] += rate
		}
	}
	best := infiniBand
	for _, name := range kept {
		if bandwidth[layers[name]] > bandwidth[best] {
			best = layers[name]
		}
	}
	return slices.DeleteFunc(kept, func(name string) bool { return layers[name] != best })
}

// splitPort takes a verbs device with or without a port, or a libfabric domain, which stands for port 1.
func splitPort(name string) (device string, port int) {
	for _, suffix := range []string{"-rdm", "-dgrm", "-dgram", "-xrc"} {
		name = strings.TrimSuffix(name, suffix)
	}
	device, number, _ := strings.Cut(name, ":")
	port, _ = strconv.Atoi(number)
	return device, max(port, 1)
}

// link returns a port's link layer and its rate in Gb/s. For a port that sysfs lacks they are blank and 1.
func link(class fs.FS, device string, port int) (layer string, rate float64) {
	read := func(file string) string {
		data, _ := fs.ReadFile(class, fmt.Sprintf("%s/ports/%d/%s", device, port, file))
		return strings.TrimSpace(string(data))
	}
	number, _, _ := strings.Cut(read("rate"), " ") // as in "400 Gb/sec (4X NDR)"
	rate, _ = strconv.ParseFloat(number, 64)
	return read("link_layer"), max(rate, 1)
}
