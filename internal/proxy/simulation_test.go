package proxy_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/testkit/sim"
)

var schedules = flag.Int("schedules", 500, "how many schedules TestSimulatedJobsKeepTheirPromises runs")

func drawOp(pes int) *rapid.Generator[op] {
	kinds := []opKind{opPut, opPutSignal, opFence, opGet, opPut, opAtomic, opPutSignal, opStore, opQuiet, opPages, opPut, opFence, opSleep}
	return rapid.Custom(func(t *rapid.T) op {
		flags := rapid.Uint16().Draw(t, "flags") * 0x9e37 >> 6 // rapid favours small numbers
		return op{
			Kind: rapid.SampledFrom(kinds).Draw(t, "kind"), Target: rapid.IntRange(0, pes-1).Draw(t, "target"),
			Local: rapid.IntRange(0, localKinds-1).Draw(t, "local"), Length: rapid.IntRange(0, maxLength/8).Draw(t, "words")*8 + int(flags>>7),
			Skew: []int{0, 0, 8, 3}[flags&3], Device: flags&4 != 0, SignalDevice: flags&8 != 0, Blocking: flags&16 != 0, Adds: flags&32 != 0,
		}
	})
}

func drawScenario(t *rapid.T) scenario {
	duration := func(name string, choices ...time.Duration) time.Duration {
		return rapid.SampledFrom(choices).Draw(t, name)
	}
	rarely := func(name string) bool { return rapid.IntRange(0, 6).Draw(t, name) == 2 }
	const us = time.Microsecond
	s := scenario{
		Seed: rapid.Uint64().Draw(t, "seed"), Map: rapid.Bool().Draw(t, "map"), SameGPU: rapid.Bool().Draw(t, "same GPU"),
		Jitter: duration("jitter", us, 20*us), CopyJitter: duration("copy jitter", 300*us, 5*us), CopyQueueDepth: rapid.IntRange(1, 8).Draw(t, "depth"),
		MaxSegment: rapid.SampledFrom([]int{2000, 400, 8000}).Draw(t, "longest segment"),
		Rails:      rapid.SampledFrom([]int{1, 1, 1, 3, 1, 1}).Draw(t, "rails"),
		Network: sim.Network{
			Latency: duration("latency", 2*us, 50*us), Jitter: duration("network jitter", 200*us, 10*us, 0), Silent: rapid.Bool().Draw(t, "silent"),
			RefuseRate: rapid.SampledFrom([]float64{0, 0.3}).Draw(t, "refusals"), MaxParts: rapid.IntRange(1, 4).Draw(t, "parts"),
			Ordered: rapid.IntRange(0, 2).Draw(t, "ordered") == 1,
		},
	}
	slow := rarely("slow link")
	if slow {
		s.Network.ByteTime = 200 * us
	}
	if rarely("crash") {
		s.CrashAfter, s.Announced = rapid.IntRange(1, 600).Draw(t, "crash after"), s.Map || rapid.Bool().Draw(t, "announced")
	} else if rarely("failure") {
		s.FailedOperation = rapid.IntRange(1, 30).Draw(t, "failed operation")
	}
	pes := rapid.IntRange(2, 3).Draw(t, "PEs")
	for range pes {
		s.PEs = append(s.PEs, peSpec{
			Domain: rapid.IntRange(0, 1).Draw(t, "domain"), GPUDirect: rapid.IntRange(staged, directWithFlush).Draw(t, "GPUDirect"),
			ClosesEarly: rarely("closes early") && !slow, Scripts: rapid.SliceOfN(rapid.SliceOfN(drawOp(pes), 0, 14), 1, 2).Draw(t, "scripts"),
		})
	}
	return s
}

// The model is in model_test.go, and what each call promises in script_test.go. A failure prints the
// -rapid.seed that replays it.
func TestSimulatedJobsKeepTheirPromises(t *testing.T) {
	checks := flag.Lookup("rapid.checks").Value
	defer func(usual string) { must(0, checks.Set(usual)) }(checks.String())
	must(0, checks.Set(fmt.Sprint(*schedules)))
	rapid.Check(t, func(t *rapid.T) {
		if err := newJob(drawScenario(t)).run(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestASeedReplaysExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		first, second := newJob(s), newJob(s)
		if a, b := first.run(), second.run(); fmt.Sprint(a) != fmt.Sprint(b) || first.world.Trace() != second.world.Trace() {
			t.Fatalf("one run ended with %v at %v, and the other with %v at %v", a, first.world.Now(), b, second.world.Now())
		}
	})
}
