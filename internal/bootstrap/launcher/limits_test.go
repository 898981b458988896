package launcher

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/testkit/accepttest"
	"github.com/warprail/warprail/internal/testkit/rlimittest"
)

// gatherOnce connects to the other ranks at name, and checks one all-gather.
func gatherOnce(t *testing.T, name string, rank, size int) error {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	x, err := connectUnix(ctx, name, rank, size)
	if err != nil {
		return err
	}
	all, err := x.AllGather(ctx, []byte{byte(rank)})
	if err == nil && all[size-1][0] != byte(size-1) {
		err = errors.New("the last part is wrong")
	}
	return errors.Join(err, x.Finalize(ctx))
}

// gatherAsClients runs every rank but 0 at once, and returns the error of one that failed.
func gatherAsClients(t *testing.T, name string, size int) (failure error) {
	var ranks sync.WaitGroup
	var once sync.Once
	for rank := 1; rank < size; rank++ {
		ranks.Go(func() {
			if err := gatherOnce(t, name, rank, size); err != nil {
				once.Do(func() { failure = err })
			}
		})
	}
	ranks.Wait()
	return failure
}

func TestLocalRanksMeetWhileIdleConnectionsKeepComing(t *testing.T) {
	for name, size := range map[string]int{"small": 3, "largest": config.MaxPEs} {
		t.Run(name, func(t *testing.T) {
			if rlimit.Descriptors() < size+1000 {
				t.Skipf("the open-file limit of %d is too low for %d connections", rlimit.Descriptors(), size)
			}
			if socket, isChild := rlimittest.Child(); isChild {
				rlimittest.Set(t, unix.RLIMIT_NOFILE, uint64(size+24))
				if err := gatherOnce(t, socket, 0, size); err != nil {
					t.Fatal(err)
				}
				return
			}
			socket := "@warprail-test-" + rand.Text()
			wait := rlimittest.Start(t, socket)
			accepttest.KeepConnecting(t, "unix", socket, nil, []byte{1})
			if err := gatherAsClients(t, socket, size); err != nil {
				t.Fatal(err)
			}
			wait()
		})
	}
}

func TestLocalJobTooLargeForTheDescriptorLimit(t *testing.T) {
	const size = 40
	if socket, isChild := rlimittest.Child(); isChild {
		rlimittest.Set(t, unix.RLIMIT_NOFILE, 32)
		err := gatherOnce(t, socket, 0, size)
		rlimittest.WantText(t, err, "40 ranks", "open-file limit is 32", "ulimit -n")
		if errors.Is(err, context.DeadlineExceeded) {
			t.Error("rank 0 waited for its deadline")
		}
		return
	}
	socket := "@warprail-test-" + rand.Text()
	wait := rlimittest.Start(t, socket)
	for rank := 1; rank < size; rank++ {
		go func() { _ = gatherOnce(t, socket, rank, size) }() // each fails, or ends with the test
	}
	wait()
}
