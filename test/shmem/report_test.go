package shmem_test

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
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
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

func TestStallReportSaysWhatWaitsOnEachPE(t *testing.T) {
	var log journal
	cfg, network := OverReorder(Small(), reorder.Options{})
	cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
	met := NewBarrier(3)
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		flag := Must(shmem.Alloc[uint64](ctx, pe, 4, shmem.Host))
		flag.Local()[3] = 5
		met()
		switch pe.Rank() {
		case 0:
			network.Hold(2)
			Check(pe.Signal(2, shmem.Signal{Word: flag, Index: 3, Value: 7}))
			Check(pe.Quiet(ctx))
		case 1:
			Eventually(func() string { return pe.StallReport(ctx) },
				"PE 0:\n  host: quiet, for ", "to PE 2: 1 messages or fragments unconfirmed", "PE 1:\n  nothing is waiting\n",
				"PE 2:\n  host: signal wait for element 3 >= 7, last seen as 5, for ")
			Check(unix.Kill(os.Getpid(), unix.SIGUSR2))
			Eventually(log.String, "pe=0 category=stall", "pe=1 category=stall", "last seen as 5")
			network.Resume(2)
		case 2:
			Must(pe.SignalWait(ctx, flag, 3, shmem.GreaterEqual, 7))
		}
		Check(pe.Barrier(ctx))
	})
}

func TestTimeoutMakesEveryPEReport(t *testing.T) {
	var log journal
	cfg := Small()
	cfg.Logger, cfg.Timeout = slog.New(slog.NewTextHandler(&log, nil)), time.Second
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		if pe.Rank() == 0 {
			ExpectError(pe.Barrier(context.Background()), shmem.ErrTimeout, 1)
			Expect(strings.Contains(log.String(), "host: barrier, waiting for PE 1, for 1"), "the call returned before its report:\n%s", &log)
		}
		Eventually(log.String, `pe=1 category=stall why="another PE has waited long, or was signalled" state="nothing is waiting"`)
	})
}

func TestStatsCountEachPeerAndRail(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			a, data := Must(shmem.Alloc[uint64](ctx, pe, 1<<14, shmem.Host)), make([]uint64, 1<<14)
			Check(a.P(other, 0, 1))
			Check(a.PutSignal(other, 1, data[1:], shmem.Signal{Word: a}))
			Check(a.PutStrided(other, 1, 2, data, 1, 3))
			Check(a.Get(ctx, data, other, 0))
			Must(a.G(ctx, other, 0))
			Check(shmem.AtomicInc(a, other, 0))
			Check(pe.Barrier(ctx))
			stats := pe.Stats()
			got, mapped := stats.Peers[other], Must(pe.Route(other, shmem.Host)).Path == "mapped"
			Expect(mapped || got.MessagesSent > 0 && got.MessagesReceived > 0, "no messages in %+v", got)
			got.MessagesSent, got.MessagesReceived = 0, 0
			want := shmem.PeerStats{Puts: 5, Gets: 2, Atomics: 2, BytesPut: 8 * (1<<14 + 3), BytesGot: 8 * (1<<14 + 1)}
			Expect(got == want && stats.Peers[pe.Rank()] == shmem.PeerStats{}, "the counters are %+v, want %+v", stats.Peers, want)
			var bytes uint64
			for _, rail := range stats.Rails {
				bytes += rail.Bytes
			}
			Expect(mapped || bytes > want.BytesPut && len(stats.Rails) == len(Core(pe).Fabric().Rails()), "the rails are %+v", stats.Rails)
		})
	})
}
