//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/memreg"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

const (
	slotCount     = 512     // operations in flight, not counting receives
	slotFragments = 2       // work requests in flight for each of them
	queueMemory   = 2 << 20 // about what an endpoint's own queues lock

	// The most receives of each qpRole. Drivers add a spare entry and round up to a power of two.
	maxRecvDepth   = 1<<12 - 1
	maxNoticeDepth = 1<<13 - 1
)

// The requests of all the slots fit in one batch, so each queue pair's are posted in one call.
const _ = uint(C.VB_REQUESTS - slotCount*slotFragments)

// endpoint implements transport.Endpoint on one port. Its data path is in post.go and poll.go.
type endpoint struct {
	*port
	queues    *queues
	handshake handshaker // used only with RC
	closed    bool
	broken    error // the endpoint's own queues have failed
	log       *slog.Logger

	background sync.WaitGroup  // the goroutines that set up connections and read events
	lifetime   context.Context // theirs, which Close ends
	end        context.CancelFunc
	mail       mailbox

	peers     []*peer // by number; an address connected twice appears twice
	peersByID map[uint64]*peer
	abandoned stall.Abandoned

	regions memreg.Table[registration]
	scratch registration // of the handshake's buffers; it also serves work requests that carry no bytes

	slots     slotPool
	receives  receivePool
	active    []*connection // may have something to post
	batched   int           // work requests in c.requests
	done      []transport.Completion
	delivered int // how many of done Poll has returned
}

// Open returns an endpoint with a device context of its own, so endpoints share no lock or queue.
// The error matches errs.ErrNotSupported if the library or a usable port is missing.
func Open(cfg Config) (transport.Endpoint, error) {
	e := &endpoint{peersByID: map[uint64]*peer{}}
	err := scan(cfg, func(p *port) bool {
		e.port = p
		return false
	})
	if err != nil {
		if cfg.Device != "" {
			return nil, fmt.Errorf("open verbs:%.80s: %w", cfg.Device, err)
		}
		return nil, fmt.Errorf("open verbs: %w", err)
	}
	e.log = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)).With("device", e.info.Device)
	e.lifetime, e.end = context.WithCancel(context.Background())
	e.mail.full = (*uint32)(&e.c.mail)
	e.queues = newQueues(e.port)
	e.handshake = newHandshaker(e)
	e.regions.Deregister = e.deregister
	if err := e.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("open verbs:%s: %w", e.info.Device, memlock.Explain(err, queueMemory)), e.Close())
	}
	return e, nil
}

// start creates the endpoint's queues, and posts its own receives.
func (e *endpoint) start() error {
	e.self.ID, e.self.QKey = rand.Uint64(), 1<<16+rand.Uint32N(1<<30)

	// The completion queue holds all that can be in flight, so it cannot overrun. Sends count twice:
	// a broken connection's slots are used again while its flushed requests are still in the queue.
	others := e.info.RecvDepth + e.noticeDepth + 2*helloDepth
	slots := min(slotCount, (e.maxCQ-others)/(2*slotFragments))
	if e.isSRD() { // all peers share its send queues
		slots = min(slots, e.maxSends/slotFragments)
	}
	if slots < 1 {
		return fmt.Errorf("its queues are too short: %d completions and %d sends", e.maxCQ, e.maxSends)
	}
	var step *C.char
	if rc := C.vb_start(e.c, C.int(2*slotFragments*slots+others), &step); rc != 0 {
		return check(C.GoString(step), rc)
	}
	e.slots, e.receives = newSlotPool(slots), newReceivePool(e.info.RecvDepth)
	e.active = make([]*connection, 0, slots)
	e.done = make([]transport.Completion, 0, slots+C.VB_BATCH)

	scratch, err := e.registerHost(e.handshake.buffers)
	if err != nil {
		return err
	}
	e.scratch = scratch.Handle
	if e.isSRD() {
		err = e.queues.startSRD(slotFragments * slots)
	} else {
		err = e.startRC()
	}
	if err != nil {
		return err
	}
	for range e.noticeDepth {
		e.postNoticeReceive()
	}
	e.submit()
	return errors.Join(e.broken, e.watchEvents())
}

func (e *endpoint) startRC() error {
	if err := e.queues.createSharedReceiveQueues(); err != nil {
		return err
	}
	return e.handshake.start()
}

func (e *endpoint) Info() transport.Info { return e.info }

func (e *endpoint) Address() []byte { return encode(addressMagic, e.self) }

func (e *endpoint) Connect(data []byte) (transport.Peer, error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	number := transport.Peer(len(e.peers))
	p, err := e.peerAt(data, number)
	if err != nil {
		return 0, fmt.Errorf("connect %s to peer %d: %w", e.info.Device, number, err)
	}
	e.peers = append(e.peers, p)
	return number, nil
}

// peerAt returns the peer that has an encoded address. If there is none yet, it makes one with that number.
func (e *endpoint) peerAt(data []byte, number transport.Peer) (*peer, error) {
	a, err := parseAddress(data)
	if err != nil {
		return nil, err
	}
	if err := e.self.reaches(&a); err != nil {
		return nil, err
	}
	if p := e.peersByID[a.ID]; p != nil {
		if p.address != a {
			return nil, fmt.Errorf("the address is a damaged copy of peer %d's", p.number)
		}
		return p, nil
	}
	p := &peer{address: a, number: number}
	if e.isSRD() {
		// EFA refuses the writes and reads of a peer for which it has no address handle, so this cannot wait.
		p.ah, err = e.queues.addressHandle(&a)
		if err != nil {
			return nil, err
		}
		for role := range qpRoles {
			c := p.connection(uint8(role))
			c.queuePair, c.state = e.queues.srd[role], established
		}
	}
	e.peersByID[a.ID] = p
	return p, nil
}

// Idle implements transport.Idler.
func (e *endpoint) Idle() idle.Fabric {
	if e.closed || len(e.abandoned) > 0 {
		return idle.Nothing.Fabric
	}
	watch := idle.Fabric{Probe: C.vb_probe, Arg: unsafe.Pointer(e.c), FD: -1}
	switch {
	case len(e.done) > 0 || e.broken != nil:
		C.vb_wake_in(e.c, 0)
	case len(e.handshake.pending) > 0:
		C.vb_wake_in(e.c, C.int64_t(time.Until(e.handshake.due)))
	default:
		e.c.wake_at = 0
		if e.c.channel != nil && e.handshake.setUps == 0 { // only the probe sees a set-up end
			watch.FD = int(e.c.channel.fd)
		}
	}
	return watch
}

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	e.end()
	e.background.Wait()
	err := errors.Join(e.queues.destroy(), e.regions.CloseAll(), e.close())
	e.c = nil
	if err != nil {
		return fmt.Errorf("close verbs:%s: %w", e.info.Device, err)
	}
	return nil
}
