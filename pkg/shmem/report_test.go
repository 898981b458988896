package shmem

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

// journal is a log that a test can wait on.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(b []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(b)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

// eventually waits until a text has every part.
func eventually(text func() string, parts ...string) {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		got, missing := text(), ""
		for _, part := range parts {
			if !strings.Contains(got, part) {
				missing = part
			}
		}
		if missing == "" {
			return
		}
		expect(time.Since(start) < 10*time.Second, "%q is missing from:\n%s", missing, got)
	}
}

func TestStallReportSaysWhatWaitsOnEachPE(t *testing.T) {
	var log journal
	cfg, network := overReorder(small(), reorder.Options{})
	cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
	met := kernelMeeting(3)
	run(t, 3, cfg, func(pe *PE) {
		ctx := t.Context()
		flag := must(Alloc[uint64](ctx, pe, 4, Host))
		flag.Local()[3] = 5
		switch met(); pe.Rank() {
		case 0:
			network.Hold(2)
			check(pe.Signal(2, Signal{Word: flag, Index: 3, Value: 7}))
			check(pe.Quiet(ctx))
		case 1:
			eventually(func() string { return pe.StallReport(ctx) },
				"PE 0:\n  host: quiet, for ", "to PE 2: 1 messages or pieces unconfirmed", "PE 1:\n  nothing is waiting\n",
				"PE 2:\n  host: signal wait for element 3 >= 7, last seen as 5, for ")
			check(unix.Kill(os.Getpid(), unix.SIGUSR2))
			eventually(log.String, "pe=0 category=stall", "pe=1 category=stall", "last seen as 5")
			network.Resume(2)
		case 2:
			must(pe.SignalWait(ctx, flag, 3, GreaterEqual, 7))
		}
		check(pe.Barrier(ctx))
	})
}

func TestTimeoutMakesEveryPEReport(t *testing.T) {
	var log journal
	cfg := small()
	cfg.Logger, cfg.Timeout = slog.New(slog.NewTextHandler(&log, nil)), time.Second
	run(t, 2, cfg, func(pe *PE) {
		if pe.Rank() == 0 {
			expectError(pe.Barrier(context.Background()), ErrTimeout, 1)
			expect(strings.Contains(log.String(), "host: barrier, waiting for PE 1, for 1"), "the call returned before its report:\n%s", &log)
		}
		eventually(log.String, `pe=1 category=stall why="another PE has waited long, or was signalled" state="nothing is waiting"`)
	})
}

func TestStatsCountEachPeerAndRail(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			a, data := must(Alloc[uint64](ctx, pe, 1<<14, Host)), make([]uint64, 1<<14)
			check(a.P(other, 0, 1))
			check(a.PutSignal(other, 1, data[1:], Signal{Word: a}))
			check(a.PutStrided(other, 1, 2, data, 1, 3))
			check(a.Get(ctx, data, other, 0))
			must(a.G(ctx, other, 0))
			check(AtomicInc(a, other, 0))
			check(pe.Barrier(ctx))
			stats := pe.Stats()
			got, mapped := stats.Peers[other], must(pe.Route(other, Host)).Path == "mapped"
			expect(mapped || got.MessagesSent > 0 && got.MessagesReceived > 0, "no messages in %+v", got)
			got.MessagesSent, got.MessagesReceived = 0, 0
			want := PeerStats{Puts: 5, Gets: 2, Atomics: 2, BytesPut: 8 * (1<<14 + 3), BytesGot: 8 * (1<<14 + 1)}
			expect(got == want && stats.Peers[pe.Rank()] == PeerStats{}, "the counters are %+v, want %+v", stats.Peers, want)
			var bytes uint64
			for _, rail := range stats.Rails {
				bytes += rail.Bytes
			}
			expect(mapped || bytes > want.BytesPut && len(stats.Rails) == len(pe.fabric.Rails()), "the rails are %+v", stats.Rails)
		})
	})
}

func TestMeterSurvivesItsSpills(t *testing.T) {
	var m meter
	m.both.Store((1<<23 - 2) * (1<<16 - 1) << 24)
	m.both.Add(1<<23 - 2)
	for range 5 {
		m.add(1, 1<<16-1)
	}
	var count, bytes uint64
	if m.addTo(&count, &bytes); count != 1<<23+3 || bytes != count*(1<<16-1) {
		t.Fatalf("%d operations of %d bytes", count, bytes)
	}
}

func TestTermsOfOtherBuilds(t *testing.T) {
	mine := terms{Wire: 3, Oldest: 2, HostHeap: 1}
	for theirs, want := range map[terms]bool{
		{Wire: 2, HostHeap: 1}: true, {Wire: 5, Oldest: 3, HostHeap: 1}: true,
		{Wire: 1, HostHeap: 1}: false, {Wire: 5, Oldest: 4, HostHeap: 1}: false, {Wire: 3, HostHeap: 2}: false,
	} {
		if mine.suits(theirs) != want || theirs.suits(mine) != want {
			t.Errorf("a PE with %v, and one with %v: want %v", mine, theirs, want)
		}
	}
}
