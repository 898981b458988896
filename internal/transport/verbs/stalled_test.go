//go:build !noverbs

package verbs

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
)

func TestStalledPeers(t *testing.T) {
	useStandIn(t)
	conformance.RunStalled(t, func() (transport.Endpoint, error) { return Open(Config{Device: "ib0"}) })
}

func TestGuestStalledPeers(t *testing.T) {
	verbstest.NeedGuest(t)
	conformance.RunStalled(t, func() (transport.Endpoint, error) { return Open(Config{Device: "rxe0"}) })
}

func TestConnectMakesNoQueuePair(t *testing.T) {
	useStandIn(t)
	e := newRig(t, "ib0").nodes[0].endpoint
	conformance.RunManyPeers(t, e, func(i int) []byte {
		other := e.self
		other.ID += uint64(1 + i)
		return encode(addressMagic, other)
	}, func() int { return len(e.queues.pairs) + len(e.queues.handles) })
}
