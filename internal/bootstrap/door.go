package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/accept"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// A member's door is its listener, at which the others connect to it for the mesh.

func openDoor(address netip.Addr) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
}

func doorAddress(door *net.TCPListener) netip.AddrPort {
	at := door.Addr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

func doorFrame(door *net.TCPListener) []byte {
	at, _ := doorAddress(door).MarshalBinary() // cannot fail
	return frame(kindDoor, nil, at)
}

// wireLinger is the mesh's lingerTime.
const wireLinger = 300 * time.Millisecond

type dialFunc func(ctx context.Context, rank int, at netip.AddrPort) (net.Conn, error)

// Keep-alives are off at both ends, so that only Patience says how long a silence may last.
func dialDoor(ctx context.Context, _ int, at netip.AddrPort) (net.Conn, error) {
	d := dialer
	d.KeepAlive = -1
	return d.DialContext(ctx, "tcp", at.String())
}

// doorKey differs for each rank and job, so a port that has changed hands is not mistaken.
func (n *mesh) doorKey(rank int) string { return fmt.Sprint(n.key, rank) }

// call dials a contact in the background. After a failure that proves nothing, the next review
// calls again.
func (n *mesh) call(c *contact) {
	ctx, cancel := context.WithCancel(n.ctx)
	pause := min(time.Duration(c.dials)*10*time.Millisecond, lastPause)
	c.hangUp = cancel
	c.dials++
	n.running.Go(func() {
		defer cancel()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		n.locked(func() { c.noDescriptor = false })
		conn, err := n.knock(ctx, c.rank)
		shut := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errWrongToken) || errors.Is(err, errProtocol)
		noDescriptor := rlimit.OutOfDescriptors(err)
		if noDescriptor {
			n.warnCannotConnect(rlimit.Explain(err))
		}
		running := n.locked(func() {
			c.hangUp, c.noDescriptor = nil, noDescriptor
			switch {
			case err == nil:
				n.adopt(c.rank, conn)
			case shut && n.contacts[c.rank] == c && len(c.wires) == 0:
				n.foundShut(c)
			}
			n.nudge()
		})
		if !running && err == nil {
			_ = conn.Close()
		}
	})
}

// knock runs without mu.
func (n *mesh) knock(ctx context.Context, rank int) (*net.TCPConn, error) {
	conn, err := n.dial(ctx, rank, n.doors[rank])
	if err != nil {
		return nil, err
	}
	return enter(ctx, conn, n.doorKey(rank), claim{versions: ours, rank: uint64(n.self.rank), size: uint64(n.self.size)})
}

// accept serves the door until the mesh stops. It runs without mu.
func (n *mesh) accept() {
	server := accept.New(n.door)
	defer context.AfterFunc(n.ctx, server.Close)()
	server.Serve(func(conn *accept.Conn) {
		n.locked(func() { n.greeting++ })
		rank, admitted := n.greet(conn)
		running := n.locked(func() {
			if n.greeting--; admitted {
				n.adopt(rank, conn.Conn.(*net.TCPConn))
			}
			n.nudge()
		})
		if !running || !admitted {
			_ = conn.Close()
		}
	}, n.warnCannotConnect)
}

// warnCannotConnect logs the first failure of this process to make or accept a connection. It runs without mu.
func (n *mesh) warnCannotConnect(err error) {
	n.warnOnce.Do(func() {
		n.logger.Warn("this PE cannot make or accept a connection to another PE, and will keep trying", "pe", n.self.rank, "why", err)
	})
}

// greet examines a caller, or takes its parcel. It runs without mu.
func (n *mesh) greet(conn *accept.Conn) (rank int, admitted bool) {
	ctx, cancel := context.WithTimeout(n.ctx, handshakeTime)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.Conn.(*net.TCPConn).SetKeepAlive(false)
	first, err := readMessage(conn, smallFrame)
	if err != nil {
		return 0, false
	}
	if first.kind == kindParcel {
		if n.authenticLabel(first) {
			conn.Trust()
		}
		n.takeParcel(first, conn)
		return 0, false
	}
	key := only(n.doorKey(n.self.rank))
	if n.hellos.authentic(first, key) {
		conn.Trust()
	}
	c, proof, err := challenge(conn, first, key)
	if errors.Is(err, errWrongToken) {
		_, _ = conn.Write(verdictFrame(verdictWrongToken, nil, ""))
	}
	if err != nil || c.rank >= uint64(n.self.size) || int(c.rank) == n.self.rank || !conn.Trust() {
		return 0, false
	}
	_, err = conn.Write(verdictFrame(verdictSeated, proof, ""))
	return int(c.rank), err == nil
}

// adopt makes a wire of a connection whose peer has proved itself.
func (n *mesh) adopt(rank int, conn *net.TCPConn) {
	c, w := n.watch(rank), &wire{link: newLink(conn, wireLinger)}
	c.wires = append(c.wires, w)
	if n.standing[rank] != expelled {
		w.send(n.facts[n.self.rank]) // if this member is leaving
		w.send(frame(kindKnown, nil, n.known()))
		w.send(frame(kindPing, []uint64{n.epoch}))
	} else {
		n.drop(c)
	}
	w.start(partFrame, func(msg message) (err error) {
		n.locked(func() { err = n.handle(c, w, msg) })
		return err
	}, func(err error) {
		n.locked(func() { n.ended(c, w, err) })
	})
	n.running.Go(w.running.Wait)
}
