package reorder

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/memreg"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

const (
	recvDepth = 256
	linkDepth = 1024 // operations under way from one endpoint to another
)

type endpoint struct {
	net   *Network
	index int
	busy  atomic.Bool // false lets Poll return without the lock

	peers   []*link
	links   map[*endpoint]*link
	regions memreg.Table[*memory] // for its own user
	exposed map[uint64]*memory    // for its peers, by token

	inbound queue     // peers' operations on their way here
	done    queue     // completions to report
	recvs   []*flight // posted buffers
	waiting []*flight // sends that found no buffer

	early  int      // flights that hold, or may come to hold, a copy of their source
	copies [][]byte // spare buffers for those copies

	held, closed bool
	lost         error // why nothing reaches this endpoint any more
}

// link is one direction between two endpoints.
type link struct {
	to       *endpoint
	underWay int
}

type region = memreg.Region[*memory]

// memory is what a region covers. Other endpoints reach it, under the network's lock.
type memory struct {
	bytes []byte // nil once its region or its endpoint is closed
	base  uint64 // of its key
	onGPU bool
}

func (e *endpoint) Info() transport.Info { return e.net.info }

func (e *endpoint) Address() []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, e.net.id), uint64(e.index))
}

func (e *endpoint) Connect(address []byte) (transport.Peer, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	if len(address) != 16 || binary.LittleEndian.Uint64(address) != n.id ||
		binary.LittleEndian.Uint64(address[8:]) >= uint64(n.opened) {
		return 0, fmt.Errorf("connect: %x is not an address on this network", address)
	}
	to := n.endpoints[binary.LittleEndian.Uint64(address[8:])]
	if e.links[to] == nil {
		e.links[to] = &link{to: to}
	}
	e.peers = append(e.peers, e.links[to])
	return transport.Peer(len(e.peers) - 1), nil
}

func (e *endpoint) Register(bytes []byte) (transport.Region, error) { return e.register(bytes, false) }

func (e *endpoint) register(bytes []byte, onGPU bool) (transport.Region, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	if len(bytes) == 0 {
		return nil, memreg.ErrEmpty
	}
	key := transport.Key{Base: n.rng.Uint64() >> 2, Token: n.rng.Uint64(), Length: uint64(len(bytes))}
	m := &memory{bytes: bytes, base: key.Base, onGPU: onGPU}
	e.exposed[key.Token] = m
	return e.regions.Add(key, m), nil
}

func (e *endpoint) deregister(r *region) error {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	delete(e.exposed, r.Key().Token)
	r.Handle.bytes = nil
	return nil
}

func (e *endpoint) Post(ops []transport.Op) (int, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	for i := range ops {
		op := &ops[i]
		if err := e.check(op); err != nil {
			return i, err
		}
		if e.full(op) || n.rng.Float64() < n.opt.RefuseRate {
			return i, nil
		}
		f := n.newFlight(e, op)
		if op.Kind == transport.Recv {
			e.recvs = append(e.recvs, f)
			e.updateBusy()
		} else {
			f.launch(e.peers[op.Peer])
		}
	}
	return len(ops), nil
}

func (e *endpoint) check(op *transport.Op) error {
	local, err := e.regions.Local(op.Local)
	if err != nil {
		return err
	}
	if err := opcheck.Op(op, local.Length(), len(e.peers), &e.net.info); err != nil {
		return err
	}
	if op.Kind != transport.Recv {
		if to := e.peers[op.Peer].to; to.lost == nil && to.links[e] == nil {
			return fmt.Errorf("endpoint %d has not connected to endpoint %d yet", to.index, e.index)
		}
	}
	return nil
}

func (e *endpoint) full(op *transport.Op) bool {
	if op.Kind == transport.Recv {
		return len(e.recvs) >= recvDepth
	}
	return e.peers[op.Peer].underWay >= linkDepth
}

func (e *endpoint) Poll(out []transport.Completion) (int, error) {
	if !e.busy.Load() {
		return 0, nil
	}
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	now := n.now()
	if !e.held {
		e.match()
		for moved := uint64(0); moved < bytesPerPoll && e.inbound.ready(now); {
			moved += e.advance()
		}
	}
	count := 0
	for ; count < len(out) && e.done.ready(now); count++ {
		out[count] = e.done.pop().report()
	}
	e.updateBusy()
	return count, nil
}

func (e *endpoint) updateBusy() {
	arrivals := len(e.inbound) > 0 || len(e.waiting) > 0 && len(e.recvs) > 0
	e.busy.Store(e.closed || len(e.done) > 0 || arrivals && !e.held)
}

// cutOff fails everything that is on its way to e, now or later.
func (e *endpoint) cutOff(reason error) {
	e.lost = reason
	for len(e.inbound) > 0 {
		e.inbound.pop().finish(reason)
	}
	for _, f := range e.waiting {
		f.finish(reason)
	}
	e.waiting = nil
}

func (e *endpoint) Close() error {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	e.closed = true
	e.cutOff(fmt.Errorf("%w: endpoint %d was closed", errs.ErrPeerLost, e.index))
	for _, m := range e.exposed {
		m.bytes = nil
	}
	e.exposed, e.recvs, e.done, e.copies = nil, nil, nil, nil
	e.updateBusy()
	return nil
}
