package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// checkJob runs n checkers, each with a real PE, and returns the one report.
func checkJob(t *testing.T, n int, gpuSetting string, change func(rank int, x *checker)) *Report {
	t.Helper()
	carriers, reports, outcomes := bootstrap.InProcess(n), make(chan *Report, n), make([]error, n)
	var all sync.WaitGroup
	for rank, group := range bootstrap.InProcess(n) {
		x := &checker{group: group, timeout: time.Minute, host: fmt.Sprint("node", rank/2), probe: laptop, processFindings: []Finding{checkBinding(2, "")}}
		x.open = func(ctx context.Context, cfg shmem.Config) (*shmem.PE, error) {
			cfg.GPU = gpuSetting
			return shmem.Join(ctx, rank, n, carriers[rank].AllGather, cfg)
		}
		if gpuSetting == "none" {
			x.tester.retime = func(int) time.Duration { return time.Millisecond }
		}
		change(rank, x)
		all.Go(func() {
			outcomes[rank] = x.run(t.Context(), func(r *Report) error { reports <- r; return nil })
			_ = carriers[rank].Leave(nil)
		})
	}
	all.Wait()
	if len(reports) != 1 {
		t.Fatalf("%d reports; %v", len(reports), outcomes)
	}
	r := <-reports
	if slices.ContainsFunc(outcomes, func(err error) bool { return errors.Is(err, ErrUnhealthy) == r.Healthy }) {
		t.Errorf("the outcomes are %v after\n%s", outcomes, r.Text(true))
	}
	return r
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if n := strings.Count(text, part); n != 1 {
			t.Errorf("%q comes %d times in\n%s", part, n, text)
		}
	}
}

func TestOnePE(t *testing.T) {
	r := checkJob(t, 1, "none", func(int, *checker) {})
	wantText(t, r.Text(false), "0 -> 0", "no kernel was tried", "\nhealthy: 1 of 1 pair verified")
}

func TestWrongData(t *testing.T) {
	r := checkJob(t, 3, "none", func(rank int, x *checker) {
		x.tester.corrupt = func(to int, words []uint64) {
			if rank == 2 && to == 1 {
				words[len(words)-1] ^= 1
			}
		}
	})
	wantText(t, r.Text(false), "1 pair (2 -> 1): wrong data", "FAILED: 4 of 524288 words are wrong; the first, at byte 1048568",
		"NOT healthy: 5 of 6 pairs verified; 1 failure,", "a PE may use 2 CPUs\n")
}

// Pair 0 -> 1 is always slow, and 2 -> 0 only the first time.
func TestOutlier(t *testing.T) {
	var disturbed atomic.Bool
	r := checkJob(t, 3, "none", func(rank int, x *checker) {
		x.tester.retime = func(to int) time.Duration {
			if rank == 0 && to == 1 || rank == 2 && to == 0 && !disturbed.Swap(true) {
				return 2 * time.Millisecond
			}
			return time.Millisecond
		}
	})
	wantText(t, r.Text(false), "1 pair (0 -> 1): under 60%", "0.52 GB/s  SLOW", "0.52", "\nhealthy: 6 of 6 pairs verified; 0 failures, 1 warning")
}

func TestOutliersAreOfOneKind(t *testing.T) {
	near, far := Kind{"ipc", "mapped", spanHost}, Kind{"verbs", "gpudirect", spanNetwork}
	var pairs []Pair
	for i, speed := range []float64{100, 90, 95, 110, 10, 11, 3, 9} {
		pairs = append(pairs, Pair{From: i, To: 9, Kind: []Kind{near, far}[i/4], Speed: speed, Verified: true})
	}
	if got := findOutliers(pairs); !slices.Equal(got, []outlier{{6, 9, 4, 9}}) {
		t.Errorf("the outliers are %v", got)
	}
	slow := []float64{3, 3, 3, 3, 3}
	if !confirmed(slow, []float64{9, 9, 8, 9, 9}) || confirmed(slow, []float64{9, 9, 4, 9, 9}) || confirmed(slow, nil) {
		t.Error("only a steady typical pair may confirm an outlier")
	}
}

func TestStuckProbeIsNamed(t *testing.T) {
	r := checkJob(t, 1, "none", func(_ int, x *checker) {
		x.timeout, x.probe = 500*time.Millisecond, func() facts { <-t.Context().Done(); return laptop() }
		x.open = func(context.Context, shmem.Config) (*shmem.PE, error) { return nil, shmem.ErrClosed }
	})
	wantText(t, r.Text(false), "stuck in probing the driver", "NOT healthy")
}

func TestCausesHideTheirConsequences(t *testing.T) {
	r := checkJob(t, 3, "none", func(rank int, x *checker) {
		x.open = func(context.Context, shmem.Config) (*shmem.PE, error) {
			if rank == 0 {
				return nil, shmem.ErrPeerLost
			}
			return nil, fmt.Errorf("open PE %d: no NIC", rank)
		}
	})
	wantText(t, r.Text(false), "open: no NIC [PE 1-2]", "0 of 6 pairs verified; 1 failure,")
}

// goodResults are those of n PEs, two to a host, in which every put went well.
func goodResults(n int) (all []*peResult, hosts []string) {
	for rank := range n {
		host := fmt.Sprint("node", rank/2)
		hosts = append(hosts, host)
		all = append(all, &peResult{Host: host, HostID: host, Routes: []Kind{{Transport: "verbs", Path: "network"}},
			Route: make([]int, n-1), Speeds: slices.Repeat([]float32{20}, n-1), Checked: n - 1})
	}
	return all, hosts
}

func TestLargeReportsStayShort(t *testing.T) {
	all, hosts := goodResults(64)
	for rank, l := range all {
		f := checkBinding(1, "unbind")
		f.Hosts, f.Ranks = []string{l.Host}, []int{rank}
		if rank < 12 {
			l.Findings = []Finding{f}
		}
		if rank != 7 {
			l.Wrong = map[int]string{7: "noise"}
		}
	}
	r := assemble(all, hosts)
	text := r.Text(false)
	wantText(t, text, "[PE 0-11 on node0, node1, node2, node3 and 2 more]", "each has PE 7 in it [PE 7 on node3]",
		"verbs, network, one host: 63 pairs", "two hosts: 3906 pairs", "and 43 more that")
	if lines := strings.Count(text, "\n"); lines > 40 || strings.Count(r.Text(true), " GB/s\n") != 64*63-63 {
		t.Errorf("%d lines, or not every pair on request", lines)
	}
}

func TestFailedPut(t *testing.T) {
	all, hosts := goodResults(5)
	all[1].Speeds, all[1].Stop = all[1].Speeds[:3], &stop{Text: "put to PE 0: timed out", To: 0, Waits: true}
	all[2].Stop = &stop{Text: "barrier: peer lost", To: nobody, Waits: true}
	wantText(t, assemble(all, hosts).Text(false), "timed out [PE 1 on node0]", "   1 FAILED      -  20.0", "19 of 20 pairs verified; 1 failure,")
}

func TestLongLedgersComeInPages(t *testing.T) {
	groups := bootstrap.InProcess(2)
	for rank, group := range groups {
		group.Serve((&resultStore{result: peResult{Host: strings.Repeat("x", 1+rank*3*pageSize)}}).serve)
		defer func() { _ = group.Leave(nil) }()
	}
	all := collectResults(t.Context(), groups[0], time.Minute)
	if slices.Contains(all, nil) || len(all[0].Host) != 1 || len(all[1].Host) != 1+3*pageSize {
		t.Error("the results did not arrive whole")
	}
}

func TestKernelPuts(t *testing.T) {
	_, err := gpu.Devices()
	testenv.Need(t, "gpu", err)
	_, _, err = gpu.NVRTCVersion()
	testenv.Need(t, "nvrtc", err)
	_, err = fabric.Version()
	testenv.Need(t, "fabric", err)
	for _, spoiled := range []bool{false, true} {
		r := checkJob(t, 3, "0", func(rank int, x *checker) {
			x.transport = backend.Spec{Backend: backend.Fabric, Name: "tcp"}
			x.probe = server
			if spoiled && rank == 0 {
				x.tester.corrupt = func(_ int, words []uint64) { words[7]++ }
			}
		})
		want := "\nhealthy: 6 of 6"
		if spoiled {
			want = "NOT healthy: 4 of 6"
		}
		wantText(t, r.Text(false), "from a kernel", "0 -> 1    fabric:tcp, staged, one GPU", want)
	}
}
