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
	"github.com/warprail/warprail/internal/transport/rails"
)

// Options say where an endpoint lives.
type Options struct {
	// Address is the local IP that IP providers bind. Zero or loopback means a job on this host alone.
	Address netip.Addr
	// Logger is told which transport an automatic choice took and why, with a warning if a job across hosts has to
	// use TCP. Nil discards that.
	Logger *slog.Logger
	// Rails and Policy are WARPRAIL_RAILS and WARPRAIL_RAIL_POLICY as typed. Empty means automatic.
	Rails, Policy string
	// TCPRails is how many rails TCP gets where Rails is automatic. Zero stands for one.
	TCPRails int
	// Nearest gives the names of the NICs to use, best first, unless Rails names them. It may be nil.
	Nearest func(devices []transport.Info) []string
	// NIC replaces some of the environment's settings of RDMA NICs.
	NIC config.NICChoice
	// Unordered gives up Info.Ordered where its price is that a Send which waits for a Recv holds up later writes.
	Unordered bool
	// MaxNotices, if it is not zero, promises that no more notices than this ever await a poll of any one rail.
	// Every peer must promise the same. Only then may an automatic choice take efa-direct, whose sends are short.
	MaxNotices int
}

var (
	errIPC        = fmt.Errorf("%w: ipc maps the heaps of PEs, and has no endpoints; use fabric:shm", errs.ErrNotSupported)
	errTooFewNICs = errors.New("too few NICs")
)

// host lists and opens devices. Tests replace it with an imaginary one.
type host interface {
	devices(spec Spec, address netip.Addr) ([]transport.Info, error)
	open(spec Spec, address netip.Addr, device string) (transport.Endpoint, error)
}

// thisHost is the backends of the registry.
type thisHost struct{ options Options }

func (h thisHost) devices(spec Spec, address netip.Addr) ([]transport.Info, error) {
	return lookUp(spec.Backend).devices(spec, address, h.options)
}

func (h thisHost) open(spec Spec, address netip.Addr, device string) (transport.Endpoint, error) {
	return lookUp(spec.Backend).open(spec, address, device, h.options)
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
func Open(spec Spec, opt Options) (transport.Endpoint, error) { return open(thisHost{opt}, spec, opt) }

func open(h host, spec Spec, opt Options) (_ transport.Endpoint, err error) {
	r := request{Options: opt, host: h}
	r.Logger = cmp.Or(r.Logger, slog.New(slog.DiscardHandler))
	spec, err = Parse(spec.String())
	if err != nil {
		return nil, err
	}
	r.count, r.named, err = config.ParseRails(opt.Rails)
	if err != nil {
		return nil, err
	}
	r.Policy, err = config.ParseRailPolicy(opt.Policy)
	if err != nil {
		return nil, err
	}
	switch {
	case spec.Backend == IPC:
		return nil, fmt.Errorf("open %s: %w", spec, errIPC)
	case takesDevice(spec.Backend) && spec.Name != "":
		if r.count > 1 || r.named != nil && r.named[0] != spec.Name {
			return nil, fmt.Errorf("open %s: that is one device, but the rails are %q; use the transport %s, and list the devices as the rails",
				spec, strings.TrimSpace(opt.Rails), spec.Backend)
		}
		r.named = []string{spec.Name}
	case !takesDevice(spec.Backend) && spec.Name == "":
		return r.choose(spec.Backend)
	}
	return r.open(spec)
}

// OpenRail opens another endpoint on one of the NICs of an open one.
func OpenRail(like transport.Info, nic string, opt Options) (transport.Endpoint, error) {
	spec, err := Parse(like.Transport)
	if err != nil {
		return nil, err
	}
	opt.Rails = nic
	return Open(spec, opt)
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
	var rejected []error
	for _, spec := range nics {
		if local && r.named == nil || backend != Auto && spec.Backend != backend || spec == efaDirect && r.MaxNotices == 0 {
			continue
		}
		e, err := r.open(spec)
		if err == nil {
			r.logChoice(e, explain("it is the best transport that has a usable NIC", rejected))
			return e, nil
		}
		if errors.Is(err, errTooFewNICs) || errors.Is(err, errBadSetting) { // which a slower transport would not mend
			return nil, err
		}
		rejected = append(rejected, fmt.Errorf("%s: %w", spec, err))
	}
	e, err := r.open(tcp)
	switch {
	case err != nil:
		return nil, errors.Join(append(rejected, err)...)
	case local:
		r.logChoice(e, "every peer is on this host")
	default:
		r.Logger.Warn("no RDMA NIC is usable, so traffic between hosts goes over TCP",
			"transport", tcp.String(), "address", r.Address, "why", explain("every NIC was tried", rejected))
	}
	return e, nil
}

// explain adds to a reason the errors of the transports that were tried first.
func explain(why string, rejected []error) string {
	for _, err := range rejected {
		why += "; not " + err.Error()
	}
	return why
}

func (r *request) logChoice(e transport.Endpoint, why string) {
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
	case spec == tcp:
		return make([]string, cmp.Or(r.count, r.TCPRails, 1)), nil
	case spec == shm:
		return make([]string, max(r.count, 1)), nil
	}
	all, err := r.eligibleNICs(spec)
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
