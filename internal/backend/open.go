package backend

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/internal/transport"
)

// Options say where an endpoint lives.
type Options struct {
	// Address is the local IP that IP providers bind. Zero or loopback means a job on this host alone.
	Address netip.Addr
	// Logger is told when a job across hosts has to use TCP. Nil discards that.
	Logger *slog.Logger
	// Rails and Policy are WARPRAIL_RAILS and WARPRAIL_RAIL_POLICY as typed. Empty means automatic.
	Rails, Policy string
	// Nearest gives the names of the NICs to use, best first, unless Rails names them. It may be nil.
	Nearest func(devices []transport.Info) []string
}

// Open opens the transport that spec names, or fails with the reason. Where spec leaves the choice
// open, a local job gets TCP on loopback, and any other the best NIC, or else TCP with a warning.
func Open(spec Spec, opt Options) (transport.Endpoint, error) {
	spec, err := Parse(spec.String())
	if err != nil {
		return nil, err
	}
	switch {
	case spec.Backend == IPC || spec.Backend == Verbs:
		return nil, fmt.Errorf("open %s: %w", spec, absent(spec.Backend))
	case spec.Name != "":
		return fabric.Open(fabric.Config{Provider: spec.Name, Address: opt.Address})
	}
	return choose(opt, fabric.Open)
}

func absent(backend string) error {
	instead := map[string]string{IPC: "fabric:shm", Verbs: "fabric:verbs"}[backend]
	return fmt.Errorf("%w: this version has only the libfabric backend; use %s", errs.ErrNotSupported, instead)
}

func choose(opt Options, open func(fabric.Config) (transport.Endpoint, error)) (transport.Endpoint, error) {
	tcp := fabric.Config{Provider: "tcp", Address: opt.Address}
	if a := opt.Address.Unmap(); !a.IsValid() || a.IsUnspecified() || a.IsLoopback() {
		return open(tcp)
	}
	var reasons error
	for _, provider := range []string{"efa", "verbs"} {
		endpoint, err := open(fabric.Config{Provider: provider, Address: opt.Address})
		if err == nil {
			return endpoint, nil
		}
		reasons = errors.Join(reasons, err)
	}
	endpoint, err := open(tcp)
	if err == nil && opt.Logger != nil {
		opt.Logger.Warn("no RDMA NIC is usable, so traffic between hosts goes over TCP",
			"transport", "fabric:tcp", "address", opt.Address, "why", reasons)
	}
	return endpoint, err
}
