//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/stall"
)

const (
	slotCount   = 512     // operations in flight, receives apart
	slotPieces  = 2       // work requests in flight for each
	recvDepth   = 256     // receives posted on each lane
	linkDepth   = 128     // an RC send queue
	inlineSize  = 128     // asked of RC queue pairs
	queueMemory = 1 << 20 // about what an endpoint's own queues lock
)

// timing says when a peer counts as lost.
type timing struct {
	ackTimeout uint8         // each of RC's 7 tries lasts 4.096 µs << ackTimeout
	patience   time.Duration // for the answer to a hello, which needs the peer to poll
}

var defaultTiming = timing{ackTimeout: 18, patience: time.Minute}

type endpoint struct {
	*port
	timing
	closed bool

	peers   []*remote // by number; an address connected twice appears twice
	remotes map[uint64]*remote
	handles map[route]*C.struct_ibv_ah
	pairs   []*C.struct_ibv_qp
	shared  [lanes]*C.struct_ibv_srq // RC
	srd     [lanes]queuePair
	greeter greeter // RC

	abandoned stall.Abandoned

	regions map[*region]struct{}
	locked  uint64  // bytes of host memory in them
	spare   *region // holds hellos, and stands in for the local region of an empty operation

	slots     []slot
	free      []*slot
	recvs     []recv
	freeRecvs []uint16
	active    []*link // may have something to post
	batched   int     // requests in c.requests
	done      []transport.Completion
	taken     int   // of done
	broken    error // the endpoint's own queues have failed
}

// remote is a connected endpoint.
type remote struct {
	address
	number transport.Peer
	ah     *C.struct_ibv_ah // for RC, made with the first hello
	links  [lanes]link
}

// Open returns an endpoint with a device context of its own, so endpoints share no lock or queue.
// The error matches errs.ErrNotSupported if the library or a usable port is missing.
func Open(cfg Config) (transport.Endpoint, error) {
	e := &endpoint{
		timing:  defaultTiming,
		remotes: map[uint64]*remote{},
		handles: map[route]*C.struct_ibv_ah{},
		regions: map[*region]struct{}{},
	}
	if err := scan(cfg, func(p *port) bool { e.port = p; return false }); err != nil {
		if cfg.Device != "" {
			return nil, fmt.Errorf("open verbs:%.80s: %w", cfg.Device, err)
		}
		return nil, fmt.Errorf("open verbs: %w", err)
	}
	if err := e.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("open verbs:%s: %w", e.info.Device, memlock.Explain(err, queueMemory)), e.Close())
	}
	return e, nil
}

func (e *endpoint) isSRD() bool { return e.c.srd != 0 }

func (e *endpoint) start() (err error) {
	e.self.ID, e.self.QKey = rand.Uint64(), 1<<16+rand.Uint32N(1<<30)

	// The completion queue holds all that can be in flight, so it cannot overrun. Sends count twice:
	// a broken connection's slots are used again while its flushed requests are still in the queue.
	others := int(lanes)*e.info.RecvDepth + 2*helloDepth
	slots := min(slotCount, (e.maxCQ-others)/(2*slotPieces))
	if e.isSRD() { // all peers share its send queues
		slots = min(slots, e.maxSends/slotPieces)
	}
	if slots < 1 {
		return fmt.Errorf("its queues are too short: %d completions and %d sends", e.maxCQ, e.maxSends)
	}
	var step *C.char
	if rc := C.vb_start(e.c, C.int(2*slotPieces*slots+others), &step); rc != 0 {
		return check(C.GoString(step), rc)
	}
	e.makeSlots(slots)
	e.greeter.memory = make([]byte, 2*helloDepth*helloRoom)
	if e.spare, err = e.register(e.greeter.memory); err != nil {
		return err
	}
	if e.isSRD() {
		err = e.startSRD()
	} else {
		err = e.startRC()
	}
	if err != nil {
		return err
	}
	for range e.info.RecvDepth {
		e.expectNotice()
	}
	e.submit()
	return e.broken
}

func (e *endpoint) Info() transport.Info { return e.info }

func (e *endpoint) Address() []byte { return encode(addressMagic, e.self) }

func (e *endpoint) Connect(data []byte) (transport.Peer, error) {
	if e.closed {
		return 0, errClosed
	}
	number := transport.Peer(len(e.peers))
	r, err := e.meet(data, number)
	if err != nil {
		return 0, fmt.Errorf("connect %s to peer %d: %w", e.info.Device, number, err)
	}
	e.peers = append(e.peers, r)
	return number, nil
}

func (e *endpoint) meet(data []byte, number transport.Peer) (*remote, error) {
	a, err := parseAddress(data)
	if err != nil {
		return nil, err
	}
	if err := e.self.reaches(&a); err != nil {
		return nil, err
	}
	if r := e.remotes[a.ID]; r != nil {
		if r.address != a {
			return nil, fmt.Errorf("the address is a damaged copy of peer %d's", r.number)
		}
		return r, nil
	}
	r := &remote{address: a, number: number}
	for i := range lanes {
		r.links[i] = link{remote: r, lane: i}
	}
	if e.isSRD() {
		// EFA refuses the writes and reads of a peer for which it has no handle, so this cannot wait.
		if err := e.findHandle(r); err != nil {
			return nil, err
		}
		for i := range r.links {
			l := &r.links[i]
			l.queuePair, l.ready = e.srd[i], true
		}
	}
	e.remotes[a.ID] = r
	return r, nil
}

// Idle implements transport.Idler.
func (e *endpoint) Idle() idle.Fabric {
	if e.closed || len(e.abandoned) > 0 {
		return idle.Fabric{FD: -1}
	}
	idle := idle.Fabric{Probe: C.vb_probe, Arg: unsafe.Pointer(e.c), FD: -1}
	switch {
	case len(e.done) > 0 || e.broken != nil:
		C.vb_wake_in(e.c, 0)
	case len(e.greeter.asking) > 0:
		C.vb_wake_in(e.c, C.int64_t(time.Until(e.greeter.due)))
	default:
		if e.c.wake_at = 0; e.c.channel != nil {
			idle.FD = int(e.c.channel.fd)
		}
	}
	return idle
}

func (e *endpoint) Close() (err error) {
	if e.closed {
		return nil
	}
	e.closed = true
	for _, qp := range e.pairs {
		err = errors.Join(err, check("ibv_destroy_qp", C.vb_destroy_qp(e.c, qp)))
	}
	for _, srq := range e.shared {
		if srq != nil {
			err = errors.Join(err, check("ibv_destroy_srq", C.vb_destroy_srq(e.c, srq)))
		}
	}
	for _, ah := range e.handles {
		err = errors.Join(err, check("ibv_destroy_ah", C.vb_destroy_ah(e.c, ah)))
	}
	for r := range e.regions {
		err = errors.Join(err, r.Close())
	}
	err = errors.Join(err, e.close())
	e.c, e.regions = nil, nil
	if err != nil {
		return fmt.Errorf("close verbs:%s: %w", e.info.Device, err)
	}
	return nil
}
