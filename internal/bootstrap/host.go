package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// handshakeTime is how long a client may take to prove itself. A guest that is too slow tries again.
const handshakeTime = 10 * time.Second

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
	tokenOf  func(rank uint64) string
	board    *board
	self     *member
	decided  chan struct{} // closed when the job starts or fails to

	mu      sync.Mutex
	links   map[int]*link // by rank; fixed once decided
	hosts   []string      // by rank
	refusal string        // the last guest turned away, which may explain a timeout
	err     error         // why the job did not start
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
		Options: o, place: here, listener: listener, tokenOf: tokenOf, board: newBoard(o.Size),
		decided: make(chan struct{}), links: make(map[int]*link), hosts: make([]string, o.Size),
	}
	h.hosts[0] = here.host
	h.self = h.board.seatLocal(0)
	h.self.release = h.closeLinks

	greeting, dismiss := context.WithCancel(context.Background())
	var greeters sync.WaitGroup
	greeters.Go(func() { h.accept(greeting, &greeters) })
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
		h.closeLinks()
		return nil, h.err
	}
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

func (h *host) accept(greeting context.Context, greeters *sync.WaitGroup) {
	for {
		conn, err := h.listener.AcceptTCP()
		if err != nil {
			h.beforeStart(func() {
				h.abort(causeLost, 0, "it cannot accept connections: "+err.Error())
				h.err = err
			})
			return
		}
		greeters.Go(func() {
			if !h.greet(greeting, conn) {
				_ = conn.Close()
			}
		})
	}
}

// greet examines one client, and says whether it got a seat.
func (h *host) greet(ctx context.Context, conn *net.TCPConn) (seated bool) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	c, proof, err := examine(conn, h.tokenOf)
	if !keep() {
		return false
	}
	// A verdict is too small to block on a connection that has carried only the challenge.
	pronounce := func(verdict uint64, reason string) { _, _ = conn.Write(verdictFrame(verdict, proof, reason)) }
	h.beforeStart(func() {
		if errors.Is(err, errWrongToken) {
			h.refusal = fmt.Sprintf("a process at %s had the wrong token", conn.RemoteAddr())
			pronounce(verdictWrongToken, "")
		} else if err == nil {
			seated = h.judge(conn, c, pronounce)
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
		h.seat(conn, rank, c.host)
		return true
	}
	return false
}

func (h *host) seat(conn *net.TCPConn, rank int, host string) {
	l := newLink(conn)
	h.links[rank], h.hosts[rank], h.board.seats[rank].tell = l, host, l.send
	l.start(partFrame, func(msg message) error {
		switch {
		case msg.kind == kindGiveUp:
			h.beforeStart(h.timeOut)
			return nil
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
	if len(h.links) == h.Size-1 {
		h.start()
	}
}

// started takes the lock, so it is true only once every guest's start message is queued.
func (h *host) started() bool { return !h.beforeStart(func() {}) && h.err == nil }

// decide stops listening before any guest hears the outcome. So a guest that comes straight back
// for another job finds nobody, and tries again.
func (h *host) decide() {
	_ = h.listener.Close()
	close(h.decided)
}

func (h *host) start() {
	localRanks := make([]uint64, h.Size)
	perHost := make(map[string]uint64)
	for rank, host := range h.hosts {
		localRanks[rank] = perHost[host]
		perHost[host]++
	}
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
		if h.links[rank] == nil {
			missing = append(missing, uint64(rank))
		}
	}
	reason := fmt.Sprintf("%s to %s", neverCame(missing), h.listener.Addr())
	if h.refusal != "" {
		reason += "; " + h.refusal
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
