// Package accept serves a listener that any process can reach, and bounds the descriptors that
// unauthenticated connections hold.
//
// A connection is pending from its accept until its handler trusts it or returns. Only a few may be
// pending. When that many are, the server closes the oldest idle one before it accepts another. If
// none is idle it waits, and new connections wait in the kernel's backlog, where they take no
// descriptor. So a burst of real clients is only queued, and idle connections cannot keep them out.
//
// A connection is idle if its handler waits for input, none has arrived, and it is older than
// gracePeriod. Its time in the backlog counts, so a backlog of idle connections drains at full speed.
// A real client should therefore earn trust with its first message, and connect again if it is dropped.
package accept

import (
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/sys/rlimit"
)

const (
	// The pending connections may take one descriptor in limitShare, within these bounds.
	limitShare   = 16
	leastPending = 2
	mostPending  = 64

	// gracePeriod is how long a TCP client has, from its connect, to send its first message.
	gracePeriod = 100 * time.Millisecond

	// The pause after a failed accept doubles from the first to the last.
	firstPause = time.Millisecond
	lastPause  = 100 * time.Millisecond
)

// Listener is a TCP or Unix listener.
type Listener interface {
	net.Listener
	syscall.Conn
}

// Server accepts the connections of one listener.
type Server struct {
	listener Listener
	changed  chan struct{} // a pending connection has gone, or may have become idle
	closed   chan struct{}

	mu      sync.Mutex
	pending []*Conn // oldest first
}

// New returns a server that owns listener.
func New(listener Listener) *Server {
	return &Server{listener: listener, changed: make(chan struct{}, 1), closed: make(chan struct{})}
}

// Serve calls handle for each connection, on a goroutine of its own. A connection that handle has not
// trusted is closed when handle returns. No error of the listener ends Serve: it tries again, and
// calls failed, with any limit explained, for the first of each series of errors that it cannot mend
// by closing a connection. Serve returns after Close, once every call of handle has.
func (s *Server) Serve(handle func(*Conn), failed func(error)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	limit := min(max(rlimit.Descriptors()/limitShare, leastPending), mostPending)
	for pause := firstPause; s.makeRoom(limit); {
		conn, err := s.listener.Accept()
		pending := s.countPending()
		switch {
		case err == nil:
			pause = firstPause
			c := s.add(conn)
			handlers.Go(func() {
				handle(c)
				s.drop(c)
			})
		case errors.Is(err, net.ErrClosed) || s.isClosed():
			s.Close()
		case rlimit.OutOfDescriptors(err) && pending > 0:
			s.makeRoom(pending)
		default:
			if pause == firstPause {
				failed(rlimit.Explain(err))
			}
			s.sleep(pause, nil)
			pause = min(2*pause, lastPause)
		}
	}
}

// Close closes the listener and the pending connections, whose descriptors are free when it returns.
// It does not wait for handlers, so one may call it. Repeating it does nothing.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return
	}
	close(s.closed)
	// A child process holds a copy of the descriptor from its fork until its exec. Without the shutdown
	// that copy would go on listening, and keep the next job from the port.
	control(s.listener, func(fd int) { _ = syscall.Shutdown(fd, syscall.SHUT_RDWR) })
	_ = s.listener.Close()
	for _, c := range s.pending {
		_ = c.Close()
	}
	s.pending = nil
}

func (s *Server) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

func (s *Server) countPending() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending)
}

func (s *Server) add(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, server: s, graceEnd: graceEnd(conn)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		_ = conn.Close()
	} else {
		s.pending = append(s.pending, c)
	}
	return c
}

// remove takes c off the pending list, and reports whether it was there. The caller holds mu.
func (s *Server) remove(c *Conn) bool {
	i := slices.Index(s.pending, c)
	if i < 0 {
		return false
	}
	s.pending = slices.Delete(s.pending, i, i+1)
	s.notify()
	return true
}

// drop closes c if it is still pending.
func (s *Server) drop(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.remove(c) {
		_ = c.Close()
	}
}

func (s *Server) notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// makeRoom waits until fewer than limit connections are pending. It returns false after Close.
func (s *Server) makeRoom(limit int) bool {
	for !s.isClosed() {
		wait := s.evict(limit)
		if wait == 0 {
			return true
		}
		s.sleep(wait, s.changed)
	}
	return false
}

// evict closes the oldest idle connection if limit are pending. It returns 0 if there is room then,
// and otherwise the longest that it is worth waiting before another try.
func (s *Server) evict(limit int) (wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) < limit {
		return 0
	}
	wait = gracePeriod
	for _, c := range s.pending {
		if left := time.Until(c.graceEnd); left > 0 {
			wait = min(wait, left)
		} else if c.awaitsInput() {
			s.remove(c)
			_ = c.Close()
			return 0
		}
	}
	return wait
}

// sleep ends early on Close, or when wake is ready.
func (s *Server) sleep(d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-s.closed:
	}
}
