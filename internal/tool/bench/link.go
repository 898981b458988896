package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/rdma"
)

// standingReceives are kept posted beside writes, as some NICs hold a notice back without one.
const standingReceives = 16

// link is an endpoint that is connected to the peer's, with the arena registered on both.
type link struct {
	info  transport.Info
	run   func(ctx context.Context, l rawfabric.Loop) (time.Duration, error)
	close func() error
}

// endpointInfo is what the two ends of a link exchange.
type endpointInfo[Key any] struct {
	Address []byte
	Key     Key
}

// connectPeer exchanges endpoint info with the peer, connects to it, and returns the key of its
// memory region. It fails on every PE if any of them passes a failure.
func connectPeer[Key, Peer any](ctx context.Context, m *member, failure error, mine endpointInfo[Key],
	connect func([]byte) (Peer, error),
) (key Key, err error) {
	if err := m.agree(ctx, failure); err != nil {
		return key, err
	}
	all, err := gatherJSON(ctx, m, mine)
	if err != nil {
		return key, err
	}
	if m.peer >= 0 {
		key = all[m.peer].Key
		_, err = connect(all[m.peer].Address)
	}
	return key, m.agree(ctx, err)
}

// ourLink opens a link through pkg/rdma, with these rails.
func (m *member) ourLink(ctx context.Context, a *arena, transportName, rails string) (l *link, err error) {
	if a.device != nil {
		return m.deviceLink(ctx, a, transportName, rails)
	}
	var mine endpointInfo[rdma.Key]
	var region *rdma.Region
	e, err := rdma.Open(rdma.Config{Transport: transportName, Address: m.group.Address(), Rails: rails, RailPolicy: m.policy})
	if err != nil {
		return nil, m.agree(ctx, err)
	}
	region, err = e.Register(a.host)
	if err == nil {
		mine = endpointInfo[rdma.Key]{e.Address(), region.Key()}
	}
	remote, err := connectPeer(ctx, m, err, mine, e.Connect)
	i := e.Info()
	info := transport.Info{Transport: i.Transport, Device: i.Device, MaxTransfer: i.MaxTransfer, MaxSend: i.MaxSend, RecvDepth: i.RecvDepth}
	return m.drivenLink(info, e, region, remote, e.Close, err)
}

// drivenLink finishes a link whose loops run in Go, or closes it after a failure.
func (m *member) drivenLink(info transport.Info, p port, local *rdma.Region, remote rdma.Key, closer func() error, failure error) (*link, error) {
	if failure == nil && !m.sends() {
		receives := make([]rdma.Op, standingReceives)
		for i := range receives {
			receives[i].Kind = rdma.Recv
		}
		_, failure = p.Post(receives)
	}
	if failure != nil {
		return nil, errors.Join(failure, closer())
	}
	return &link{info: info, close: closer, run: func(ctx context.Context, l rawfabric.Loop) (time.Duration, error) {
		return drive(ctx, l, p, local, remote)
	}}, nil
}

// bareEnd is one end of a link below pkg/rdma.
type bareEnd struct {
	transport.Endpoint
	local  transport.Region
	remote transport.Key
	ops    []transport.Op
	done   []transport.Completion
}

// connectBare registers the arena with an endpoint that was just opened, and connects it to the peer.
// failure is the error of opening it. After a later error it closes the endpoint.
func (m *member) connectBare(ctx context.Context, a *arena, e transport.Endpoint, failure error) (b *bareEnd, err error) {
	if failure != nil {
		return nil, m.agree(ctx, failure)
	}
	b = &bareEnd{Endpoint: e}
	var mine endpointInfo[transport.Key]
	b.local, err = a.register(e)
	if err == nil {
		mine = endpointInfo[transport.Key]{e.Address(), b.local.Key()}
	}
	connect := func(address []byte) (transport.Peer, error) { return backend.Connect(e, address) }
	b.remote, err = connectPeer(ctx, m, err, mine, connect)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return b, nil
}

// deviceLink is ourLink for GPU memory, which only the layer below pkg/rdma registers.
func (m *member) deviceLink(ctx context.Context, a *arena, transportName, rails string) (*link, error) {
	spec, err := backend.Parse(transportName)
	if err != nil {
		return nil, err
	}
	e, err := backend.Open(spec, backend.Options{Address: m.group.Address(), Rails: rails, Policy: m.policy})
	b, err := m.connectBare(ctx, a, e, err)
	if err != nil {
		return nil, err
	}
	return m.drivenLink(e.Info(), b, nil, rdma.Key{}, e.Close, nil)
}

// Post implements port, on the link's own regions.
func (b *bareEnd) Post(ops []rdma.Op) (int, error) {
	b.ops = b.ops[:0]
	for i := range ops {
		op := &ops[i]
		b.ops = append(b.ops, transport.Op{Kind: transport.Kind(op.Kind), Flags: transport.Flags(op.Flags),
			Offset: op.Offset, Length: op.Length, Remote: b.remote, RemoteOffset: op.RemoteOffset})
		if op.Length > 0 {
			b.ops[i].Local = b.local
		}
	}
	return b.Endpoint.Post(b.ops)
}

// Poll implements port.
func (b *bareEnd) Poll(out []rdma.Completion) (int, error) {
	if len(b.done) != len(out) {
		b.done = make([]transport.Completion, len(out))
	}
	n, err := b.Endpoint.Poll(b.done)
	for i, c := range b.done[:n] {
		out[i] = rdma.Completion{Kind: rdma.Kind(c.Kind), Length: c.Length, Err: c.Err}
	}
	return n, err
}

// linkInC opens a link whose loops run in C, on the libfabric provider that corresponds to our transport.
func (m *member) linkInC(ctx context.Context, a *arena, ours transport.Info) (*link, error) {
	var e transport.Endpoint
	cfg, err := m.rawConfig(ours.Transport, ours.Device)
	if err == nil {
		e, err = fabric.Open(cfg)
	}
	b, err := m.connectBare(ctx, a, e, err)
	if err != nil {
		return nil, err
	}
	return &link{info: e.Info(), close: e.Close, run: func(ctx context.Context, l rawfabric.Loop) (time.Duration, error) {
		return l.Run(ctx, e, b.local, b.remote)
	}}, nil
}

// rawConfig finds where the loops in C run, for a transport on these devices: on its own provider,
// or for verbs on the one that drives the same NIC.
func (m *member) rawConfig(transportName, devices string) (fabric.Config, error) {
	spec, err := backend.Parse(transportName)
	if err != nil {
		return fabric.Config{}, err
	}
	device, _, _ := strings.Cut(devices, ",")
	cfg := fabric.Config{Provider: spec.Name, Address: m.group.Address(), Device: device}
	if spec.Backend != backend.Verbs {
		return cfg, nil
	}
	cfg.Device, _, _ = strings.Cut(cmp.Or(device, spec.Name), ":")
	var reasons error
	for _, cfg.Provider = range []string{"verbs", "efa-direct", "efa"} {
		if _, err := fabric.Devices(cfg); !errors.Is(err, errs.ErrNotSupported) {
			return cfg, err
		} else if reasons == nil {
			reasons = err
		}
	}
	return cfg, fmt.Errorf("the baseline for verbs runs on libfabric: %w", reasons)
}
