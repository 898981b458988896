package rails

import (
	"testing"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/conformance"
)

func TestStalledPeersOnTCP(t *testing.T) {
	open := provider(t, "tcp")
	conformance.RunStalled(t, func() (transport.Endpoint, error) {
		return Join([]transport.Endpoint{open(0), open(1)}, "split")
	})
}
