package bootstrap

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/accept"
	"github.com/warprail/warprail/internal/bootstrap/membership"
	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// The rendezvous, between the root (rank 0) and each client (any other rank):
//
//	client ◄─► root   the handshake, which admits the client
//	client ◄── root   KindListen, once all are admitted: only then is it known which address each binds
//	client ──► root   KindAddress, of the client's listener for the membership mesh
//	client ◄── root   KindRoster and KindStart, once all addresses are known
//
// Until KindStart the root may send KindAbort, and a client KindTimeout, which leads to that.

// linger is how long a closing connection waits for a peer that neither reads nor closes.
const linger = time.Second

// ownDescriptors is the least that rank 0 needs beside one for each rank: the standard streams, Go's
// poller, and the mesh's listener and connections.
const ownDescriptors = 8

// rootState is the progress of the rendezvous. root.enter makes every transition.
//
//	admitting ──all admitted──► collecting ──all addresses known──► started
//	    └────────────┬──────────────┘
//	                 └──timeout, lost client or mismatch──► aborted
type rootState byte

const (
	rootAdmitting rootState = iota
	rootCollecting
	rootStarted
	rootAborted
)

func (s rootState) final() bool { return s == rootStarted || s == rootAborted }

// root is rank 0's side of the rendezvous.
type root struct {
	Options
	host        localHost
	address     net.Addr // of the rendezvous
	server      *accept.Server
	tokenOf     func(rank uint64) string
	auth        *protocol.Authenticator
	coordinator *coordinator
	self        *member
	done        chan struct{} // closed in a final state
	warnOnce    sync.Once

	mu        sync.Mutex
	state     rootState
	err       error                  // in rootAborted
	links     map[int]*protocol.Link // by rank; fixed after rootAdmitting
	hostIDs   []string               // by rank
	addresses map[int]netip.AddrPort // by rank: the mesh's listeners that are known so far
	mesh      meshSetup

	// To explain a timeout.
	lastRefusal string // why a client was last turned away
	acceptErr   error  // why the listener has failed, unless a client has been admitted since
}

func listenAtRendezvous(ctx context.Context, address string) (*net.TCPListener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%w (is another process rank 0 too?)", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%w (rank 0 must run on the rendezvous host)", err)
	case err != nil:
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// joinAsRoot runs the rendezvous at a listener, which it closes.
func joinAsRoot(ctx context.Context, o Options, host localHost, listener *net.TCPListener, tokenOf func(rank uint64) string) (Group, error) {
	r := &root{
		Options: o, host: host, address: listener.Addr(), server: accept.New(listener),
		tokenOf: tokenOf, auth: protocol.NewAuthenticator(tokenOf),
		coordinator: newCoordinator(o.Size), self: newMember(0, o.Size), done: make(chan struct{}),
		links: make(map[int]*protocol.Link), hostIDs: make([]string, o.Size), addresses: make(map[int]netip.AddrPort),
	}
	r.hostIDs[0] = host.id
	r.coordinator.attachLocal(0, r.self.gatherer)
	r.self.closeLinks = r.closeLinks
	r.serve(ctx)
	if !r.started() {
		r.closeLinks()
		r.mesh.abandon()
		return nil, r.err
	}
	return r.self.startMesh(o, r.mesh)
}

// serve accepts clients, and returns in a final state.
func (r *root) serve(ctx context.Context) {
	handshakes, cancelHandshakes := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		r.server.Serve(func(conn *accept.Conn) {
			if !r.handshake(handshakes, conn) {
				_ = conn.Close()
			}
		}, r.acceptFailed)
	})
	select {
	case <-r.done:
	case <-ctx.Done():
		r.whilePending(func() {
			if deadlinePassed(ctx) {
				r.timeOut()
				return
			}
			r.abort(abortLost, 0, "it stopped waiting for the job to start")
			r.err = ctx.Err()
		})
	}
	cancelHandshakes()
	serving.Wait()
}

// enter changes the state. Every state after the first has the listener closed, before any client hears
// of the change. That frees the descriptors of strangers for the mesh's listener, and a client that comes
// straight back for another job finds nobody and tries again.
func (r *root) enter(next rootState) {
	r.state = next
	r.server.Close()
	if next.final() {
		close(r.done)
	}
}

// whilePending takes mu and runs f, unless the state is final. It reports whether f ran.
func (r *root) whilePending(f func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.final() {
		return false
	}
	f()
	return true
}

// started takes mu, so it is true only once every client's KindStart is queued.
func (r *root) started() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state == rootStarted
}

// acceptFailed keeps the error, to explain a timeout. The rendezvous goes on, since descriptors may
// come free, unless the limit on them is too low for a job of this size.
func (r *root) acceptFailed(err error) {
	if need := r.Size + ownDescriptors; errors.Is(err, syscall.EMFILE) && need > rlimit.Descriptors() {
		err = fmt.Errorf("a job of %d needs %d descriptors or more on rank 0: %w", r.Size, need, err)
		r.whilePending(func() {
			r.abort(abortLost, 0, err.Error())
			r.err = err
		})
		return
	}
	pending := r.whilePending(func() { r.acceptErr = err })
	if pending {
		r.warnOnce.Do(func() { r.log().Warn("cannot accept connections at the rendezvous, and will keep trying", "why", err) })
	}
}

// handshake authenticates one connection, and reports whether it is now that of a rank.
func (r *root) handshake(ctx context.Context, conn *accept.Conn) (admitted bool) {
	ctx, cancel := context.WithTimeout(ctx, protocol.HandshakeTimeout)
	defer cancel()
	stillOpen := context.AfterFunc(ctx, func() { _ = conn.Close() })
	first, err := protocol.Read(conn, protocol.SmallFrame)
	if err != nil {
		return false
	}
	if r.auth.IsFreshHello(first) {
		conn.Trust()
	}
	hello, proof, err := r.auth.Challenge(conn, first)
	if !stillOpen() {
		return false
	}
	// A status is too small to block on a connection that has carried only the challenge.
	reply := func(status protocol.Status, reason string) {
		_, _ = conn.Write(protocol.StatusFrame(status, proof, reason))
	}
	r.whilePending(func() {
		if errors.Is(err, protocol.ErrWrongToken) {
			r.lastRefusal = fmt.Sprintf("a process at %s had the wrong token", conn.RemoteAddr())
			reply(protocol.StatusWrongToken, "")
		} else if err == nil && conn.Trust() {
			status, reason := r.checkHello(hello)
			reply(status, reason)
			admitted = status == protocol.StatusAdmitted
		}
		if admitted {
			r.admit(conn.Conn.(*net.TCPConn), hello)
		}
	})
	return admitted
}

// checkHello decides on a client that holds the token. One that disagrees with rank 0 about the version
// or the size aborts the rendezvous. The caller holds mu.
func (r *root) checkHello(h protocol.Hello) (status protocol.Status, reason string) {
	rank := int(h.Rank)
	sizes := fmt.Sprintf("rank %d has a job size of %d, and rank 0 of %d", h.Rank, h.Size, r.Size)
	switch {
	case h.Rank >= uint64(r.Size):
		r.lastRefusal = sizes
		return protocol.StatusOtherJob, sizes
	case !h.Versions.Overlaps(protocol.Current):
		reason = protocol.VersionMismatch(rank, h.Versions, protocol.Current)
		r.abort(abortMismatch, rank, reason)
		return protocol.StatusRefused, reason
	case h.Size != uint64(r.Size):
		r.abort(abortMismatch, rank, sizes)
		return protocol.StatusRefused, sizes
	case rank == 0 || r.links[rank] != nil:
		r.lastRefusal = fmt.Sprintf("two processes claim rank %d", rank)
		return protocol.StatusRefused, r.lastRefusal
	}
	return protocol.StatusAdmitted, ""
}

// admit makes conn the link to a rank. The caller holds mu.
func (r *root) admit(conn *net.TCPConn, h protocol.Hello) {
	rank, link := int(h.Rank), protocol.NewLink(conn, linger)
	r.acceptErr = nil
	r.links[rank], r.hostIDs[rank], r.coordinator.ranks[rank].send = link, h.HostID, link.Send
	link.Start(protocol.BlobFrame,
		func(msg protocol.Message) error { return r.handle(rank, msg) },
		func(err error) { r.disconnected(rank, protocol.WhyEnded(err)) })
	if len(r.links) == r.Size-1 {
		r.requestAddresses()
	}
}

// handle acts on a message from an admitted rank. After the start, messages are the coordinator's.
func (r *root) handle(rank int, msg protocol.Message) (err error) {
	switch {
	case msg.Kind == protocol.KindTimeout:
		r.whilePending(r.timeOut)
	case msg.Kind == protocol.KindAddress:
		r.whilePending(func() { err = r.addAddress(rank, msg) })
	case r.started():
		err = r.coordinator.handle(rank, msg)
	default:
		err = msg.Unexpected()
	}
	return err
}

func (r *root) disconnected(rank int, why string) {
	r.whilePending(func() { r.abort(abortLost, rank, why) })
	if r.started() {
		r.coordinator.disconnected(rank, why)
	}
}

// requestAddresses opens rank 0's listener for the mesh, and has every client open its own. The caller holds mu.
func (r *root) requestAddresses() {
	r.enter(rootCollecting)
	_, localSizes := r.countByHost()
	hosts := uint64(len(localSizes))
	r.self.address = r.host.bindAddress(hosts, r.address)
	listener, err := protocol.Listen(r.self.address)
	if err != nil {
		r.abort(abortLost, 0, "it cannot listen: "+rlimit.Explain(err).Error())
		return
	}
	r.mesh = meshSetup{key: rand.Text(), listener: listener}
	r.addresses[0] = protocol.AddressOf(listener)
	salt := []byte(rand.Text())
	for rank, link := range r.links {
		masked := maskKey([]byte(r.mesh.key), r.tokenOf(uint64(rank)), salt)
		link.Send(protocol.Frame(protocol.KindListen, []uint64{hosts}, salt, masked))
	}
}

// maskKey hides the mesh's key under a rank's token. Applied again, it gives the key back. The salt must
// be new for each job.
func maskKey(key []byte, token string, salt []byte) []byte {
	pad := protocol.MAC(token, "mask", salt)
	return pad[:subtle.XORBytes(pad, pad, key)]
}

// addAddress stores the address of a rank's listener, and starts the job after the last. The caller holds mu.
func (r *root) addAddress(rank int, msg protocol.Message) error {
	at, ok := protocol.DecodeAddress(msg.Blobs[0])
	if !ok || r.state != rootCollecting || r.addresses[rank].IsValid() {
		return msg.Unexpected()
	}
	r.addresses[rank] = at
	if len(r.addresses) == r.Size {
		r.start()
	}
	return nil
}

// start ends the rendezvous with success. The caller holds mu.
func (r *root) start() {
	addresses := make([]netip.AddrPort, r.Size)
	for rank, at := range r.addresses {
		addresses[rank] = at
	}
	r.mesh.roster = membership.NewRoster(addresses, r.hostIDs)
	localRanks, localSizes := r.countByHost()
	r.self.localSize = int(localSizes[r.host.id])
	r.enter(rootStarted)
	roster := r.mesh.roster.Frame()
	for rank, link := range r.links {
		link.Send(roster)
		link.Send(protocol.Frame(protocol.KindStart, []uint64{localRanks[rank], localSizes[r.hostIDs[rank]]}))
	}
}

// countByHost returns each rank's local rank, and each host's number of ranks.
func (r *root) countByHost() (localRanks []uint64, localSizes map[string]uint64) {
	localRanks, localSizes = make([]uint64, r.Size), make(map[string]uint64)
	for rank, id := range r.hostIDs {
		localRanks[rank] = localSizes[id]
		localSizes[id]++
	}
	return localRanks, localSizes
}

// timeOut aborts the rendezvous, naming the ranks that it still waits for. The caller holds mu.
func (r *root) timeOut() {
	var missing []uint64
	for rank := 1; rank < r.Size; rank++ {
		if r.links[rank] == nil || (r.state == rootCollecting && !r.addresses[rank].IsValid()) {
			missing = append(missing, uint64(rank))
		}
	}
	reason := fmt.Sprintf("%s to %s", neverCame(missing), r.address)
	if r.lastRefusal != "" {
		reason += "; " + r.lastRefusal
	}
	if r.acceptErr != nil && r.state == rootAdmitting {
		r.abort(abortTimeout, 0, fmt.Sprintf("it cannot accept connections: %v; %s", r.acceptErr, reason))
		return
	}
	r.abort(abortTimeout, int(missing[0]), reason)
}

// abort ends the rendezvous with the same error on every admitted rank. The caller holds mu.
func (r *root) abort(cause uint64, rank int, reason string) {
	r.err = abortError(cause, rank, reason)
	r.enter(rootAborted)
	for _, link := range r.links {
		link.Send(abortFrame(cause, rank, reason))
	}
}

// closeLinks shuts all links down before it waits for any, so that they linger side by side.
func (r *root) closeLinks() {
	for _, link := range r.links {
		link.Shutdown()
	}
	for _, link := range r.links {
		link.Wait()
	}
}
