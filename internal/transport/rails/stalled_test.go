package rails

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/transport"
)

func TestStalledPeersOnTCP(t *testing.T) {
	open := provider(t, "tcp")
	conformance.RunStalled(t, func() (transport.Endpoint, error) {
		return Join([]transport.Endpoint{open(0), open(1)}, "split")
	})
}
