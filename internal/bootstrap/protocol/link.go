package protocol

import (
	"bufio"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// Link carries frames over one connection, with a reader and a writer goroutine. Sending only queues,
// so a stalled peer holds up nobody.
type Link struct {
	conn    *net.TCPConn
	linger  time.Duration
	wake    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	queue   net.Buffers
	closing bool

	lingering bool // the writer has replaced Shutdown's write deadline with its own
}

// NewLink returns a link that owns conn. While it closes, it gives up on a peer that neither reads nor
// closes for as long as linger.
func NewLink(conn *net.TCPConn, linger time.Duration) *Link {
	return &Link{conn: conn, linger: linger, wake: make(chan struct{}, 1)}
}

// Start begins to write, and passes each incoming message of at most limit bytes to handle. At the
// first error, handle's included, it calls ended and closes the connection.
func (l *Link) Start(limit int, handle func(Message) error, ended func(error)) {
	l.running.Go(l.write)
	l.running.Go(func() {
		ended(l.read(limit, handle))
		l.Shutdown()
		_ = l.conn.Close()
	})
}

func (l *Link) read(limit int, handle func(Message) error) error {
	in := bufio.NewReader(l.conn)
	for {
		msg, err := Read(in, limit)
		if err != nil {
			return err
		}
		if err := handle(msg); err != nil {
			return err
		}
	}
}

// Send queues any number of whole frames, which the caller must not change afterwards. After Shutdown
// it drops them.
func (l *Link) Send(frames []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing && len(frames) > 0 {
		l.queue = append(l.queue, frames)
		l.wakeWriter()
	}
}

// Shutdown begins an orderly close: write what is queued, then read until the peer closes too.
// Closing with input unread would reset the connection, and lose what was not yet delivered.
func (l *Link) Shutdown() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing {
		l.closing = true
		_ = l.conn.SetWriteDeadline(time.Now()) // interrupts a blocked write; flush then sets the real deadline
		l.wakeWriter()
	}
}

// Wait returns when both goroutines have ended.
func (l *Link) Wait() { l.running.Wait() }

// Close is Shutdown and Wait.
func (l *Link) Close() {
	l.Shutdown()
	l.Wait()
}

func (l *Link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// write ends quietly on an error: the reader meets it too, after the messages that came before it.
func (l *Link) write() {
	var err error
	for range l.wake {
		l.mu.Lock()
		batch, closing := l.queue, l.closing
		l.queue = nil
		l.mu.Unlock()
		err = l.flush(batch)
		if err != nil || closing {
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

func (l *Link) isClosing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closing
}

// flush writes a batch. After Shutdown it extends the write deadline for as long as the peer takes bytes.
func (l *Link) flush(batch net.Buffers) error {
	for {
		n, err := batch.WriteTo(l.conn)
		if (n == 0 && l.lingering) || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		l.lingering = true
		_ = l.conn.SetWriteDeadline(time.Now().Add(l.linger))
	}
}
