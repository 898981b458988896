// Package backend chooses and opens a transport by its name.
package backend

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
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
	switch b := lookUp(spec.Backend); {
	case spec.Backend == "":
		spec.Backend, valid = Auto, !named
	case spec.Backend == Auto || spec.Backend == IPC:
		valid = !named
	case takesDevice(spec.Backend):
		valid = !named || config.IsDevice(spec.Name)
	case b != nil:
		spec.Name = strings.ToLower(spec.Name)
		valid = !named || slices.Contains(b.providers, spec.Name)
	}
	if !valid {
		return Spec{}, fmt.Errorf("unknown transport %.80q: use %s", s, validNames())
	}
	return spec, nil
}

// validNames lists what Parse reads, for an error.
func validNames() string {
	names := []string{Auto, IPC}
	for _, b := range registry {
		names = append(names, b.name)
		for _, provider := range b.providers {
			names = append(names, b.name+":"+provider)
		}
		if b.providers == nil {
			names = append(names, b.name+":DEVICE")
		}
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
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

// OnCPU reports whether s names a transport in which the CPU moves the bytes.
func (s Spec) OnCPU() bool { return s == tcp || s == shm }
