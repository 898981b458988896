//go:build !nofabric

package fabric

/*
#include <stdlib.h>
#include "endpoint.h"
*/
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/stall"
)

// closeGrace bounds how long Close polls, on providers that cannot safely abandon operations.
const closeGrace = 100 * time.Millisecond

var errClosed = fmt.Errorf("the endpoint is %w", errs.ErrClosed)

type endpoint struct {
	c      *C.struct_wr_endpoint
	closed bool
	offers *offers
	offer  *C.struct_fi_info // the one in use
	info   transport.Info
	name   []byte // the provider's address for this endpoint
	peers  []peer

	regions map[*region]struct{}
	spare   *region // stands in for the local region of an empty operation

	batch          int // how many operations to prepare for one call into C
	slots          []slot
	freeTx, freeRx []uint16
	reserve        int              // of freeTx, for peers with nothing in flight
	recvs          []C.struct_wr_op // by slot; kept only where immediate data uses up a receive
	reposts        []uint16         // slots of receives so used

	shm       *shmState // nil on other providers
	abandoned stall.Abandoned
	watched   int // completions until Idle's descriptor is closed
}

type peer struct {
	address   C.fi_addr_t
	inFlight  int
	closed    *atomic.Uint32 // set by the peer itself; nil if the provider notices on its own
	file      string         // on shm
	abandoned bool           // and its grace is over
	untried   bool           // on verbs, until an operation to it has succeeded
	trace     trace
}

// Open returns an endpoint with a domain of its own, so endpoints share no lock or queue.
// The error matches errs.ErrNotSupported if the library, the provider or its hardware is missing.
func Open(cfg Config) (transport.Endpoint, error) {
	e, err := open(cfg)
	if err != nil {
		return nil, err
	}
	return e, nil
}

func open(cfg Config) (*endpoint, error) {
	o, err := find(cfg)
	if err != nil {
		return nil, fmt.Errorf("open fabric:%s: %w", cfg.Provider, err)
	}
	e := &endpoint{
		c:       (*C.struct_wr_endpoint)(C.calloc(1, C.sizeof_struct_wr_endpoint)),
		offers:  o,
		offer:   o.entries[0],
		info:    o.provider.describe(o.entries[0]),
		regions: map[*region]struct{}{},
	}
	if err := e.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s on %s: %w", e.info.Transport, e.info.Device, rlimit.Diagnose(err)), e.Close())
	}
	return e, nil
}

func (e *endpoint) start() error {
	tx, rx := e.offer.tx_attr, e.offer.rx_attr
	tx.size, rx.size = min(tx.size, maxDepth), min(rx.size, maxDepth)
	transmits := int(tx.size)
	if e.reserve = transmits / 8; e.nativeTCP() { // it queues for each connection, without limit
		e.reserve = maxDepth
		transmits += e.reserve
	}
	if e.info.Provider == "shm" {
		sweepShm()
	}
	var step *C.char
	var rc C.int
	metFileLimit := rlimit.GrowFiles(func() {
		keepingSignals(func() { rc = C.wr_open(e.c, e.offer, C.size_t(transmits)+rx.size, &step) })
	})
	if rc != 0 {
		var err error = &Error{Op: C.GoString(step), Code: int(-rc)}
		if metFileLimit {
			err = fmt.Errorf("make the provider's shared memory, which counts as a file: %w", err)
		}
		return e.withLockLimit(err, 0)
	}
	e.info.MaxSend = min(uint64(e.c.max_send), math.MaxInt64)
	e.info.MaxTransfer = min(uint64(e.c.max_rma), math.MaxInt64)
	e.makeSlots(transmits, int(rx.size))

	name := make([]byte, 512)
	length := C.size_t(len(name))
	if rc := C.wr_name(e.c, unsafe.Pointer(&name[0]), &length); rc != 0 {
		return &Error{Op: "fi_getname", Code: int(-rc)}
	}
	e.name = name[:length]

	var err error
	if e.spare, err = e.register(make([]byte, 8)); err != nil {
		return err
	}
	if e.info.Provider == "shm" {
		return e.startShm()
	}
	return nil
}

func (e *endpoint) Info() transport.Info { return e.info }

func (e *endpoint) nativeTCP() bool { return e.info.Provider == "tcp" || e.info.Provider == "net" }

// watchFor is how many completions after Idle its descriptor is closed, as it slows every packet.
const watchFor = 32

// Idle implements transport.Idler.
func (e *endpoint) Idle() idle.Fabric {
	if e.closed || len(e.abandoned) > 0 {
		return idle.Fabric{FD: -1}
	}
	idle := idle.Fabric{Probe: C.wr_probe, Arg: unsafe.Pointer(e.c), FD: -1}
	if e.nativeTCP() {
		idle.FD, e.watched = int(C.wr_watch(e.c)), watchFor
	}
	return idle
}

// tag starts every address, since providers trust what they are given.
func (e *endpoint) tag() string { return e.info.Transport + " (" + e.info.Provider + ")" }

func (e *endpoint) Address() []byte { return slices.Concat([]byte(e.tag()), []byte{0}, e.name) }

// parseAddress returns the provider's part of a peer's address.
func (e *endpoint) parseAddress(address []byte) ([]byte, error) {
	tag, name, found := bytes.Cut(address, []byte{0})
	if !found || !bytes.HasPrefix(tag, []byte("fabric:")) {
		return nil, fmt.Errorf("these %d bytes are not the address of a libfabric endpoint", len(address))
	}
	if string(tag) != e.tag() {
		return nil, fmt.Errorf("the peer uses %.64q, but this endpoint uses %q", tag, e.tag())
	}
	valid := len(name) == len(e.name)
	switch {
	case e.shm != nil:
		valid = shmName.Match(name)
	case isSockaddr(e.offer):
		valid = valid && bytes.Equal(name[:2], e.name[:2]) // the address family
	}
	if !valid {
		return nil, errors.New("the peer's address is damaged, or of another IP version")
	}
	return name, nil
}

func (e *endpoint) Connect(address []byte) (transport.Peer, error) {
	if e.closed {
		return 0, errClosed
	}
	name, err := e.parseAddress(address)
	if err != nil {
		return 0, fmt.Errorf("connect: %w", err)
	}
	p := peer{untried: e.offers.provider.name == "verbs"}
	if e.shm != nil {
		p.file = shmFile(name)
		if name, p.closed, err = e.linkShm(name); err != nil {
			return 0, fmt.Errorf("connect: %w", rlimit.Explain(err))
		}
	}
	var inserted C.fi_addr_t
	if rc := C.wr_insert(e.c, unsafe.Pointer(&name[0]), &inserted); rc != 0 {
		return 0, rlimit.Diagnose(&Error{Op: fmt.Sprintf("connect peer %d: fi_av_insert", len(e.peers)), Code: int(-rc)})
	}
	if p.address = inserted; e.offers.provider.bindsIP {
		p.trace = newTrace(name)
	}
	e.peers = append(e.peers, p)
	return transport.Peer(len(e.peers) - 1), nil
}

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	if e.shm != nil {
		return e.closeShm()
	}
	if e.spare != nil && strings.HasSuffix(e.info.Provider, "ofi_rxm") && !e.settleRxm() {
		// Without its regions the endpoint can reach no memory of ours, so it is left open.
		e.closed = true
		return e.closeRegions()
	}
	e.closed = true
	sockets := e.ownSockets()
	var err error
	// Operations must stop before their regions go, unless the regions are bound to the endpoint.
	if !e.mrMode(C.FI_MR_ENDPOINT) {
		if rc := C.wr_stop(e.c); rc != 0 {
			err = &Error{Op: "close the endpoint", Code: int(-rc)}
		}
	}
	if err = errors.Join(err, e.closeRegions(), e.release()); err != nil {
		return err
	}
	return closeLeftovers(sockets)
}

// settleRxm reports whether the provider's endpoint can be closed. rxm frees a connection and then
// handles the completions left on it, which crashes if one of them calls for an answer.
func (e *endpoint) settleRxm() bool {
	for i, s := range e.slots {
		if s.kind == transport.Recv {
			C.wr_cancel(e.c, C.int(i))
		}
	}
	return e.settle(func() bool { return len(e.freeRx)+len(e.freeTx) == len(e.slots) })
}

// settle polls until the endpoint has fallen quiet and is done, and reports whether that was within closeGrace.
func (e *endpoint) settle(done func() bool) bool {
	var discard [64]transport.Completion
	start := time.Now()
	for active := start; ; {
		before := time.Now()
		n, err := e.Poll(discard[:])
		switch {
		case err != nil || before.Sub(start) > closeGrace:
			return false
		case n > 0:
			active = time.Now()
		case before.Sub(active) > time.Millisecond && done():
			return true
		default:
			time.Sleep(50 * time.Microsecond)
		}
	}
}

// release frees all that is left of a closed endpoint.
func (e *endpoint) release() error {
	rc := C.wr_close(e.c)
	C.free(unsafe.Pointer(e.c))
	e.offers.free()
	e.c, e.offers, e.offer = nil, nil, nil
	if rc != 0 {
		return &Error{Op: "close the endpoint", Code: int(-rc)}
	}
	return nil
}

func (e *endpoint) mrMode(bit C.int) bool { return e.offer.domain_attr.mr_mode&bit != 0 }
