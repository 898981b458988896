package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/info"
)

// checkNICSettings shows the settings of a host's RDMA NICs with their origins, and checks the list of NICs.
func checkNICSettings(f facts) (found []Finding) {
	const check = "NIC settings"
	switch {
	case len(f.NICs) == 0:
		return nil
	case f.nicError != nil:
		return []Finding{finding(Failure, check, f.nicError.Error(), "correct that variable, or set warprail's own in its place")}
	}
	var defaults []string
	for _, s := range f.nic.Sources {
		switch s.Origin {
		case config.FromDefault:
			defaults = append(defaults, s.Setting+"="+s.Value)
		case s.Setting:
			found = append(found, finding(OK, check, fmt.Sprintf("%s=%s, from the environment", s.Setting, s.Value), ""))
		default:
			found = append(found, finding(OK, check, fmt.Sprintf("%s, from %s=%s", s.Setting, s.Origin, s.Value), ""))
		}
	}
	if defaults != nil {
		found = append(found, finding(OK, check, "by default: "+strings.Join(defaults, " "), ""))
	}

	var names, layers []string
	for _, n := range f.NICs {
		names = append(names, n.Name)
		if f.allows(n) && strings.HasPrefix(n.State, "active") {
			layers = append(layers, n.LinkLayer)
		}
	}
	remedy := "set " + config.EnvNICs + " to the NICs of the GPUs' network"
	switch {
	case !slices.ContainsFunc(f.NICs, f.allows):
		text := fmt.Sprintf("%s allows none of %s", f.nic.Origin(config.EnvNICs), strings.Join(distinct(names), ", "))
		found = append(found, finding(pick(f.wantsNIC(), Failure, Warning), check, text, remedy))
	case len(distinct(layers)) > 1:
		text := "the NICs are on " + strings.Join(distinct(layers), " and ") + ", and only the link layer with the most bandwidth is used"
		found = append(found, finding(pick(f.wantsNIC(), Warning, Note), check, text, remedy))
	}
	return found
}

// allows reports whether the list of NICs has a port.
func (f facts) allows(n info.NIC) bool {
	port, _ := strconv.Atoi(n.Port) // it is the kernel's
	return f.nic.Allowed.Allows(n.Name, port)
}
