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
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

// endpoint implements transport.Endpoint on one reliable-datagram endpoint of libfabric. Its data
// path is in post.go and poll.go.
type endpoint struct {
	c        *C.struct_wr_endpoint
	closed   bool
	provider *provider
	offers   *offers
	offer    *C.struct_fi_info // the one in use
	info     transport.Info
	name     []byte // the provider's address for this endpoint
	memory   registrar
	shm      *shmState // nil on other providers

	peers     []peer
	abandoned stall.Abandoned

	slots   slotTable
	batch   int              // how many operations to prepare for one call into C
	recvs   []C.struct_wr_op // by slot; kept only where a peer's immediate data may use up a receive
	reposts []uint16         // slots of receives so used
	watched int              // completions until Idle's descriptor is closed
}

type peer struct {
	address    C.fi_addr_t
	abandoned  bool           // and its grace period is over
	mayConnect bool           // on verbs, until an operation to it has succeeded
	closed     *atomic.Uint32 // on shm, the flag that the peer sets when it closes; otherwise nil
	file       string         // on shm, the peer's
	trace      socketTrace    // on tcp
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
		c:        (*C.struct_wr_endpoint)(C.calloc(1, C.sizeof_struct_wr_endpoint)),
		provider: o.provider,
		offers:   o,
		offer:    o.entries[0],
		info:     o.provider.describe(o.entries[0]),
		batch:    C.WR_BATCH,
	}
	e.memory = newRegistrar(e.c, e.provider, e.offer, e.info)
	if err := e.start(cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s on %s: %w", e.info.Transport, e.info.Device, rlimit.Diagnose(err)), e.Close())
	}
	return e, nil
}

func (e *endpoint) start(cfg Config) error {
	tx, rx := e.offer.tx_attr, e.offer.rx_attr
	tx.size, rx.size = min(tx.size, maxDepth), C.size_t(e.info.RecvDepth)
	transmits := int(tx.size)
	reserve := transmits / 8
	if e.nativeTCP() { // it queues for each connection, without limit
		reserve = maxDepth
		transmits += reserve
	}
	if e.info.Provider == "shm" {
		sweepShm()
		if err := tryShmFile(); err != nil {
			return fmt.Errorf("make the provider's shared memory, which counts as a file: %w", rlimit.Explain(err))
		}
	}
	e.c.options = e.options(cfg, transmits+e.info.RecvDepth)
	var step *C.char
	var rc C.int
	metFileLimit := rlimit.GrowFiles(func() {
		keepingSignals(func() { rc = C.wr_open(e.c, e.offer, &step) })
	})
	if rc != 0 {
		var err error = &Error{Op: C.GoString(step), Code: int(-rc)}
		if metFileLimit {
			err = fmt.Errorf("make the provider's shared memory, which counts as a file: %w", err)
		}
		return e.memory.withLockLimit(err, 0)
	}
	e.info.MaxSend = min(uint64(e.c.limits.max_send), math.MaxInt64)
	e.info.MaxTransfer = min(uint64(e.c.limits.max_rma), math.MaxInt64)
	e.slots = newSlotTable(e.c.contexts, transmits, int(rx.size), reserve)
	// FI_EFA_USE_UNSOLICITED_WRITE_RECV=0 makes notices use up receives, whatever the mode says.
	if e.immediateUsesReceive() || e.provider.isEFADirect() {
		e.recvs = make([]C.struct_wr_op, rx.size)
		e.reposts = make([]uint16, 0, rx.size)
	}

	name := make([]byte, 512)
	length := C.size_t(len(name))
	if rc := C.wr_name(e.c, unsafe.Pointer(&name[0]), &length); rc != 0 {
		return &Error{Op: "fi_getname", Code: int(-rc)}
	}
	e.name = name[:length]

	if err := e.memory.start(); err != nil {
		return err
	}
	if e.info.Provider == "shm" {
		return e.startShm()
	}
	return nil
}

func (e *endpoint) options(cfg Config, slots int) C.struct_wr_options {
	completions := 2 * slots // as many again for notices; beyond that these providers queue them elsewhere
	if e.provider.isEFA() {
		completions = efaCompletions
	}
	return C.struct_wr_options{
		slots: C.size_t(slots), completions: C.size_t(completions),
		unsolicited: C.bool(cfg.allowsUnsolicited() && !e.immediateUsesReceive()),
		// Up to libfabric 2.6, the efa fabric may queue an operation with its FI_MORE, post it later, and
		// never ring the doorbell. The other providers ignore the flag.
		one_doorbell: C.bool(e.provider.isEFADirect()),
	}
}

func (e *endpoint) immediateUsesReceive() bool {
	return (e.offer.mode|e.offer.rx_attr.mode)&C.FI_RX_CQ_DATA != 0
}

func (e *endpoint) Info() transport.Info { return e.info }

// nativeTCP reports whether the provider is a TCP one that works without the rxm layer.
func (e *endpoint) nativeTCP() bool { return e.info.Provider == "tcp" || e.info.Provider == "net" }

// tag starts every address and names the provider, because a provider does not check the addresses
// that it is given.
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
		return 0, opcheck.ErrClosedEndpoint
	}
	name, err := e.parseAddress(address)
	if err != nil {
		return 0, fmt.Errorf("connect: %w", err)
	}
	p := peer{mayConnect: e.provider.name == "verbs"}
	if e.shm != nil {
		p.file = shmFile(name)
		name, p.closed, err = e.linkShm(name)
		if err != nil {
			return 0, fmt.Errorf("connect: %w", rlimit.Explain(err))
		}
	}
	var inserted C.fi_addr_t
	if rc := C.wr_insert(e.c, unsafe.Pointer(&name[0]), &inserted); rc != 0 {
		return 0, rlimit.Diagnose(&Error{Op: fmt.Sprintf("connect peer %d: fi_av_insert", len(e.peers)), Code: int(-rc)})
	}
	p.address = inserted
	if e.provider.bindsIP {
		p.trace = newSocketTrace(name)
	}
	e.peers = append(e.peers, p)
	e.slots.addPeer()
	return transport.Peer(len(e.peers) - 1), nil
}
