package backend

import (
	"net/netip"
	"slices"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/internal/transport/verbs"
)

// The names that a transport can start with. Auto and IPC have no entry in the registry: the one is
// a choice among its entries, and the other has no endpoints.
const (
	Auto   = "auto"
	IPC    = "ipc"
	Fabric = "fabric"
	Verbs  = "verbs"
)

// entry is one implementation of transport.Endpoint.
type entry struct {
	name string
	// providers are what may follow the name and a colon. If it is nil, a device may follow.
	providers []string
	// devices describes the NICs that spec could use, the default first, without opening an endpoint.
	devices func(spec Spec, address netip.Addr, opt Options) ([]transport.Info, error)
	// open opens one rail. An empty device is the default.
	open func(spec Spec, address netip.Addr, device string, opt Options) (transport.Endpoint, error)
}

// registry lists the backends. Parse, Open and Probe all go by it.
var registry = []entry{
	{
		name:      Fabric,
		providers: fabric.Providers(),
		devices: func(spec Spec, address netip.Addr, _ Options) ([]transport.Info, error) {
			return fabric.Devices(fabric.Config{Provider: spec.Name, Address: address})
		},
		open: func(spec Spec, address netip.Addr, device string, opt Options) (transport.Endpoint, error) {
			return fabric.Open(fabric.Config{Provider: spec.Name, Address: address, Device: device, MaxNotices: opt.MaxNotices})
		},
	},
	{
		name: Verbs,
		devices: func(_ Spec, _ netip.Addr, opt Options) ([]transport.Info, error) {
			return verbs.Devices(verbs.Config{NIC: opt.NIC})
		},
		open: func(_ Spec, _ netip.Addr, device string, opt Options) (transport.Endpoint, error) {
			return verbs.Open(verbs.Config{Device: device, NIC: opt.NIC, Unordered: opt.Unordered, Logger: opt.Logger})
		},
	},
}

var (
	tcp       = Spec{Fabric, "tcp"}
	shm       = Spec{Fabric, "shm"}
	efaDirect = Spec{Fabric, "efa-direct"}
	// nics are the transports that an automatic choice tries before TCP, best first.
	nics = []Spec{efaDirect, {Fabric, "efa"}, {Verbs, ""}, {Fabric, "verbs"}}
)

// lookUp returns the named backend's entry, or nil.
func lookUp(name string) *entry {
	i := slices.IndexFunc(registry, func(b entry) bool { return b.name == name })
	if i < 0 {
		return nil
	}
	return &registry[i]
}

// takesDevice reports whether the part of the backend's name after the colon is a device.
func takesDevice(backend string) bool {
	b := lookUp(backend)
	return b != nil && b.providers == nil
}
