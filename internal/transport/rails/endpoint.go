// Package rails joins several endpoints into one. Rail i talks to the peer's rail i.
//
// Sends, receives and notices use the first rail. A write or read is cut into at most one piece for
// each rail, and completes when they all have. A WriteImm that leaves the first rail becomes
// Delivered writes, followed by an empty WriteImm there, so a target has nothing to count.
//
// The caller drives the first rail, and every rail whose NIC moves the bytes. A software provider
// copies inside Post and Poll, at both ends, so each further rail of that kind has a worker.
package rails

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

var errClosed = fmt.Errorf("the endpoint is %w", errs.ErrClosed)

type endpoint struct {
	info    transport.Info
	address []byte
	policy  policy
	lanes   []*lane
	workers []*worker // of lanes[1:], or none
	running sync.WaitGroup
	bell    *bell
	peers   []peer
	traffic []transport.Traffic // by rail

	transfers []transfer
	free      []index
	finished  queue               // to be reported
	returns   chan pieceID        // pieces that workers have ended
	batch     [batch]transport.Op // whole operations for the first rail

	away      int           // pieces with workers
	fresh     uint          // a bit for each lane that has been given pieces since it was last started
	recalled  bool          // workers were stopped for something other than idleness
	sweeps    bool          // some lanes must be polled for what peers do
	swept     time.Duration // when they last were
	unclocked int           // polls until the clock is next read
	polls     uint

	closed bool
	broken error // a further rail's own failure
}

type peer struct {
	rails    int // how many both ends have
	next     int // the rail whose turn it is
	inFlight int
}

// Join makes one endpoint of from 2 to transport.MaxRails unconnected ones of the same transport.
// It takes them over, and closes them if it fails. The policy is as settings.ParseRailPolicy reads it.
// The result is also a transport.Idler, Abandoner, Counter and DeviceRegistrar.
func Join(rails []transport.Endpoint, policy string) (transport.Endpoint, error) {
	e := &endpoint{transfers: make([]transfer, depth), returns: make(chan pieceID, depth*len(rails))}
	for i, rail := range rails {
		e.lanes = append(e.lanes, &lane{
			Endpoint: rail, rail: i, name: fmt.Sprintf("rail %d (%s)", i, rail.Info().Device),
			transfers: e.transfers, ended: e.ended,
		})
		e.traffic = append(e.traffic, transport.Traffic{Device: rail.Info().Device})
	}
	crowd.endpoints.Add(1)
	if err := e.start(policy); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *endpoint) start(policy string) (err error) {
	if len(e.lanes) < 2 || len(e.lanes) > transport.MaxRails {
		return fmt.Errorf("%d rails are %w: from 2 to %d can be joined", len(e.lanes), errs.ErrOutOfRange, transport.MaxRails)
	}
	if e.policy, err = parsePolicy(policy); err != nil {
		return err
	}
	e.info = e.lanes[0].Info()
	e.info.Policy = e.policy.name
	for _, l := range e.lanes[1:] {
		info := l.Info()
		if info.Transport != e.info.Transport {
			return fmt.Errorf("%s uses %s, but %s uses %s", l.name, info.Transport, e.lanes[0].name, e.info.Transport)
		}
		e.info.Device += "," + info.Device
		e.info.MaxTransfer = min(e.info.MaxTransfer, info.MaxTransfer)
		e.info.Software = e.info.Software || info.Software
	}
	e.address = makeAddress(e.info.Transport, e.lanes)
	for i := range index(depth) {
		e.free = append(e.free, depth-1-i)
	}
	if e.bell, err = newBell(); err != nil {
		return err
	}
	if e.sweeps = !e.info.OnCPU(); e.sweeps {
		return nil
	}
	for _, l := range e.lanes[1:] {
		w, err := newWorker(l, e.bell, e.returns)
		if err != nil {
			return err
		}
		e.workers = append(e.workers, w)
		e.running.Go(w.run)
		e.sweeps = e.sweeps || !w.watchful
	}
	e.recalled = true
	return nil
}

func (e *endpoint) Info() transport.Info { return e.info }

func (e *endpoint) Address() []byte { return slices.Clone(e.address) }

// Traffic implements transport.Counter.
func (e *endpoint) Traffic() []transport.Traffic { return slices.Clone(e.traffic) }

func (e *endpoint) count(rail int, bytes uint64) {
	e.traffic[rail].Operations++
	e.traffic[rail].Bytes += bytes
}

// Connect uses as many rails as both ends have.
func (e *endpoint) Connect(address []byte) (transport.Peer, error) {
	if e.closed {
		return 0, errClosed
	}
	rails, err := parseAddress(e.info.Transport, address)
	if err != nil {
		return 0, err
	}
	e.recall()
	number, shared := transport.Peer(len(e.peers)), min(len(rails), len(e.lanes))
	var known [transport.MaxRails]transport.Peer
	for i, l := range e.lanes[:shared] {
		if known[i], err = l.Connect(rails[i]); err != nil {
			return 0, l.failure(number, err)
		}
	}
	for i, l := range e.lanes {
		l.addPeer(known[i])
	}
	e.peers = append(e.peers, peer{rails: shared})
	return number, nil
}

// recall gives the caller every lane. The next Poll or Idle sends the workers out again.
func (e *endpoint) recall() {
	for _, w := range e.workers {
		w.call()
	}
	for _, w := range e.workers {
		w.await()
	}
	e.recalled = true
}

var errAbandoned = fmt.Errorf("%w: the transfer was abandoned", errs.ErrPeerLost)

// Abandon implements transport.Abandoner.
func (e *endpoint) Abandon(peer transport.Peer) {
	if e.closed {
		return
	}
	e.recall()
	for _, l := range e.lanes[:e.peers[peer].rails] {
		if rail, ok := l.Endpoint.(transport.Abandoner); ok {
			rail.Abandon(l.routes[peer].peer)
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
	e.recall()
	for _, l := range e.lanes[:e.peers[peer].rails] {
		if rail, ok := l.Endpoint.(transport.Meter); ok {
			bytes += rail.Carried(l.routes[peer].peer)
		}
	}
	return bytes
}

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	e.recall()
	failures := make([]error, len(e.lanes))
	var err error
	for _, w := range e.workers {
		err = errors.Join(err, w.dismiss())
	}
	// A rail may linger for its operations in flight, so they all do that at once.
	for i, l := range e.lanes {
		e.running.Go(func() { failures[i] = l.own(l.Close()) })
	}
	e.running.Wait()
	crowd.endpoints.Add(-1)
	if e.bell != nil {
		err = errors.Join(err, e.bell.close())
	}
	return errors.Join(err, errors.Join(failures...))
}
