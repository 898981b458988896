package backend

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/internal/transport/rails"
	"github.com/warprail/warprail/internal/transport/verbs"
)

// Options say where an endpoint lives.
type Options struct {
	// Address is the local IP that IP providers bind. Zero or loopback means a job on this host alone.
	Address netip.Addr
	// Logger is told what an open choice fell on and why, with a warning if a job across hosts has to
	// use TCP. Nil discards that.
	Logger *slog.Logger
	// Rails and Policy are WARPRAIL_RAILS and WARPRAIL_RAIL_POLICY as typed. Empty means automatic.
	Rails, Policy string
	// Nearest gives the names of the NICs to use, best first, unless Rails names them. It may be nil.
	Nearest func(devices []transport.Info) []string
}

var (
	tcp = Spec{Fabric, "tcp"}
	shm = Spec{Fabric, "shm"}
	// nics are the transports that an open choice tries before TCP, best first.
	nics = []Spec{{Fabric, "efa"}, {Verbs, ""}, {Fabric, "verbs"}}

	errIPC        = fmt.Errorf("%w: ipc maps the heaps of PEs, and has no endpoints; use fabric:shm", errs.ErrNotSupported)
	errTooFewNICs = errors.New("too few NICs")
)

// host is the backends, which tests replace.
type host interface {
	devices(spec Spec, address netip.Addr) ([]transport.Info, error)
	open(spec Spec, address netip.Addr, device string) (transport.Endpoint, error)
}

type thisHost struct{}

func (thisHost) devices(spec Spec, address netip.Addr) ([]transport.Info, error) {
	if spec.Backend == Verbs {
		return verbs.Devices()
	}
	return fabric.Devices(fabric.Config{Provider: spec.Name, Address: address})
}

func (thisHost) open(spec Spec, address netip.Addr, device string) (transport.Endpoint, error) {
	if spec.Backend == Verbs {
		return verbs.Open(verbs.Config{Device: device})
	}
	return fabric.Open(fabric.Config{Provider: spec.Name, Address: address, Device: device})
}

// request is one call of Open.
type request struct {
	Options
	host  host
	count int      // of rails; zero leaves it open
	named []string // their devices, if the caller gave them
}

// Open opens the transport that spec names, or fails with the reason. Where spec leaves the choice
// open, a local job gets TCP on loopback, and any other the best NIC, or else TCP with a warning.
// With one rail, the result is the backend's own endpoint.
func Open(spec Spec, opt Options) (transport.Endpoint, error) { return open(thisHost{}, spec, opt) }

func open(h host, spec Spec, opt Options) (_ transport.Endpoint, err error) {
	r := request{Options: opt, host: h}
	r.Logger = cmp.Or(r.Logger, slog.New(slog.DiscardHandler))
	if spec, err = Parse(spec.String()); err != nil {
		return nil, err
	}
	if r.count, r.named, err = config.ParseRails(opt.Rails); err != nil {
		return nil, err
	}
	if r.Policy, err = config.ParseRailPolicy(opt.Policy); err != nil {
		return nil, err
	}
	switch {
	case spec.Backend == IPC:
		return nil, fmt.Errorf("open %s: %w", spec, errIPC)
	case spec.Backend == Verbs && spec.Name != "":
		if r.count > 1 || r.named != nil && r.named[0] != spec.Name {
			return nil, fmt.Errorf("open %s: that is one device, but the rails are %q; use the transport verbs, and list the devices as the rails",
				spec, strings.TrimSpace(opt.Rails))
		}
		r.named = []string{spec.Name}
	case spec.Backend != Verbs && spec.Name == "":
		return r.choose(spec.Backend)
	}
	return r.open(spec)
}

// Connect is e.Connect for an endpoint from Open, whatever the number of rails at either end. They
// use as many as both have.
func Connect(e transport.Endpoint, address []byte) (transport.Peer, error) {
	return rails.Connect(e, address)
}

// choose opens the best transport of a backend, or of all for Auto.
func (r *request) choose(backend string) (transport.Endpoint, error) {
	a := r.Address.Unmap()
	local := !a.IsValid() || a.IsUnspecified() || a.IsLoopback()
	var passed []error
	for _, spec := range nics {
		if local && r.named == nil || backend != Auto && spec.Backend != backend {
			continue
		}
		e, err := r.open(spec)
		if err == nil {
			r.chose(e, explain("it is the best transport that has a usable NIC", passed))
			return e, nil
		}
		if errors.Is(err, errTooFewNICs) { // which a slower transport would not mend
			return nil, err
		}
		passed = append(passed, fmt.Errorf("%s: %w", spec, err))
	}
	e, err := r.open(tcp)
	switch {
	case err != nil:
		return nil, errors.Join(append(passed, err)...)
	case local:
		r.chose(e, "every peer is on this host")
	default:
		r.Logger.Warn("no RDMA NIC is usable, so traffic between hosts goes over TCP",
			"transport", tcp.String(), "address", r.Address, "why", explain("every NIC was tried", passed))
	}
	return e, nil
}

func explain(why string, passed []error) string {
	for _, err := range passed {
		why += "; not " + err.Error()
	}
	return why
}

func (r *request) chose(e transport.Endpoint, why string) {
	info := e.Info()
	r.Logger.Info("chose a transport", "transport", info.Transport, "devices", info.Device, "why", why)
}

// open opens every rail of one transport.
func (r *request) open(spec Spec) (transport.Endpoint, error) {
	devices, err := r.devices(spec)
	if err != nil {
		return nil, err
	}
	if len(devices) == 1 {
		return r.host.open(spec, r.Address, devices[0])
	}
	var opened []transport.Endpoint
	for i, device := range devices {
		e, err := r.host.open(spec, r.Address, device)
		if err != nil {
			err = fmt.Errorf("rail %d: %w", i, err)
			for _, e := range opened {
				err = errors.Join(err, e.Close())
			}
			return nil, err
		}
		opened = append(opened, e)
	}
	return rails.Join(opened, r.Policy)
}

// devices gives each rail's device. An empty name is the transport's default.
func (r *request) devices(spec Spec) ([]string, error) {
	switch {
	case r.named != nil:
		return r.named, nil
	case spec == tcp || spec == shm, r.count <= 1 && r.Nearest == nil:
		return make([]string, max(r.count, 1)), nil
	}
	all, err := r.host.devices(spec, r.Address)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", spec, err)
	}
	var names []string
	if r.Nearest != nil {
		names = slices.Clone(r.Nearest(all))
	}
	count := cmp.Or(r.count, min(max(len(names), 1), transport.MaxRails))
	for _, info := range all {
		if !slices.Contains(names, info.Device) {
			names = append(names, info.Device)
		}
	}
	if len(names) < count {
		return nil, fmt.Errorf("open %s: %d rails are %w, with %w: only %s can be used; ask for fewer, or name a device twice",
			spec, count, errs.ErrNotSupported, errTooFewNICs, strings.Join(names, ", "))
	}
	return names[:count], nil
}
