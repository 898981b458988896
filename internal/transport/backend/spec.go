// Package backend chooses and opens a transport by its name.
package backend

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// The backends.
const (
	Auto   = "auto"
	IPC    = "ipc"
	Fabric = "fabric"
	Verbs  = "verbs"
)

// Spec is a parsed transport name. The zero Spec means auto.
type Spec struct {
	Backend string // Auto, IPC, Fabric or Verbs
	Name    string // Fabric's provider or Verbs' device; empty leaves the choice open
}

// Parse reads auto, ipc, fabric[:provider] or verbs[:device[:port]]; an empty string means auto. It ignores
// spaces around either part, and letter case except in a device's name, which is the kernel's.
func Parse(s string) (Spec, error) {
	backend, name, named := strings.Cut(s, ":")
	spec := Spec{Backend: strings.ToLower(strings.TrimSpace(backend)), Name: strings.TrimSpace(name)}
	var valid bool
	switch spec.Backend {
	case "":
		spec.Backend, valid = Auto, !named
	case Auto, IPC:
		valid = !named
	case Fabric:
		spec.Name = strings.ToLower(spec.Name)
		valid = !named || slices.Contains(fabric.Providers(), spec.Name)
	case Verbs:
		valid = !named || config.IsDevice(spec.Name)
	}
	if !valid {
		return Spec{}, fmt.Errorf("unknown transport %.80q: use auto, ipc, fabric, fabric:%s, verbs or verbs:DEVICE",
			s, strings.Join(fabric.Providers(), ", fabric:"))
	}
	return spec, nil
}

// String gives the name in the form that Parse reads.
func (s Spec) String() string {
	switch {
	case s.Backend == "":
		return Auto
	case s.Name == "":
		return s.Backend
	}
	return s.Backend + ":" + s.Name
}
