package moe

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/moeref"
	"github.com/warprail/warprail/pkg/shmem"
)

// PEs 0 and 1 map each other, and reach PE 2 over the network. That one dies in the middle of a round.
func TestExchangeOfMixedPeersNamesALostOne(t *testing.T) { inProcesses(t, "fabric:tcp", mixedPE) }

func TestExchangeEndsOnceALossIsAcknowledged(t *testing.T) { inProcesses(t, "auto", acknowledgingPE) }

func TestExchangeEndsOnceANetworkPeersLossIsAcknowledged(t *testing.T) {
	inProcesses(t, "fabric:tcp", func(m *member) {
		check(m.pe.Barrier(ctx))
		if m.pe.Rank() < 2 {
			check(m.DispatchSend(m.stream, m.tokens, m.experts, m.layer.MaxTokens))
			check(m.Wait(ctx, m.stream))
		}
		receiveAfterALoss(m)
	})
}

// inProcesses runs three PEs, of which the last has that transport and exits with status 7.
func inProcesses(t *testing.T, last string, body func(m *member)) {
	needGPU(t)
	if os.Getenv("WARPRAIL_RANK") != "" {
		if err := guarded(func() {
			l := small
			l.PEs, l.Experts = 3, 12
			m := join(must(shmem.Open(ctx, jobConfig(""))), l, 2)
			body(m)
			check(errors.Join(m.Close(ctx), m.pe.Close()))
		}); err != nil {
			t.Fatal(err)
		}
		return
	}
	rendezvous := testenv.Rendezvous(t)
	results := make(chan error)
	for rank, transport := range []string{"auto", "auto", last} {
		cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		cmd.Env = append(os.Environ(), "WARPRAIL_RANK="+strconv.Itoa(rank), "WARPRAIL_SIZE=3", "WARPRAIL_TOKEN=test",
			"WARPRAIL_RENDEZVOUS="+rendezvous, "WARPRAIL_TRANSPORT="+testenv.Transport(transport), "WARPRAIL_LOG=error",
			"CUDA_DEVICE_MAX_CONNECTIONS=8") // contexts with more take seconds to make
		go func() {
			out, err := cmd.CombinedOutput()
			if err != nil && (rank != 2 || cmd.ProcessState.ExitCode() != 7) {
				results <- fmt.Errorf("PE %d: %w\n%s", rank, err, out)
			} else {
				results <- nil
			}
		}()
	}
	if err := errors.Join(<-results, <-results, <-results); err != nil {
		t.Fatal(err)
	}
}

// The lost PE has raised its flag, so no wait fails.
func acknowledgingPE(m *member) {
	check(m.DispatchSend(m.stream, m.tokens, m.experts, m.layer.MaxTokens))
	check(m.Wait(ctx, m.stream))
	receiveAfterALoss(m)
}

func receiveAfterALoss(m *member) {
	check(m.pe.Barrier(ctx))
	if m.pe.Rank() == 2 {
		time.Sleep(time.Second) // so that the others leave that barrier
		os.Exit(7)
	}
	expect(m.pe.Barrier(ctx), shmem.ErrPeerLost, "PE 2")
	expect(m.pe.Acknowledge(), shmem.ErrPeerLost, "PE 2")
	check(m.DispatchReceive(m.stream))
	expect(m.Wait(ctx, m.stream), shmem.ErrPeerLost, "PE 2")
	check(moeref.Compare("offsets", m.Offsets, make([]int32, 5)))
}

func mixedPE(m *member) {
	pe, l := m.pe, m.layer
	if near, far := must(pe.Route(1, shmem.Device)), must(pe.Route(2, shmem.Device)); pe.Rank() == 0 && (near.Path != "mapped" || far.Path == "mapped") {
		check(fmt.Errorf("the routes are %+v and %+v", near, far))
	}
	for seed := range uint64(4) {
		m.round(batches(l, seed, full(l), map[bool]moeref.Router{true: l.Uniform, false: skewed(l)}[seed%2 == 0]), seed < 2)
	}
	check(m.Dispatch(m.stream, m.tokens, m.experts, l.MaxTokens))
	check(m.Wait(ctx, m.stream))
	check(pe.Barrier(ctx))
	if pe.Rank() == 2 {
		os.Exit(7)
	}
	check(m.Combine(m.stream, m.sums, m.weights, l.MaxTokens))
	err := m.Wait(ctx, m.stream)
	expect(err, shmem.ErrPeerLost, "can only be closed")
	if !errors.As(err, new(*shmem.PeerError)) {
		check(err)
	}
	expect(m.DispatchReceive(m.stream), shmem.ErrPeerLost, "PE 2")
	expect(pe.Acknowledge(), shmem.ErrPeerLost, "PE 2")
}
