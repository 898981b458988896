// Package rails joins several endpoints into one. Rail i talks to the peer's rail i.
//
// A write or read is cut into at most one fragment for each rail, and completes when they all have.
// Sends, receives and notices use the first rail, unless they have the flag transport.AnyRail. Without
// it, a WriteImm that leaves the first rail becomes Delivered writes, followed by an empty WriteImm
// there, so that its target has nothing to count.
//
// The caller drives the first rail, and every rail whose NIC moves the bytes. A software provider
// copies inside Post and Poll, at both ends, so each further rail (one after the first) of that kind
// has a worker.
package rails

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/memreg"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

// endpoint implements transport.Endpoint on several rails. Its data path is in post.go and poll.go.
type endpoint struct {
	info    transport.Info
	address []byte
	policy  policy
	rails   []*rail
	pool    workerPool
	peers   []peer
	regions memreg.Table[railRegions]
	traffic []transport.Traffic // by rail

	transfers []transfer
	free      []index
	finished  queue                  // to be reported
	arrivals  []transport.Completion // likewise: the notices and receives of further rails
	batch     [batch]transport.Op    // whole operations for the first rail
	unflushed uint                   // a bit for each rail that the present Post has given fragments
	sweeps    sweepTimer
	polls     uint // calls of Poll

	closed bool
	broken error // a further rail's own failure
}

type peer struct {
	rails    int // how many both ends have
	next     int // the rail that gets the next fragment
	inFlight int // transfers
}

// Join makes one endpoint of from 2 to transport.MaxRails unconnected ones of the same transport.
// It takes them over, and closes them if it fails. The policy is as config.ParseRailPolicy reads it.
// The result is also a transport.Idler, Abandoner, Counter and DeviceRegistrar.
func Join(endpoints []transport.Endpoint, policy string) (transport.Endpoint, error) {
	e := &endpoint{transfers: make([]transfer, depth)}
	e.pool.ended = make(chan fragmentID, depth*len(endpoints))
	e.regions.Deregister = func(r *region) error { return e.deregister(&r.Handle) }
	for i, backend := range endpoints {
		device := backend.Info().Device
		e.rails = append(e.rails, &rail{
			Endpoint: backend, number: i, name: fmt.Sprintf("rail %d (%s)", i, device),
			transfers: e.transfers, onEnd: e.fragmentEnded,
			onArrival: func(c transport.Completion) { e.arrivals = append(e.arrivals, c) },
		})
		e.traffic = append(e.traffic, transport.Traffic{Device: device})
	}
	pollers.endpoints.Add(1)
	if err := e.start(policy); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *endpoint) start(policy string) (err error) {
	if len(e.rails) < 2 || len(e.rails) > transport.MaxRails {
		return fmt.Errorf("%d rails are %w: from 2 to %d can be joined", len(e.rails), errs.ErrOutOfRange, transport.MaxRails)
	}
	e.info = e.rails[0].Info()
	for _, r := range e.rails[1:] {
		info := r.Info()
		if info.Transport != e.info.Transport {
			return fmt.Errorf("%s uses %s, but %s uses %s", r.name, info.Transport, e.rails[0].name, e.info.Transport)
		}
		e.info.Device += "," + info.Device
		e.info.MaxTransfer = min(e.info.MaxTransfer, info.MaxTransfer)
		e.info.Software = e.info.Software || info.Software
	}
	e.policy, err = parsePolicy(policy, e.info)
	if err != nil {
		return err
	}
	e.info.Policy = e.policy.name
	e.info.Ordered = e.info.Ordered && e.policy.name == config.PolicySingle
	e.address = makeAddress(e.info.Transport, e.rails)
	for i := range index(depth) {
		e.free = append(e.free, depth-1-i)
	}
	e.pool.doorbell, err = newDoorbell()
	if err != nil {
		return err
	}
	if !e.info.OnCPU() {
		return nil
	}
	for _, r := range e.rails[1:] {
		w, err := e.pool.add(r)
		if err != nil {
			return err
		}
		e.sweeps.enabled = e.sweeps.enabled || !w.hasFD
	}
	return nil
}

func (e *endpoint) Info() transport.Info { return e.info }

func (e *endpoint) Address() []byte { return slices.Clone(e.address) }

// Traffic implements transport.Counter.
func (e *endpoint) Traffic() []transport.Traffic { return slices.Clone(e.traffic) }

func (e *endpoint) countTraffic(number int, bytes uint64) {
	e.traffic[number].Operations++
	e.traffic[number].Bytes += bytes
}

// Connect uses as many rails as both ends have.
func (e *endpoint) Connect(address []byte) (transport.Peer, error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	addresses, err := parseAddress(e.info.Transport, address)
	if err != nil {
		return 0, err
	}
	e.pool.pauseAll()
	number, shared := transport.Peer(len(e.peers)), min(len(addresses), len(e.rails))
	var known [transport.MaxRails]transport.Peer
	for i, r := range e.rails[:shared] {
		known[i], err = r.Connect(addresses[i])
		if err != nil {
			return 0, r.peerError(number, err)
		}
	}
	for i, r := range e.rails {
		r.addPeer(known[i])
	}
	e.peers = append(e.peers, peer{rails: shared})
	return number, nil
}

var errAbandoned = fmt.Errorf("%w: the transfer was abandoned", errs.ErrPeerLost)

// Abandon implements transport.Abandoner.
func (e *endpoint) Abandon(peer transport.Peer) {
	if e.closed {
		return
	}
	e.pool.pauseAll()
	for _, r := range e.rails[:e.peers[peer].rails] {
		if abandoner, ok := r.Endpoint.(transport.Abandoner); ok {
			abandoner.Abandon(r.routes[peer].peer)
		}
	}
	for i := range e.transfers {
		if t := &e.transfers[i]; t.left > 0 && t.op.Peer == peer && t.err == nil {
			t.err = errAbandoned
			t.failed.Store(true)
		}
	}
}

// Carried implements transport.Meter.
func (e *endpoint) Carried(peer transport.Peer) (bytes uint64) {
	if e.closed {
		return 0
	}
	e.pool.pauseAll()
	for _, r := range e.rails[:e.peers[peer].rails] {
		if meter, ok := r.Endpoint.(transport.Meter); ok {
			bytes += meter.Carried(r.routes[peer].peer)
		}
	}
	return bytes
}

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	err := e.pool.close()
	// A rail may linger for its operations in flight, so they all do that at once.
	failures := make([]error, len(e.rails))
	var closing sync.WaitGroup
	for i, r := range e.rails {
		closing.Go(func() { failures[i] = r.wrap(r.Close()) })
	}
	closing.Wait()
	pollers.endpoints.Add(-1)
	return errors.Join(err, errors.Join(failures...))
}
