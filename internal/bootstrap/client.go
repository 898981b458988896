package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/membership"
	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// joinAsClient runs the rendezvous for any rank but 0. root.go describes its messages.
func joinAsClient(ctx context.Context, o Options, host localHost) (Group, error) {
	conn, err := connectToRoot(ctx, o, protocol.NewHello(o.Rank, o.Size, host.id))
	if err != nil {
		return nil, err
	}
	link := protocol.NewLink(conn, linger)
	c := &client{self: newMember(o.Rank, o.Size), token: o.Token, host: host, localAddr: conn.LocalAddr(), send: link.Send, done: make(chan error, 1)}
	c.self.gatherer.send, c.self.closeLinks = link.Send, link.Close
	link.Start(o.Size*protocol.BlobFrame, c.handle, c.disconnected)
	if err := c.awaitStart(ctx); err != nil {
		link.Close()
		c.mesh.abandon()
		return nil, err
	}
	return c.self.startMesh(o, c.mesh)
}

// connectToRoot tries, with a pause that doubles, until rank 0 admits or refuses this rank.
func connectToRoot(ctx context.Context, o Options, hello protocol.Hello) (*net.TCPConn, error) {
	var last, otherJob error
	for pause := time.Millisecond; ; pause = min(2*pause, protocol.MaxRedialPause) {
		conn, err := tryRoot(ctx, o, hello)
		switch {
		case errors.Is(err, protocol.ErrOtherJob):
			otherJob = err
		case err == nil || errors.Is(err, errs.ErrMismatch) || errors.Is(err, protocol.ErrProtocol):
			return conn, err
		case o.rootListened && errors.Is(err, syscall.ECONNREFUSED):
			why := "the id's maker has stopped listening at " + o.Rendezvous + "; it must be rank 0, and an id serves one job"
			return nil, errors.Join(errs.PeerLost(0, why), otherJob)
		case last == nil || ctx.Err() == nil:
			if rlimit.OutOfDescriptors(err) && !rlimit.OutOfDescriptors(last) {
				o.log().Warn("cannot connect to the rendezvous, and will keep trying", "pe", o.Rank, "why", rlimit.Explain(err))
			}
			last = err
		}
		select {
		case <-time.After(pause):
			continue
		case <-ctx.Done():
		}
		switch {
		case !deadlinePassed(ctx):
			return nil, ctx.Err()
		case rlimit.OutOfDescriptors(last):
			return nil, fmt.Errorf("%w: %w", deadlineError("this process cannot connect"), last)
		case otherJob != nil:
			return nil, fmt.Errorf("%w; %w", timedOut(0, "no job admitted this rank"), otherJob)
		}
		return nil, timedOut(0, "rank 0 never came, or the job began without this process: "+last.Error())
	}
}

func tryRoot(ctx context.Context, o Options, hello protocol.Hello) (*net.TCPConn, error) {
	conn, err := protocol.Dialer().DialContext(ctx, "tcp", o.Rendezvous)
	if err != nil {
		return nil, err
	}
	return protocol.Connect(ctx, conn, o.Token, hello)
}

// clientState is an admitted rank's progress through the rendezvous. client.handle makes every transition.
//
//	admitted ──KindListen──► listening ──KindRoster──► hasRoster ──KindStart──► started
//
// KindAbort, or a failure of this rank's own, leads from any state but the last to aborted.
type clientState byte

const (
	clientAdmitted clientState = iota
	clientListening
	clientHasRoster
	clientStarted
	clientAborted
)

// client follows what rank 0 says to an admitted rank. handle and disconnected run on the link's reader,
// which owns the fields below done until it has sent on done.
type client struct {
	self      *member
	token     string
	host      localHost
	localAddr net.Addr           // this end of the connection to rank 0
	send      func(frame []byte) // to rank 0
	done      chan error         // gets one value: nil if the job starts

	state clientState
	err   error // in clientAborted
	mesh  meshSetup
}

// awaitStart waits for the end of the rendezvous. At ctx's deadline it has rank 0 abort, which names the
// ranks that are missing.
func (c *client) awaitStart(ctx context.Context) error {
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
	}
	if !deadlinePassed(ctx) {
		return ctx.Err()
	}
	c.send(protocol.Frame(protocol.KindTimeout, nil))
	select {
	case err := <-c.done:
		return err
	case <-time.After(missingReplyTime):
		return timedOut(0, "rank 0 does not answer")
	}
}

// handle acts on a message from rank 0. An error ends the connection.
func (c *client) handle(msg protocol.Message) (err error) {
	size := uint64(c.self.size)
	switch {
	case c.state == clientStarted:
		return c.handleAllGather(msg)
	case c.state == clientAdmitted && msg.Kind == protocol.KindListen:
		c.state = clientListening
		err = c.listen(msg)
	case c.state == clientListening && msg.Kind == protocol.KindRoster:
		c.state = clientHasRoster
		c.mesh.roster, err = membership.DecodeRoster(msg, c.self.size)
	case c.state == clientHasRoster && msg.Kind == protocol.KindStart && msg.Nums[0] < msg.Nums[1] && msg.Nums[1] <= size:
		c.state = clientStarted
		c.self.localRank, c.self.localSize = int(msg.Nums[0]), int(msg.Nums[1])
		c.done <- nil
	case msg.Kind == protocol.KindAbort && msg.Nums[1] < size:
		err = abortError(msg.Nums[0], int(msg.Nums[1]), string(msg.Blobs[0]))
	default:
		return msg.Unexpected()
	}
	if err != nil {
		c.state, c.err = clientAborted, err
	}
	return err
}

// listen opens this rank's listener for the mesh, and sends its address to rank 0.
func (c *client) listen(msg protocol.Message) (err error) {
	hosts, salt, masked := msg.Nums[0], msg.Blobs[0], msg.Blobs[1]
	c.mesh.key = string(maskKey(masked, c.token, salt))
	c.self.address = c.host.bindAddress(hosts, c.localAddr)
	c.mesh.listener, err = protocol.Listen(c.self.address)
	if err == nil {
		c.send(addressFrame(c.mesh.listener))
	}
	return err
}

func addressFrame(listener *net.TCPListener) []byte {
	return protocol.Frame(protocol.KindAddress, nil, protocol.EncodeAddress(protocol.AddressOf(listener)))
}

// handleAllGather passes on a message from the coordinator.
func (c *client) handleAllGather(msg protocol.Message) error {
	if msg.Kind == protocol.KindLeft && msg.Nums[0] == 0 {
		// The coordinator goes with rank 0, so even the rounds to which rank 0 has contributed fail.
		msg.Nums[1] = 0
		return errors.Join(c.self.gatherer.handle(msg), io.EOF)
	}
	return c.self.gatherer.handle(msg)
}

// disconnected acts on the end of the connection to rank 0.
func (c *client) disconnected(err error) {
	lost := errs.PeerLost(0, protocol.WhyEnded(err))
	switch c.state {
	case clientStarted:
		c.self.gatherer.fail(lost)
	case clientAborted:
		c.done <- c.err
	default:
		c.done <- lost
	}
}
