// Package accepttest makes idle connections to a test's own listener.
package accepttest

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

// kept is how many connections stay open: more than the listener's process has descriptors in any test.
const kept = 400

// KeepConnecting connects to address again and again until the test ends. Each connection sends one
// of openings, in turn, and then nothing. It returns once many are open.
func KeepConnecting(t *testing.T, network, address string, openings ...[]byte) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	many := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		var open []net.Conn
		for made := 0; ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				continue
			}
			if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0) // leaves no port in TIME_WAIT
			}
			_, _ = conn.Write(openings[made%len(openings)]) // the listener may have closed it already
			open = append(open, conn)
			if len(open) > kept {
				_ = open[0].Close()
				open = open[1:]
			}
			made++
			if made == kept {
				close(many)
			}
		}
		for _, conn := range open {
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	select {
	case <-many:
	case <-time.After(time.Minute):
		t.Fatalf("%s has stopped taking connections", address)
	}
}
