package conformance_test

import (
	"cmp"
	"flag"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/internal/transport/rails"
)

var (
	transports = flag.String("transports", "", "run only these `transports`, such as verbs,fabric:verbs, which use the real network")
	railCount  = flag.Int("rails", 0, "the number of rails for each transport; 0 is one with -transports, and otherwise one and several")
	policies   = flag.String("policies", "", "the rail policies to run with several rails; by default all, or with -short round-robin and split")
)

func TestReorder(t *testing.T) {
	if *transports != "" {
		t.Skip("left out by -transports")
	}
	for name, opt := range map[string]reorder.Options{
		"prompt":   {},
		"shuffled": {Seed: 1, MaxDelay: 200 * time.Microsecond, LargeWriteDelay: time.Millisecond, RefuseRate: 0.1},
		"capped":   {Seed: 2, MaxDelay: 20 * time.Microsecond, MaxTransfer: 64 << 10, MaxSend: 8 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, 4, func(t *testing.T, count int, policy string) {
				conformance.Run(t, func() conformance.Opener { return reorderRails(opt, count, policy, name == "capped") })
			})
		})
	}
}

// TestHuge takes a second or two for each network, so it has only a few.
func TestHuge(t *testing.T) {
	if *transports != "" || testing.Short() {
		t.Skip("moves 4 GiB, so it runs with neither -transports nor -short")
	}
	t.Run("64KiB-messages", func(t *testing.T) {
		conformance.RunHuge(t, reorderRails(reorder.Options{MaxTransfer: 64 << 10}, 4, config.PolicySplit, true))
	})
	t.Run("one-split-write", func(t *testing.T) {
		conformance.RunHuge(t, reorderRails(reorder.Options{}, 3, config.PolicyAuto, false))
	})
	t.Run("fabric:tcp", func(t *testing.T) {
		_, err := fabric.Version()
		testenv.Need(t, "fabric", err)
		conformance.RunHuge(t, func() (transport.Endpoint, error) { return fabric.Open(fabric.Config{Provider: "tcp"}) })
	})
}

// nic passes for hardware, which the caller of a joined endpoint drives without workers.
type nic struct{ transport.Endpoint }

func (n nic) Info() transport.Info {
	info := n.Endpoint.Info()
	info.Software = false
	return info
}

// reorderRails gives each rail a network of its own, so that one rail cannot stand in for another.
func reorderRails(opt reorder.Options, count int, policy string, hardware bool) conformance.Opener {
	networks := make([]*reorder.Network, count)
	for i := range networks {
		networks[i] = reorder.New(opt)
		opt.Seed += 100
	}
	return func() (transport.Endpoint, error) {
		if count == 1 {
			return networks[0].Open(), nil
		}
		var all []transport.Endpoint
		for _, network := range networks {
			e := network.Open()
			if hardware {
				e = nic{e}
			}
			all = append(all, e)
		}
		return rails.Join(all, policy)
	}
}

// each runs with one rail, and with several under each policy, unless the flags narrow that.
func each(t *testing.T, several int, run func(t *testing.T, count int, policy string)) {
	if *railCount != 0 || *transports != "" {
		several = *railCount
	}
	if *railCount <= 1 {
		t.Run("1", func(t *testing.T) { run(t, 1, config.PolicyAuto) })
	}
	usual := "single,round-robin,split,auto"
	if testing.Short() {
		usual = "round-robin,split"
	}
	for policy := range strings.SplitSeq(cmp.Or(*policies, usual), ",") {
		if several > 1 {
			t.Run(strconv.Itoa(several)+"-"+policy, func(t *testing.T) { run(t, several, policy) })
		}
	}
}

func TestTransports(t *testing.T) {
	names := *transports
	if names == "" {
		names = "fabric:tcp,fabric:shm"
	}
	for name := range strings.SplitSeq(names, ",") {
		spec, err := backend.Parse(name)
		if err != nil {
			t.Fatal(err)
		}
		feature := "fabric"
		if spec.Backend == backend.Verbs || spec.Name == "verbs" {
			feature = "verbs"
		}
		t.Run(spec.String(), func(t *testing.T) {
			each(t, 2, func(t *testing.T, count int, policy string) {
				open := func() (transport.Endpoint, error) {
					return backend.Open(spec, backend.Options{Rails: strconv.Itoa(count), Policy: policy})
				}
				e, err := open()
				if *transports != "" {
					t.Setenv("WARPRAIL_TEST_REQUIRE", feature)
				}
				testenv.Need(t, feature, err)
				if err := e.Close(); err != nil {
					t.Fatal(err)
				}
				conformance.Run(t, func() conformance.Opener { return open })
			})
		})
	}
}
