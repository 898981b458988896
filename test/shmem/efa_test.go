package shmem_test

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/pkg/shmem"
)

var efaTests = flag.String("efa-tests", "", "the `pattern` of the tests that TestOnEFA runs; by default those that -transports does")

// rerunOnEFA runs tests of this binary in a process whose libfabric finds the stand-in's EFA devices.
func rerunOnEFA(t *testing.T, features string, args ...string) {
	testenv.Need(t, "libfabric2", verbstest.CheckLibfabric("2.1"))
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	if testing.Short() {
		args = append(args, "-test.short")
	}
	cmd := exec.CommandContext(t.Context(), self, append(args, "-test.v", "-test.skip=^TestOnEFA$")...)
	cmd.Env = append(os.Environ(), verbstest.EFAHost(t, features)...)
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("--- PASS")) {
		t.Fatalf("%v\n%s", err, out)
	}
	if *efaTests != "" {
		t.Logf("%s", out)
	}
}

// TestOnEFA runs the suite on libfabric's own EFA provider.
func TestOnEFA(t *testing.T) {
	for _, c := range []struct{ name, transport, features string }{
		{"efa-direct", "fabric:efa-direct", verbstest.EFAWithUnsolicited},
		{"efa-direct-with-receives", "fabric:efa-direct", verbstest.EFAWithWrites},
		{"efa", "fabric:efa", verbstest.EFAWithUnsolicited},
		{"efa-without-writes", "fabric:efa", verbstest.EFAWithReads},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.features == verbstest.EFAWithWrites { // an older efa-direct insists on unsolicited writes
				testenv.Need(t, "libfabric2", verbstest.CheckLibfabric("2.4"))
			}
			rerunOnEFA(t, c.features, "-transports="+c.transport, "-test.run="+*efaTests)
		})
	}
}

func TestAutoTakesTheBestEFA(t *testing.T) {
	for want, features := range map[string]string{"fabric:efa-direct": verbstest.EFAWithUnsolicited, "fabric:efa": verbstest.EFAWithReads} {
		t.Run(want, func(t *testing.T) {
			if os.Getenv("VERBS_STANDIN_EFA") != features {
				rerunOnEFA(t, features, "-test.run=^"+t.Name()+"$")
				return
			}
			cfg := Mixed(Small())
			cfg.Rails = "rdmap16s27,rdmap32s27"
			RunJob(t, 4, cfg, func(pe *shmem.PE) {
				Check(pe.Barrier(t.Context()))
				if got := Must(pe.Route((pe.Rank()+2)%4, shmem.Host)).Transport; got != want {
					t.Errorf("auto took %s", got)
				}
			})
		})
	}
}
