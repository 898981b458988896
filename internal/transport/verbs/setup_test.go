//go:build !noverbs

package verbs

import (
	"encoding/binary"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
)

// TestUnresolvedAddress keeps node 1's address from being resolved, by the side that starts or the side that answers.
// Meanwhile node 0 connects to node 2, and afterwards the first connection is made too.
func TestUnresolvedAddress(t *testing.T) {
	useStandIn(t)
	for starter := range 2 {
		r, control := newRig(t, "ib0", "ib1", "ib0"), verbstest.Control(t)
		a, c := r.nodes[0], r.nodes[2]
		control.UnresolvedLID.Store(uint32(r.nodes[1].self.LID))
		control.FailedResolutions.Store(0)
		src, dst := r.random(r.nodes[starter], 8), r.random(r.nodes[1-starter], 8)
		r.post(r.nodes[starter], rma(transport.Write, transport.Peer(1-starter), src, dst))
		r.until("two failures", func() bool { return control.FailedResolutions.Load() >= 2 })
		must(t, r.do(a, rma(transport.Write, 2, r.random(a, 8), r.random(c, 8))))

		control.UnresolvedLID.Store(0)
		must(t, r.take(r.nodes[starter], 1)[0].Err)
		r.same(dst.data, src.data)
	}
}

func TestAddressThatNeverResolves(t *testing.T) {
	useStandIn(t)
	r := newRig(t, "ib0", "ib1", "ib1", "ib1")
	a := r.nodes[0]
	verbstest.Control(t).UnresolvedLID.Store(uint32(r.nodes[1].self.LID))
	write := func(to transport.Peer) transport.Op {
		return rma(transport.Write, to, r.random(a, 8), r.random(r.nodes[to], 8))
	}
	r.post(a, write(3)) // closing must end its retries
	r.post(a, write(2))
	a.Abandon(2)
	expectError(t, r.take(a, 1)[0].Err, errs.ErrPeerLost, "peer 2", "abandoned")
	a.handshake.timeout = time.Millisecond
	expectError(t, r.do(a, write(1)), errs.ErrPeerLost, "peer 1", "not resolved", "ibv_create_ah")
}

func TestFatalEvent(t *testing.T) {
	useStandIn(t)
	const deviceFatal = 8 // IBV_EVENT_DEVICE_FATAL
	a := newRig(t, "ib0").nodes[0]
	_, err := unix.Write(int(a.c.context.async_fd), binary.NativeEndian.AppendUint64(nil, deviceFatal+1))
	must(t, err)
	for start := time.Now(); err == nil && time.Since(start) < 30*time.Second; time.Sleep(time.Millisecond) {
		_, err = a.Poll(nil)
	}
	expectError(t, err, nil, "ib0 has failed", "event")
}
