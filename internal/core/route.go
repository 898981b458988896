package core

import (
	"errors"
	"strings"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// routes is what a PE has learnt, while opening, of how the others are reached.
type routes struct {
	fabric      transport.Info
	unmapped    map[int]string // why PEs of this host are not mapped, by rank
	devicePaths []devicePath   // by rank
}

// devicePath is how the network reaches a PE's device heap.
type devicePath struct{ Path, Reason string }

// Route is shmem.Route.
type Route struct{ Transport, Path, Reason string }

// Route says how operations reach a heap of the PE with that rank.
func (pe *PE) Route(rank int, memory memref.Memory) (Route, error) {
	if err := errors.Join(pe.heaps.CheckRank(rank), pe.heaps.CheckMemory(memory)); err != nil {
		return Route{}, err
	}
	if pe.heaps.Mapped != nil && pe.heaps.Mapped[rank] != nil {
		return Route{Transport: backend.IPC, Path: "mapped"}, nil
	}
	r := Route{Transport: pe.routes.fabric.Transport, Path: "network"}
	if why, ok := pe.routes.unmapped[rank]; ok {
		r.Reason = "not mapped: " + why
	}
	if memory == memref.Device {
		theirs := pe.routes.devicePaths[rank]
		r.Path, r.Reason = theirs.Path, strings.TrimPrefix(r.Reason+"; "+theirs.Reason, "; ")
	}
	return r, nil
}

// Fabric describes the PE's endpoint. In a job with no network it has only the transport's name.
func (pe *PE) Fabric() transport.Info { return pe.routes.fabric }

// AllMapped reports whether every PE maps every other. The job then has no network, and GPUs apply the
// device heaps' atomics.
func (pe *PE) AllMapped() bool { return pe.routes.fabric.Transport == backend.IPC }
