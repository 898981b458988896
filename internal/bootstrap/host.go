package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/accept"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// handshakeTime is how long a client may take to prove itself. A guest that is too slow tries again.
const handshakeTime = 10 * time.Second

// ownDescriptors is the least that rank 0 needs beside one for each rank: the standard streams, Go's
// poller, and the mesh's listener and connections.
const ownDescriptors = 8

// Why a job did not start.
const (
	causeTimeout = iota
	causeLost
	causeMismatch
)

// abortError gives the same error on every rank.
func abortError(cause uint64, rank int, reason string) error {
	switch cause {
	case causeTimeout:
		return late(rank, reason)
	case causeLost:
		return lost(rank, reason)
	}
	return &errs.PeerError{Rank: rank, Err: fmt.Errorf("%w: %s", errs.ErrMismatch, reason)}
}

// host is rank 0's side of the rendezvous.
type host struct {
	Options
	place    place
	listener *net.TCPListener
	server   *accept.Server // of the listener
	hellos   helloLog
	tokenOf  func(rank uint64) string
	board    *board
	self     *member
	decided  chan struct{} // closed when the job starts or fails to

	mu      sync.Mutex
	links   map[int]*link // by rank; fixed once decided
	hosts   []string      // by rank
	refusal string        // the last guest turned away, which may explain a timeout
	err     error         // why the job did not start

	acceptErr error // why the listener has failed, unless a guest has been seated since
	warnOnce  sync.Once

	features uint64 // that all who are seated offer
	older    int    // a rank that offers fewer than this build

	// For the mesh, once all are seated.
	door   *net.TCPListener
	key    string
	doors  []netip.AddrPort // by rank
	closed int              // how many of those are not yet known
	roster roster
}

func hostJob(ctx context.Context, o Options, here place) (Group, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Rendezvous)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%w (is another process rank 0 too?)", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%w (rank 0 must run on the rendezvous host)", err)
	case err != nil:
		return nil, err
	}
	return hostAt(ctx, o, here, listener.(*net.TCPListener), only(o.Token))
}

// hostAt gathers the job at a listener, which it closes.
func hostAt(ctx context.Context, o Options, here place, listener *net.TCPListener, tokenOf func(uint64) string) (Group, error) {
	h := &host{
		Options: o, place: here, listener: listener, server: accept.New(listener), tokenOf: tokenOf, features: ourFeatures,
		board: newBoard(o.Size), decided: make(chan struct{}), links: make(map[int]*link), hosts: make([]string, o.Size),
	}
	h.hosts[0] = here.host
	h.self = h.board.seatLocal(0)
	h.self.release = h.closeLinks

	greeting, dismiss := context.WithCancel(context.Background())
	var greeters sync.WaitGroup
	greeters.Go(func() {
		h.server.Serve(func(conn *accept.Conn) {
			if !h.greet(greeting, conn) {
				_ = conn.Close()
			}
		}, h.acceptFailed)
	})
	select {
	case <-h.decided:
	case <-ctx.Done():
		h.beforeStart(func() {
			if expired(ctx) {
				h.timeOut()
				return
			}
			h.abort(causeLost, 0, "it stopped waiting for the job to start")
			h.err = ctx.Err()
		})
	}
	dismiss()
	greeters.Wait()
	if !h.started() {
		if h.closeLinks(); h.door != nil {
			_ = h.door.Close()
		}
		return nil, h.err
	}
	if h.self.meshed {
		return newMesh(h.self, o, h.roster, h.key, h.door).start()
	}
	o.log().Warn("a PE is of an older build, so this job notices no silent PE, and no loss once rank 0 has gone", "peer", h.older)
	return h.self, nil
}

// beforeStart runs f under the lock if the job is still gathering, and says whether it did.
func (h *host) beforeStart(f func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-h.decided:
		return false
	default:
		f()
		return true
	}
}

// acceptFailed keeps the error, to explain a timeout. The job goes on gathering, since descriptors may
// come free, unless the limit on them is too low for a job of this size.
func (h *host) acceptFailed(err error) {
	if need := h.Size + ownDescriptors; errors.Is(err, syscall.EMFILE) && need > rlimit.Descriptors() {
		err = fmt.Errorf("a job of %d needs %d descriptors or more on rank 0: %w", h.Size, need, err)
		h.beforeStart(func() {
			h.abort(causeLost, 0, err.Error())
			h.err = err
		})
		return
	}
	if h.beforeStart(func() { h.acceptErr = err }) {
		h.warnOnce.Do(func() { h.log().Warn("cannot accept connections at the rendezvous, and will keep trying", "why", err) })
	}
}

// greet examines one client, and says whether it got a seat.
func (h *host) greet(ctx context.Context, conn *accept.Conn) (seated bool) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	hello, err := readMessage(conn, smallFrame)
	if err != nil {
		return false
	}
	if h.hellos.authentic(hello, h.tokenOf) {
		conn.Trust()
	}
	c, proof, err := challenge(conn, hello, h.tokenOf)
	if !keep() {
		return false
	}
	// A verdict is too small to block on a connection that has carried only the challenge.
	pronounce := func(verdict uint64, reason string) { _, _ = conn.Write(verdictFrame(verdict, proof, reason)) }
	h.beforeStart(func() {
		if errors.Is(err, errWrongToken) {
			h.refusal = fmt.Sprintf("a process at %s had the wrong token", conn.RemoteAddr())
			pronounce(verdictWrongToken, "")
		} else if err == nil && conn.Trust() {
			seated = h.judge(conn.Conn.(*net.TCPConn), c, pronounce)
		}
	})
	return seated
}

// judge seats a guest that holds the token, or turns it away.
func (h *host) judge(conn *net.TCPConn, c claim, pronounce func(verdict uint64, reason string)) (seated bool) {
	rank := int(c.rank)
	sizes := fmt.Sprintf("rank %d has a job size of %d, and rank 0 of %d", c.rank, c.size, h.Size)
	switch {
	case c.rank >= uint64(h.Size):
		h.refusal = sizes
		pronounce(verdictOtherJob, sizes)
	case !c.versions.overlaps(ours):
		reason := fmt.Sprintf("rank %d speaks %v, and rank 0 %v", rank, c.versions, ours)
		h.abort(causeMismatch, rank, reason)
		pronounce(verdictRefused, reason)
	case c.size != uint64(h.Size):
		h.abort(causeMismatch, rank, sizes)
		pronounce(verdictRefused, sizes)
	case rank == 0 || h.links[rank] != nil:
		h.refusal = fmt.Sprintf("two processes claim rank %d", rank)
		pronounce(verdictRefused, h.refusal)
	default:
		pronounce(verdictSeated, "")
		if h.features &= c.features; c.features&ourFeatures != ourFeatures {
			h.older = rank
		}
		h.seat(conn, rank, c.host)
		return true
	}
	return false
}

func (h *host) seat(conn *net.TCPConn, rank int, host string) {
	h.acceptErr = nil
	l := newLink(conn, lingerTime)
	h.links[rank], h.hosts[rank], h.board.seats[rank].tell = l, host, l.send
	l.start(partFrame, func(msg message) error {
		switch {
		case msg.kind == kindGiveUp:
			h.beforeStart(h.timeOut)
			return nil
		case msg.kind == kindDoor:
			var err error
			h.beforeStart(func() { err = h.noteDoor(rank, msg) })
			return err
		case h.started():
			return h.board.handle(rank, msg)
		}
		return msg.unexpected()
	}, func(err error) {
		why := whyEnded(err)
		if !h.beforeStart(func() { h.abort(causeLost, rank, why) }) && h.started() {
			h.board.lose(rank, why)
		}
	})
	switch {
	case len(h.links) < h.Size-1:
	case h.features&featureMesh != 0:
		h.askForDoors()
	default:
		h.start()
	}
}

// askForDoors waits until all are seated, because only then is it known which address each binds.
func (h *host) askForDoors() {
	_, perHost := h.countHosts()
	hosts := uint64(len(perHost))
	h.server.Close() // so that no stranger holds the descriptor that the door needs
	var err error
	if h.door, err = openDoor(h.place.bind(hosts, h.listener.Addr())); err != nil {
		h.abort(causeLost, 0, "it cannot listen: "+rlimit.Explain(err).Error())
		return
	}
	h.key, h.doors, h.closed = rand.Text(), make([]netip.AddrPort, h.Size), h.Size-1
	h.doors[0] = doorAddress(h.door)
	salt := []byte(rand.Text())
	for rank, l := range h.links {
		l.send(frame(kindSeated, []uint64{hosts, h.features}, salt, seal([]byte(h.key), h.tokenOf(uint64(rank)), salt)))
	}
}

func (h *host) noteDoor(rank int, msg message) error {
	at, ok := readDoor(msg.blobs[0])
	if !ok || h.door == nil || h.doors[rank].IsValid() {
		return msg.unexpected()
	}
	h.doors[rank] = at
	if h.closed--; h.closed > 0 {
		return nil
	}
	h.roster, h.self.meshed, h.board.terse = newRoster(h.doors, h.hosts), true, true
	text := h.roster.frame()
	for _, l := range h.links {
		l.send(text)
	}
	h.start()
	return nil
}

// started takes the lock, so it is true only once every guest's start message is queued.
func (h *host) started() bool { return !h.beforeStart(func() {}) && h.err == nil }

// decide stops listening before any guest hears the outcome. So a guest that comes straight back
// for another job finds nobody, and tries again.
func (h *host) decide() {
	h.server.Close()
	close(h.decided)
}

func (h *host) countHosts() (localRanks []uint64, perHost map[string]uint64) {
	localRanks, perHost = make([]uint64, h.Size), make(map[string]uint64)
	for rank, host := range h.hosts {
		localRanks[rank] = perHost[host]
		perHost[host]++
	}
	return localRanks, perHost
}

func (h *host) start() {
	localRanks, perHost := h.countHosts()
	hosts := uint64(len(perHost))
	h.self.address = h.place.bind(hosts, h.listener.Addr())
	h.self.localSize = int(perHost[h.place.host])
	h.decide()
	for rank, l := range h.links {
		l.send(frame(kindStart, []uint64{localRanks[rank], hosts, perHost[h.hosts[rank]]}))
	}
}

func (h *host) timeOut() {
	var missing []uint64
	for rank := 1; rank < h.Size; rank++ {
		if h.links[rank] == nil || (h.door != nil && !h.doors[rank].IsValid()) {
			missing = append(missing, uint64(rank))
		}
	}
	reason := fmt.Sprintf("%s to %s", neverCame(missing), h.listener.Addr())
	if h.refusal != "" {
		reason += "; " + h.refusal
	}
	if h.acceptErr != nil && h.door == nil {
		h.abort(causeTimeout, 0, fmt.Sprintf("it cannot accept connections: %v; %s", h.acceptErr, reason))
		return
	}
	h.abort(causeTimeout, int(missing[0]), reason)
}

func (h *host) abort(cause uint64, rank int, reason string) {
	h.err = abortError(cause, rank, reason)
	h.decide()
	for _, l := range h.links {
		l.send(frame(kindAbort, []uint64{cause, uint64(rank)}, []byte(reason)))
	}
}

func (h *host) closeLinks() {
	for _, l := range h.links {
		l.finish()
	}
	for _, l := range h.links {
		l.close()
	}
}
