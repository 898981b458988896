package reorder

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

const (
	recvDepth = 256
	linkDepth = 1024 // operations under way from one endpoint to another
)

var errClosed = fmt.Errorf("the endpoint is %w", errs.ErrClosed)

type endpoint struct {
	net   *Network
	index int
	busy  atomic.Bool // false lets Poll return without the lock

	peers   []*link
	links   map[*endpoint]*link
	regions map[uint64]*region // by token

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

type region struct {
	owner  *endpoint
	key    transport.Key
	memory []byte // nil once closed
	onGPU  bool
}

func (r *region) Key() transport.Key { return r.key }

func (r *region) Close() error {
	r.owner.net.mu.Lock()
	defer r.owner.net.mu.Unlock()
	delete(r.owner.regions, r.key.Token)
	r.memory = nil
	return nil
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
		return 0, errClosed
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

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.closed {
		return nil, errClosed
	}
	if len(memory) == 0 {
		return nil, errors.New("register: the memory is empty")
	}
	key := transport.Key{Base: n.rng.Uint64() >> 2, Token: n.rng.Uint64(), Length: uint64(len(memory))}
	r := &region{owner: e, key: key, memory: memory}
	e.regions[key.Token] = r
	return r, nil
}

func (e *endpoint) Post(ops []transport.Op) (int, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.closed {
		return 0, errClosed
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
	var size uint64
	if op.Local != nil {
		r, ok := op.Local.(*region)
		if !ok || r.owner != e {
			return opcheck.ErrForeignRegion
		}
		if r.memory == nil {
			return opcheck.ErrClosedRegion
		}
		size = r.key.Length
	}
	if err := opcheck.Op(op, size, len(e.peers), &e.net.info); err != nil {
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
		return 0, errClosed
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
	for _, r := range e.regions {
		r.memory = nil
	}
	e.regions, e.recvs, e.done, e.copies = nil, nil, nil, nil
	e.updateBusy()
	return nil
}
