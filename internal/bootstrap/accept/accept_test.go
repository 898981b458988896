package accept

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/testenv"
)

// failing returns each of its errors once, before it accepts anything.
type failing struct {
	Listener
	errors []error
}

func (l *failing) Accept() (net.Conn, error) {
	if len(l.errors) == 0 {
		return l.Listener.Accept()
	}
	err := l.errors[0]
	l.errors = l.errors[1:]
	return nil, err
}

// serve echoes what a client sends, and trusts it at its first byte.
func serve(t *testing.T, failed func(error), failures ...error) (server *Server, dial func() net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server = New(&failing{listener.(Listener), failures})
	var running sync.WaitGroup
	running.Go(func() {
		server.Serve(func(c *Conn) {
			if _, err := io.CopyN(c, c, 1); err == nil && c.Trust() {
				_, _ = io.Copy(c, c)
				_ = c.Close()
			}
		}, failed)
	})
	t.Cleanup(func() {
		server.Close()
		running.Wait()
	})
	return server, func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		return conn
	}
}

// echoes makes two round trips, after which the server has trusted conn.
func echoes(t *testing.T, conn net.Conn) {
	t.Helper()
	for range 2 {
		_, err := conn.Write([]byte{1})
		if _, readErr := conn.Read([]byte{0}); errors.Join(err, readErr) != nil {
			t.Fatal(err, readErr)
		}
	}
}

func TestIdleConnectionsGiveWayAndTrustedOnesStay(t *testing.T) {
	server, dial := serve(t, func(err error) { t.Error(err) })
	early := dial()
	echoes(t, early)
	var idle []net.Conn
	for range mostPending + 20 {
		idle = append(idle, dial())
	}
	echoes(t, dial())
	if pending := server.countPending(); pending > mostPending {
		t.Errorf("%d connections are pending", pending)
	}
	server.Close()
	for _, conn := range idle {
		if _, err := conn.Read([]byte{0}); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("an idle connection is still open after Close: %v", err)
		}
	}
	echoes(t, early)
}

func TestNoAcceptErrorEndsServing(t *testing.T) {
	reports := make(chan error, 8)
	_, dial := serve(t, func(err error) { reports <- err }, unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM, unix.EPROTO)
	echoes(t, dial())
	if len(reports) != 1 || !errors.Is(<-reports, unix.EMFILE) {
		t.Error("want one report, of the first error")
	}
}

// A child process holds a copy of every descriptor from its fork until its exec.
func TestCloseEndsListeningWhileACopyOfTheDescriptorIsOpen(t *testing.T) {
	for network, address := range map[string]string{"tcp": testenv.Rendezvous(t), "unix": "@warprail-test-" + rand.Text()} {
		listener, err := net.Listen(network, address)
		if err != nil {
			t.Fatal(err)
		}
		inherited, err := listener.(interface{ File() (*os.File, error) }).File()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = inherited.Close() })
		server := New(listener.(Listener))
		var serving sync.WaitGroup
		serving.Go(func() {
			server.Serve(func(*Conn) {}, func(err error) { t.Errorf("%s: Close was reported as the failure %v", network, err) })
		})
		server.Close()
		serving.Wait()
		if _, err := net.Dial(network, address); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("%s: a connect after Close gave %v", network, err)
		}
		if network == "tcp" {
			next, err := net.Listen(network, address)
			if err != nil {
				t.Fatal(err)
			}
			_ = next.Close()
		}
	}
}
