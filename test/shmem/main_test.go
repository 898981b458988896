package shmem_test

import (
	"flag"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/verbstest"
)

// TestMain narrows a run with -transports to the tests that use them, unless -run says otherwise.
func TestMain(m *testing.M) {
	flag.Parse()
	if tests := flag.Lookup("test.run").Value; TransportsNamed() && tests.String() == "" {
		Check(tests.Set("^Test(PutFromAny|NonBlocking|SignalFollows|CountOfSignals|FencedPuts|ManyProducers|SmallPuts|" +
			"GetFromAny|AtomicsOfAllPEs|RegisteredMemory|BarriersOrder|CloseDelivers|PeerThatCloses|HostTrafficPasses)"))
	}
	m.Run()
	verbstest.Remove()
}
