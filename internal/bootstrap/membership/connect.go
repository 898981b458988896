package membership

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/accept"
	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// linger is how long a closing connection waits for a peer that neither reads nor closes.
const linger = 300 * time.Millisecond

// connector makes the mesh's connections, by dialling and by accepting.
type connector struct {
	mesh       *Mesh
	dialTCP    func(ctx context.Context, rank int, at netip.AddrPort) (net.Conn, error) // tests replace it
	auth       *protocol.Authenticator
	warnOnce   sync.Once
	handshakes int // accepted connections that are not yet authenticated
}

// dialTCP turns TCP keepalives off, as the accepting side does, so that only the peer timeout says how
// long a silence may last.
func dialTCP(ctx context.Context, _ int, at netip.AddrPort) (net.Conn, error) {
	d := protocol.Dialer()
	d.KeepAlive = -1
	return d.DialContext(ctx, "tcp", at.String())
}

// dial connects to a peer in the background. A refusal makes the peer a suspect. After any other failure
// the next update dials again.
func (cr *connector) dial(p *peer) {
	m := cr.mesh
	ctx, cancel := context.WithCancel(m.ctx)
	pause := min(time.Duration(p.dials)*10*time.Millisecond, protocol.MaxRedialPause)
	p.beginDial(cancel)
	m.running.Go(func() {
		defer cancel()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		m.locked(func() { p.noDescriptor = false })
		socket, err := cr.connect(ctx, p.rank)
		refused := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, protocol.ErrWrongToken) || errors.Is(err, protocol.ErrProtocol)
		noDescriptor := rlimit.OutOfDescriptors(err)
		if noDescriptor {
			cr.warn(rlimit.Explain(err))
		}
		ran := m.locked(func() {
			p.endDial()
			p.noDescriptor = noDescriptor
			switch {
			case err == nil:
				cr.addConn(p.rank, socket)
			case refused && !m.dropped(p) && len(p.conns) == 0:
				m.suspects.add(p)
			}
			m.requestUpdate()
		})
		if !ran && err == nil {
			_ = socket.Close()
		}
	})
}

// connect dials a rank, and runs the handshake. It runs without mu.
func (cr *connector) connect(ctx context.Context, rank int) (*net.TCPConn, error) {
	m := cr.mesh
	socket, err := cr.dialTCP(ctx, rank, m.Roster.Addresses[rank])
	if err != nil {
		return nil, err
	}
	return protocol.Connect(ctx, socket, m.TokenOf(rank), protocol.NewHello(m.Rank, m.Size, ""))
}

// accept serves the listener until the mesh stops. It runs without mu.
func (cr *connector) accept() {
	m := cr.mesh
	server := accept.New(m.Listener)
	defer context.AfterFunc(m.ctx, server.Close)()
	server.Serve(func(client *accept.Conn) {
		m.locked(func() { cr.handshakes++ })
		rank, admitted := cr.handshake(client)
		ran := m.locked(func() {
			cr.handshakes--
			if admitted {
				cr.addConn(rank, client.Conn.(*net.TCPConn))
			}
			m.requestUpdate()
		})
		if !ran || !admitted {
			_ = client.Close()
		}
	}, cr.warn)
}

// warn logs the first failure of this process to make or accept a connection. It runs without mu.
func (cr *connector) warn(err error) {
	cr.warnOnce.Do(func() {
		cr.mesh.Logger.Warn("this PE cannot make or accept a connection to another PE, and will keep trying", "pe", cr.mesh.Rank, "why", err)
	})
}

// handshake authenticates an accepted connection, or reads the one-way message that it brings. It runs
// without mu.
func (cr *connector) handshake(client *accept.Conn) (rank int, admitted bool) {
	m := cr.mesh
	ctx, cancel := context.WithTimeout(m.ctx, protocol.HandshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	_ = client.Conn.(*net.TCPConn).SetKeepAlive(false)
	first, err := protocol.Read(client, protocol.SmallFrame)
	if err != nil {
		return 0, false
	}
	if first.Kind == protocol.KindOneWay {
		if m.isAuthenticHeader(first) {
			client.Trust()
		}
		m.receiveOneWay(first, client)
		return 0, false
	}
	if cr.auth.IsFreshHello(first) {
		client.Trust()
	}
	hello, proof, err := cr.auth.Challenge(client, first)
	if errors.Is(err, protocol.ErrWrongToken) {
		_, _ = client.Write(protocol.StatusFrame(protocol.StatusWrongToken, nil, ""))
	}
	if err != nil || hello.Rank >= uint64(m.Size) || int(hello.Rank) == m.Rank || !client.Trust() {
		return 0, false
	}
	_, err = client.Write(protocol.StatusFrame(protocol.StatusAdmitted, proof, ""))
	return int(hello.Rank), err == nil
}

// addConn puts an authenticated connection to use, and begins the exchange of notices on it.
func (cr *connector) addConn(rank int, socket *net.TCPConn) {
	m := cr.mesh
	p, c := m.addPeer(rank), &conn{Link: protocol.NewLink(socket, linger), socket: socket}
	p.conns = append(p.conns, c)
	if m.view.state[rank] == rankLost {
		m.dropPeer(p)
	} else {
		c.Send(m.view.notices[m.Rank]) // this member's FIN, if it is leaving
		c.Send(protocol.Frame(protocol.KindKnown, nil, m.view.known()))
		c.Send(m.suspects.ping())
	}
	c.Start(protocol.BlobFrame, func(msg protocol.Message) (err error) {
		m.locked(func() { err = m.handle(p, c, msg) })
		return err
	}, func(err error) {
		m.locked(func() { m.connEnded(p, c, err) })
	})
	m.running.Go(c.Wait)
}
