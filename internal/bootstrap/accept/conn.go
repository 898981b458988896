package accept

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Conn is an accepted connection. Until it is trusted the server may close it, and its handler must
// read through it, not through the connection inside.
type Conn struct {
	net.Conn
	server   *Server
	graceEnd time.Time
	reading  atomic.Bool
	trusted  bool // guarded by the server's mu
}

// Read reads from the connection, and lets the server see that the handler waits for input.
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Store(true)
	defer c.reading.Store(false)
	c.server.notify()
	return c.Conn.Read(p)
}

// Trust hands the connection to its handler, which must then close it. It returns false if the server
// has closed it already. It may be repeated.
func (c *Conn) Trust() bool {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if c.server.remove(c) {
		c.trusted = true
	}
	return c.trusted
}

// awaitsInput reports whether the handler is reading, and the socket has nothing for it.
func (c *Conn) awaitsInput() bool {
	unread := 0
	control(c.Conn.(syscall.Conn), func(fd int) { unread, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) })
	return unread == 0 && c.reading.Load()
}

// graceEnd returns when the grace period of a newly accepted connection ends. A Unix socket has none:
// the kernel does not record its age, and its client writes as soon as its connect call returns.
func graceEnd(conn net.Conn) (end time.Time) {
	control(conn.(syscall.Conn), func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			age := time.Duration(info.Last_data_sent) * time.Millisecond // nothing has been sent since the connect
			end = time.Now().Add(gracePeriod - age)
		}
	})
	return end
}

// control calls f with the socket's descriptor, unless it has been closed.
func control(socket syscall.Conn, f func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
