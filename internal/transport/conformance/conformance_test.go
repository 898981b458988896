package conformance_test

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/internal/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/conformance"
	"github.com/warprail/warprail/internal/transport/reorder"
)

func TestReorder(t *testing.T) {
	for name, opt := range map[string]reorder.Options{
		"prompt":   {},
		"shuffled": {Seed: 1, MaxDelay: 200 * time.Microsecond, LargeWriteDelay: time.Millisecond, RefuseRate: 0.1},
		"capped":   {Seed: 2, MaxDelay: 20 * time.Microsecond, MaxTransfer: 64 << 10, MaxSend: 8 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, func() conformance.Opener {
				network := reorder.New(opt)
				return func() (transport.Endpoint, error) { return network.Open(), nil }
			})
		})
	}
}

var providers = flag.String("providers", "tcp,shm", "libfabric providers to test; verbs and efa use the real network")

func TestFabric(t *testing.T) {
	for provider := range strings.SplitSeq(*providers, ",") {
		t.Run(provider, func(t *testing.T) {
			cfg := fabric.Config{Provider: provider}
			_, err := fabric.Devices(cfg)
			testenv.Need(t, "fabric", err)
			conformance.Run(t, func() conformance.Opener {
				return func() (transport.Endpoint, error) { return fabric.Open(cfg) }
			})
		})
	}
}
