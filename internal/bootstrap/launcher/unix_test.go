package launcher

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/errs"
)

// runRanks runs a rank of that size for each of sizes, and returns their errors.
func runRanks(ctx context.Context, sizes []int, body func(rank int, x service) error) []error {
	name, outcomes := "@warprail-test-"+rand.Text(), make([]error, len(sizes))
	var ranks errgroup.Group
	for rank, size := range sizes {
		ranks.Go(func() error {
			x, err := connectUnix(ctx, name, rank, size)
			if err == nil {
				err = errors.Join(body(rank, x), x.Finalize(ctx))
			}
			outcomes[rank] = err
			return nil
		})
	}
	_ = ranks.Wait()
	return outcomes
}

func TestLocalAllGather(t *testing.T) {
	ctx := t.Context()
	gather := func(rank int, x service) error {
		all, err := x.AllGather(ctx, []byte{byte(rank), 9})
		if got := fmt.Sprint(all); err == nil && got != "[[0 9] [1 9] [2 9]]" {
			return errors.New(got)
		}
		return err
	}
	if err := errors.Join(runRanks(ctx, []int{3, 3, 3}, gather)...); err != nil {
		t.Error(err)
	}
	if got := runRanks(ctx, []int{2, 3}, gather); !errors.Is(got[0], errs.ErrMismatch) || !errors.Is(got[1], errs.ErrPeerLost) {
		t.Errorf("unlike sizes gave %v", got)
	}
	got := runRanks(ctx, []int{3, 3, 3}, func(rank int, x service) error {
		if rank == 2 {
			return nil
		}
		return gather(rank, x)
	})
	if !errors.Is(got[0], errs.ErrPeerLost) || !errors.Is(got[1], errs.ErrPeerLost) {
		t.Errorf("a rank that went gave %v", got)
	}
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	var peer *errs.PeerError
	if err := runRanks(ctx, []int{2}, gather)[0]; !errors.Is(err, context.DeadlineExceeded) || !errors.As(err, &peer) || peer.Rank != 1 {
		t.Errorf("a rank that never came gave %v", err)
	}
}
