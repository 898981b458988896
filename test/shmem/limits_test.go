package shmem_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/rlimittest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// startProcesses runs the calling test again as each PE of a job, and waits for all to pass.
func startProcesses(t *testing.T, size int) {
	rendezvous := testenv.Rendezvous(t)
	var waits []func() string
	for rank := range size {
		waits = append(waits, rlimittest.Start(t, "", "WARPRAIL_RANK="+strconv.Itoa(rank), "WARPRAIL_SIZE="+strconv.Itoa(size),
			"WARPRAIL_RENDEZVOUS="+rendezvous, "WARPRAIL_TOKEN=test", "WARPRAIL_GPU=none"))
	}
	for _, wait := range waits {
		wait()
	}
}

// A PE uses up its descriptors after Open, and then PE 0 makes the first connection to PE 1.
func TestPEThatRunsOutOfDescriptorsSaysSo(t *testing.T) {
	const short, long = 300 * time.Millisecond, time.Minute
	for name, c := range map[string]struct {
		exhausted   int
		deadline    [2]time.Duration // by rank
		peerTimeout time.Duration
		want        error // on the exhausted PE
	}{
		"it cannot connect":                 {0, [2]time.Duration{long, short}, long, unix.EMFILE},
		"it cannot accept, and times out":   {1, [2]time.Duration{short, short}, long, shmem.ErrTimeout},
		"it cannot accept, and is given up": {1, [2]time.Duration{long, long}, 3 * time.Second, shmem.ErrPeerLost},
	} {
		t.Run(name, func(t *testing.T) {
			if _, isChild := rlimittest.Child(); !isChild {
				OverFabric(t, Config{}, "fabric:tcp")
				startProcesses(t, 2)
				return
			}
			rlimittest.Set(t, unix.RLIMIT_NOFILE, 100)
			pe := Must(shmem.Open(t.Context(), shmem.Config{Transport: "fabric:tcp", HeapSize: 16 << 20, Timeout: long, PeerTimeout: c.peerTimeout}))
			defer func() { _ = pe.Close() }() // it may report the put that never arrived
			synchronise := func() { Must(Core(pe).Group().AllGather(t.Context(), nil)) }
			if pe.Rank() == c.exhausted {
				rlimittest.UseUpDescriptors(t)
			}
			synchronise()
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline[pe.Rank()])
			defer cancel()
			var err error
			if pe.Rank() == 0 {
				err = pe.Barrier(ctx)
			} else { // a wait on an array would need an allocation, which connects the PEs
				err = Core(pe).Engine().Waits.Until(ctx, false, func() (bool, error) { return false, nil }, func() string { return "wait" })
			}
			if pe.Rank() == c.exhausted {
				rlimittest.WantText(t, err, "open-file limit is 100", "ulimit -n")
				if !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
				if report := Core(pe).Engine().Diag.Report(); !strings.Contains(report, "\n  the process is short of file descriptors") {
					t.Errorf("the stall report is\n%s", report)
				}
			} else if err == nil {
				t.Error("the other PE's call succeeded")
			}
			synchronise()
		})
	}
}
