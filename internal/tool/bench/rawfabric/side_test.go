//go:build !nofabric

package rawfabric_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func need(t *testing.T, provider string) {
	_, err := fabric.Devices(fabric.Config{Provider: provider})
	testenv.Need(t, "fabric", err)
}

func eachProvider(t *testing.T, test func(t *testing.T, provider string)) {
	for _, provider := range []string{"tcp", "shm"} {
		t.Run(provider, func(t *testing.T) {
			need(t, provider)
			test(t, provider)
		})
	}
}

// sides returns the two parties to a baseline in one process, the initiator first.
func sides(provider string) (pair [2]rawfabric.Side) {
	mail := [2]chan []byte{make(chan []byte, 4), make(chan []byte, 4)}
	for i := range pair {
		pair[i] = rawfabric.Side{
			Config:    fabric.Config{Provider: provider},
			Initiator: i == 0,
			Exchange: func(ctx context.Context, mine []byte) ([]byte, error) {
				mail[1-i] <- mine
				select {
				case theirs := <-mail[i]:
					return theirs, nil
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			},
		}
	}
	return pair
}

type measurement func(rawfabric.Side) (rawfabric.Timing, error)

func measure(pair [2]rawfabric.Side, run measurement) (timings [2]rawfabric.Timing, failures [2]error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		timings[1], failures[1] = run(pair[1])
	}()
	timings[0], failures[0] = run(pair[0])
	<-done
	return timings, failures
}

func TestBaselines(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		ctx := t.Context()
		for name, run := range map[string]measurement{
			"bandwidth":        func(s rawfabric.Side) (rawfabric.Timing, error) { return s.WriteBandwidth(ctx, 1<<20+1, 4, 10) },
			"one small write":  func(s rawfabric.Side) (rawfabric.Timing, error) { return s.WriteBandwidth(ctx, 1, 1, 1) },
			"rate":             func(s rawfabric.Side) (rawfabric.Timing, error) { return s.WriteRate(ctx, 8, 5000) },
			"round trip":       func(s rawfabric.Side) (rawfabric.Timing, error) { return s.RoundTrip(ctx, 4, 10) },
			"large round trip": func(s rawfabric.Side) (rawfabric.Timing, error) { return s.RoundTrip(ctx, 100_000, 5) },
		} {
			timings, failures := measure(sides(provider), run)
			if err := errors.Join(failures[:]...); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if timings[0] != timings[1] || timings[0].Elapsed <= 0 || timings[0].Method == "" {
				t.Errorf("%s: the sides report %+v", name, timings)
			}
		}
	})
}

func TestBaselineSidesDisagree(t *testing.T) {
	need(t, "tcp")
	_, failures := measure(sides("tcp"), func(s rawfabric.Side) (rawfabric.Timing, error) {
		return s.RoundTrip(t.Context(), map[bool]int{true: 8, false: 16}[s.Initiator], 1)
	})
	for _, err := range failures {
		if !errors.Is(err, errs.ErrMismatch) {
			t.Errorf("got %v, want ErrMismatch", err)
		}
	}
}

func TestBaselineDeadline(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, failures := measure(sides(provider), func(s rawfabric.Side) (rawfabric.Timing, error) { return s.WriteRate(ctx, 8, 1<<40) })
		for _, err := range failures {
			if !errors.Is(err, errs.ErrTimeout) && !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want a timeout", err)
			}
		}
	})
}
