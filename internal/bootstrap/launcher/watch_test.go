package launcher

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestJoinWaitsOnlyWhileEveryRankRuns(t *testing.T) {
	j := Job{Name: Warprail, Size: 2, rendezvous: testenv.Rendezvous(t), token: "secret"}
	running, err := AdvertiseRunning(j.rendezvous)
	if err != nil {
		t.Fatal(err)
	}
	const limit = 20 * time.Millisecond
	ctx, cancel := j.JoinContext(limit)
	defer cancel()
	joined := make(chan error, 1)
	go func() {
		_, err := j.Join(ctx, Options{})
		joined <- err
	}()
	select {
	case err := <-joined:
		t.Fatalf("the join ended while rank 1 was running: %v", err)
	case <-time.After(10 * limit):
	}
	if err := running.Close(); err != nil {
		t.Fatal(err)
	}
	if err := <-joined; !errors.Is(err, errs.ErrTimeout) || !strings.Contains(err.Error(), "PE 1") {
		t.Errorf("after rank 1 had exited: %v", err)
	}
}
