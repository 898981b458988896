//go:build !noverbs

package verbs

import (
	"bytes"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
)

// connectionLog makes one connection between two devices, and returns what both read back from their queue pairs.
func connectionLog(t *testing.T, choice config.NICChoice) string {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r := newRigWith(t, Config{NIC: choice, Logger: logger}, "ib0", "ib1")
	a, b := r.nodes[0], r.nodes[1]
	must(t, r.do(a, rma(transport.Write, 1, r.random(a, 8), r.random(b, 8))))
	return log.String()
}

func TestSettingsReachTheQueuePairs(t *testing.T) {
	useStandIn(t)
	relaxed := &verbstest.Control(t).RelaxedRegions
	expect := func(choice config.NICChoice, wantRelaxed bool, words ...string) {
		t.Helper()
		before := relaxed.Load()
		log := connectionLog(t, choice)
		for _, word := range words {
			if strings.Count(log, word) != 2 {
				t.Errorf("%+v: want %q on both sides of:\n%s", choice, word, log)
			}
		}
		if got := relaxed.Load() > before; got != wantRelaxed {
			t.Errorf("%+v: relaxed ordering is %v", choice, got)
		}
	}
	expect(config.NICChoice{}, true, "service_level=0 pkey_index=0 timeout=20 retries=6 ece=0x10000002")
	expect(config.NICChoice{ServiceLevel: 5, PartitionKey: 0x8002}, true, "service_level=5 pkey_index=2")
	t.Setenv("NCCL_IB_SL", "3")
	t.Setenv("NCCL_IB_PKEY", "2")
	t.Setenv("NCCL_IB_ECE_ENABLE", "0")
	t.Setenv("NCCL_IB_PCI_RELAXED_ORDERING", "0")
	expect(config.NICChoice{}, false, "service_level=3 pkey_index=2", "ece=0x0")

	for _, absent := range []string{"1", "3", "0x8001"} {
		t.Setenv("NCCL_IB_PKEY", absent)
		_, err := Open(Config{Device: "ib0"})
		expectError(t, err, errs.ErrNotSupported, "no partition key", "NCCL_IB_PKEY", "0 (0xffff), 2 (0x8002)")
	}
}

func TestOrderIsDeclaredWhereItHolds(t *testing.T) {
	useStandIn(t)
	for _, c := range []struct {
		cfg    Config
		device string
		want   bool
	}{
		{Config{}, "ib0", true},
		{Config{Unordered: true}, "ib0", false},
		{Config{NIC: config.NICChoice{QueuePairs: 2}}, "ib0", false},
		{Config{}, "efa0", false},
	} {
		if got := newRigWith(t, c.cfg, c.device).nodes[0].Info().Ordered; got != c.want {
			t.Errorf("%+v on %s: Ordered is %v", c.cfg, c.device, got)
		}
	}
	testOrder(newRig(t, "ib0", "ib1"))
}

func TestGuestOrder(t *testing.T) {
	verbstest.NeedGuest(t)
	testOrder(newRig(t, "rxe0", "rxe1"))
}

// testOrder posts a send right behind a long write, and then behind one that fails.
func testOrder(r *rig) {
	a, b := r.nodes[0], r.nodes[1]
	src, dst, word, inbox := r.random(a, 1<<20), r.random(b, 1<<20), r.random(a, 8), r.random(b, 8)
	write, send, recv := rma(transport.Write, 1, src, dst), rma(transport.Send, 1, word, inbox), rma(transport.Recv, 0, inbox, inbox)
	r.post(b, recv, recv)
	r.post(a, write, send)
	must(r.T, r.take(b, 1)[0].Err)
	r.same(dst.data, src.data)
	r.take(a, 2)

	write.Remote.Token ^= 0x5a
	r.post(a, write, send)
	done := r.take(a, 2)
	expectError(r.T, done[0].Err, errs.ErrOutOfRange)
	expectError(r.T, done[1].Err, errs.ErrPeerLost)
	r.take(b, 0)
}

// TestOneDoorbellForEachQueuePair has the target keep the default of one queue pair, since the two need not agree.
func TestOneDoorbellForEachQueuePair(t *testing.T) {
	useStandIn(t)
	const pairs, count = 3, 132
	r := newRigWith(t, Config{NIC: config.NICChoice{QueuePairs: pairs}}, "ib0", "ib1")
	a, b := r.nodes[0], r.nodes[1]
	b.settings.QueuePairs = 1
	src, dst := r.random(a, 8), r.random(b, 8)
	var batch []transport.Op
	for i := range count {
		batch = append(batch, rma([]transport.Kind{transport.WriteImm, transport.Send}[i%2], 1, src, dst))
	}
	doorbells := &verbstest.Control(t).Doorbells
	for _, connected := range []bool{false, true} {
		r.post(b, slices.Repeat([]transport.Op{rma(transport.Recv, 0, dst, dst)}, count/2)...)
		before := doorbells.Load()
		r.post(a, batch...)
		if rung := doorbells.Load() - before; connected && rung != pairs+1 {
			t.Errorf("%d operations on %d queue pairs rang %d doorbells", count, pairs+1, rung)
		}
		for _, done := range append(r.take(a, count), r.take(b, count)...) {
			must(t, done.Err)
		}
	}
}

func TestReceiveIntoGPUNeedsLibmlx5(t *testing.T) {
	useStandIn(t)
	t.Setenv(MLX5LibraryEnv, filepath.Join(t.TempDir(), "missing.so"))
	a := newRig(t, "ib0").nodes[0]
	region, err := a.RegisterDevice(transport.DeviceMemory{Address: onGPU, Length: 8, DMABuf: -1})
	must(t, err)
	_, err = a.Post([]transport.Op{{Kind: transport.Recv, Local: region, Length: 8}})
	expectError(t, err, errs.ErrNotSupported, "GPU memory", MLX5LibraryEnv)
}
