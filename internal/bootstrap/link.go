package bootstrap

import (
	"bufio"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// lingerTime is how long a closing link waits for a peer that takes nothing and says nothing.
const lingerTime = time.Second

// link carries frames over one connection. Sending only queues, so a stalled peer holds up nobody.
type link struct {
	conn    *net.TCPConn
	linger  time.Duration
	wake    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	queue   net.Buffers
	closing bool

	lingering bool // the writer has set its own deadline
}

func newLink(conn *net.TCPConn, linger time.Duration) *link {
	return &link{conn: conn, linger: linger, wake: make(chan struct{}, 1)}
}

// start passes each message to handle. At the first error, handle's included, it calls ended and
// closes the connection.
func (l *link) start(limit int, handle func(message) error, ended func(error)) {
	l.running.Go(l.write)
	l.running.Go(func() {
		in := bufio.NewReader(l.conn)
		var err error
		for err == nil {
			var msg message
			if msg, err = readMessage(in, limit); err == nil {
				err = handle(msg)
			}
		}
		ended(err)
		l.finish()
		_ = l.conn.Close()
	})
}

func (l *link) send(frame []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing && len(frame) > 0 {
		l.queue = append(l.queue, frame)
		l.signal()
	}
}

// finish begins an orderly close: write what is queued, then read until the peer closes too.
// Closing with input unread would reset the connection, and lose what was not yet delivered.
func (l *link) finish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing {
		l.closing = true
		_ = l.conn.SetWriteDeadline(time.Now()) // the writer starts its own count
		l.signal()
	}
}

// close finishes the link and waits for its end.
func (l *link) close() {
	l.finish()
	l.running.Wait()
}

func (l *link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// write ends quietly on an error: the reader meets it too, after the messages that came before it.
func (l *link) write() {
	var err error
	for range l.wake {
		l.mu.Lock()
		batch, closing := l.queue, l.closing
		l.queue = nil
		l.mu.Unlock()
		if err = l.flush(batch); err != nil || closing {
			break
		}
	}
	_ = l.conn.CloseWrite()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = l.conn.SetReadDeadline(time.Now())
	} else if l.isClosing() {
		_ = l.conn.SetReadDeadline(time.Now().Add(l.linger))
	}
}

func (l *link) isClosing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closing
}

// flush writes a batch, and puts off the closing deadline for as long as the peer takes bytes.
func (l *link) flush(batch net.Buffers) error {
	for {
		n, err := batch.WriteTo(l.conn)
		if (n == 0 && l.lingering) || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		l.lingering = true
		_ = l.conn.SetWriteDeadline(time.Now().Add(l.linger))
	}
}
