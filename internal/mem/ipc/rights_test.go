package ipc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func neverGone() error { return nil }

// serveCounters exports, for each offset but zero, a counter that holds the offset.
func serveCounters(t *testing.T) *exportServer {
	server, err := serveExports(func(offset uint64) (int, error) {
		if offset == 0 {
			return -1, errors.New("nothing is there")
		}
		return unix.Eventfd(uint(offset), unix.EFD_CLOEXEC)
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.close() }) // a test may have closed it
	return server
}

func TestFetchGivesADescriptorOrTheCause(t *testing.T) {
	server := serveCounters(t)
	fd, err := server.fetch(t.Context(), 7, neverGone)
	if err != nil {
		t.Fatal(err)
	}
	counter, count := os.NewFile(uintptr(fd), "counter"), make([]byte, 8)
	_, err = counter.Read(count)
	if err := errors.Join(err, counter.Close()); err != nil || count[0] != 7 {
		t.Errorf("the descriptor gives %v, %v", count, err)
	}
	if _, err := server.fetch(t.Context(), 0, neverGone); !strings.Contains(fmt.Sprint(err), "nothing is there") {
		t.Errorf("a failed export gives %v", err)
	}
	if err := server.close(); err != nil {
		t.Fatal(err)
	}
	if _, err := server.fetch(t.Context(), 7, neverGone); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("a closed exporter gives %v", err)
	}
}

func TestFetchWithoutTheSecretGetsNothingAndEnds(t *testing.T) {
	wrong := Exporter{Socket: serveCounters(t).Socket, Secret: "another job's"}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := wrong.fetch(ctx, 7, neverGone); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("at the deadline: %v", err)
	}
	lost := errors.New("lost")
	if _, err := wrong.fetch(t.Context(), 7, func() error { return lost }); !errors.Is(err, lost) {
		t.Errorf("after a loss: %v", err)
	}
}
