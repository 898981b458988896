package rdma

import (
	"cmp"
	"errors"
	"log/slog"
	"net/netip"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// Errors, for errors.Is. Each comes wrapped with its reason.
var (
	// ErrNotSupported means that a library, a provider or its hardware is missing.
	ErrNotSupported = errs.ErrNotSupported
	// ErrOutOfRange means that an offset, a length or a peer is beyond its limit.
	ErrOutOfRange = errs.ErrOutOfRange
	// ErrPeerLost means that a peer has closed, or that the connection to it broke.
	ErrPeerLost = errs.ErrPeerLost
	// ErrClosed means that the endpoint or the local region has been closed.
	ErrClosed = errs.ErrClosed
)

// Config says what to open. The zero Config gives TCP on loopback.
type Config struct {
	// Transport is "auto", "verbs", "verbs:" and a device, "fabric", or "fabric:" and one of tcp,
	// shm, verbs, efa and efa-direct.
	// A named transport is used, or Open fails. Otherwise an endpoint for this host alone gets TCP,
	// and any other the best NIC, or else TCP with a warning. Empty means auto.
	Transport string
	// Address is the local IP by which peers reach this host. Zero or loopback means that all
	// peers are on this host, and TCP then binds loopback only.
	Address netip.Addr
	// Logger is told which transport an automatic choice took and why, with a warning for TCP.
	// Nil discards that.
	Logger *slog.Logger
	// Rails is how many NICs to use, from "1" to "4", or their names, such as "mlx5_0,mlx5_1".
	// Empty or "auto" means one.
	Rails string
	// RailPolicy spreads writes and reads over the rails: "single", "round-robin", "split", or
	// "auto", which chooses by size. Empty means auto.
	RailPolicy string
}

// Info describes an open endpoint.
type Info struct {
	Transport   string // as Config.Transport would name it, such as "fabric:tcp"
	Provider    string // what implements it, such as "verbs;ofi_rxm"
	Device      string // the NIC or interface; with several rails, each one's, joined by commas
	Rails       int    // how many there are
	RailPolicy  string // as Config.RailPolicy would name it; "single" with one rail
	MaxTransfer uint64 // the longest Write, WriteImm or Read
	MaxSend     uint64 // the longest Send
	RecvDepth   int    // how many Recv operations may be posted at once
}

// Endpoint is one attachment to a fabric. Together with its regions, it is for one goroutine at a
// time. Separate endpoints may be used in parallel.
type Endpoint struct {
	backend   transport.Endpoint
	address   netip.Addr
	multiRail bool // it has several rails
	closed    bool
	regions   map[*Region]struct{}
	batch     [maxBatch]transport.Op
}

// Open returns an endpoint, which the caller must close.
func Open(cfg Config) (*Endpoint, error) {
	spec, err := backend.Parse(cfg.Transport)
	if err != nil {
		return nil, err
	}
	opened, err := backend.Open(spec, backend.Options{Address: cfg.Address, Logger: cfg.Logger, Rails: cfg.Rails, Policy: cfg.RailPolicy, Unordered: true})
	if err != nil {
		return nil, err
	}
	return &Endpoint{backend: opened, address: cfg.Address, multiRail: opened.Info().Policy != "", regions: map[*Region]struct{}{}}, nil
}

// Info describes the endpoint and its limits.
func (e *Endpoint) Info() Info {
	i := e.backend.Info()
	return Info{
		Transport:   i.Transport,
		Provider:    i.Provider,
		Device:      i.Device,
		Rails:       len(i.Rails()),
		RailPolicy:  cmp.Or(i.Policy, config.PolicySingle),
		MaxTransfer: i.MaxTransfer,
		MaxSend:     i.MaxSend,
		RecvDepth:   i.RecvDepth,
	}
}

// Address is what a peer passes to Connect.
func (e *Endpoint) Address() []byte { return e.backend.Address() }

// Connect adds a peer, which may be this endpoint, and does not wait for it. Both ends must have
// connected before either posts to the other. They use as many rails as both have.
func (e *Endpoint) Connect(address []byte) (Peer, error) {
	peer, err := backend.Connect(e.backend, address)
	return Peer(peer), err
}

// Close abandons what is in flight and closes every region. It is safe to repeat.
func (e *Endpoint) Close() error {
	e.closed = true
	err := e.backend.Close()
	for r := range e.regions {
		err = errors.Join(err, r.Close())
	}
	return err
}
