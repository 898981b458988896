package launcher

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

func TestJoinWaitsOnlyWhileEveryRankRuns(t *testing.T) {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	j := Job{Name: Warprail, Size: 2, rendezvous: port.Addr().String(), token: "secret"}
	running, err := AdvertiseRunning(j.rendezvous)
	if err := errors.Join(err, port.Close()); err != nil {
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
