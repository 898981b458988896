//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/memlock"
)

const (
	maxSetUpCalls = 64                     // at once on an endpoint; each holds a thread while it blocks
	resolvePause  = 100 * time.Millisecond // between two tries to resolve an address
)

// setUp is the part of an RC handshake that calls the kernel, which runs on a goroutine of its own. On RoCE,
// creating an address handle and connecting a queue pair both resolve the peer's MAC address. Each
// blocks for a second if ARP gets no answer, as happens on a large network while a job starts.
//
// It takes copies of what the connection has, and the handshaker adopts what it has made.
type setUp struct {
	queues      *queues
	to          *address
	role        qpRole
	remote      *hello // the peer's side; nil if the queue pair is only to be created
	lockedBytes uint64 // the endpoint's registered host memory, for the error that names RLIMIT_MEMLOCK

	ah *C.struct_ibv_ah
	rcPair
}

// rcPair is a connection's queue pair, with what the peer must know of it.
type rcPair struct {
	queuePair
	psn uint32 // the first packet sequence number
	ece ece    // on offer, and once the pair is connected, as agreed
}

func (s *setUp) toSelf() bool { return s.to.ID == s.queues.port.self.ID }

// run repeats the steps while the peer's address cannot be resolved, for up to timeout. calls bounds how
// many set-ups are in the kernel at once.
func (s *setUp) run(ctx context.Context, calls chan struct{}, timeout time.Duration) error {
	for start := time.Now(); ; {
		select {
		case calls <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := s.try()
		<-calls
		if !errors.Is(err, errs.ErrPeerLost) {
			return err
		}
		if time.Since(start) >= timeout {
			return fmt.Errorf("its address was not resolved in %v; see that the NIC's interface can ping it: %w", timeout, err)
		}
		select {
		case <-time.After(resolvePause + rand.N(resolvePause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// try takes the steps that are left.
func (s *setUp) try() (err error) {
	if s.ah == nil && !s.toSelf() {
		s.ah, err = s.queues.addressHandle(s.to)
		if err != nil {
			return err
		}
	}
	if s.qp == nil {
		s.rcPair, err = s.queues.createRC(s.role)
		if err != nil {
			return memlock.Explain(err, s.lockedBytes+queueMemory)
		}
	}
	if s.toSelf() {
		s.remote = &hello{QPN: s.number(), PSN: s.psn, ECE: s.ece, Flags: helloReady}
	}
	if s.remote == nil {
		return nil
	}
	return s.queues.connectRC(&s.rcPair, s.to, s.remote)
}

// logConnection tells the log what the NIC has made of a connection's settings.
func (e *endpoint) logConnection(c *connection) {
	if !e.log.Enabled(e.lifetime, slog.LevelDebug) {
		return
	}
	var attr C.struct_ibv_qp_attr
	if err := check("ibv_query_qp", C.vb_query_qp(e.c, c.qp, &attr)); err != nil {
		e.log.Debug("connected a queue pair, whose settings cannot be read", "peer", c.peer.number, "why", err)
		return
	}
	e.log.Debug("connected a queue pair", "peer", c.peer.number, "queue_pair", c.number(),
		"traffic_class", int(attr.ah_attr.grh.traffic_class), "service_level", int(attr.ah_attr.sl), "pkey_index", int(attr.pkey_index),
		"timeout", int(attr.timeout), "retries", int(attr.retry_cnt), "ece", fmt.Sprintf("%#x", c.ece.Options))
}
