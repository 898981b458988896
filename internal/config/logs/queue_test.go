package logs

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// gated is a writer that takes nothing until it is opened.
type gated struct {
	open chan struct{}
	strings.Builder
}

func (g *gated) Write(b []byte) (int, error) {
	<-g.open
	return g.Builder.Write(b)
}

func TestQueueHandlesAMessageBeforeItsAuthorGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := For(NewQueue(New(&out, All(slog.LevelWarn)).Handler()).Logger(), Stall).WithGroup("g")
		log.Info("hidden")
		log.Warn("shown", "n", 1)
		if got := out.String(); strings.Contains(got, "hidden") || !strings.Contains(got, "msg=shown category=stall g.n=1") {
			t.Errorf("logged %q", got)
		}
	})
}

func TestBlockedHandlerDelaysOneMessageAndLosesOnlyTheExcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gated{open: make(chan struct{})}
		q := NewQueue(slog.NewTextHandler(out, nil))
		start := time.Now()
		for i := range maxQueued + 3 {
			q.Logger().Info("m", "n", i)
		}
		if waited := time.Since(start); waited != handOffLimit {
			t.Errorf("the authors waited for %v", waited)
		}
		close(out.open)
		q.Flush()
		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		if len(lines) != maxQueued+1 || !strings.HasSuffix(lines[1], "count=3") {
			t.Fatalf("%d lines, of which the second is %q", len(lines), lines[1])
		}
		for i, line := range lines[2:] {
			if !strings.HasSuffix(line, fmt.Sprint("n=", i+1)) {
				t.Fatalf("message %d is %q", i+1, line)
			}
		}
	})
}

// slowWriter takes just under the limit over each write.
type slowWriter struct{}

func (slowWriter) Write(b []byte) (int, error) {
	time.Sleep(handOffLimit - time.Millisecond)
	return len(b), nil
}

func TestSlowHandlerDelaysAuthorsOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const messages = 10
		log, start := NewQueue(slog.NewTextHandler(slowWriter{}, nil)).Logger(), time.Now()
		for range messages {
			log.Info("m")
		}
		if waited := time.Since(start); waited != handOffLimit {
			t.Errorf("the authors waited for %v", waited)
		}
		time.Sleep(messages * handOffLimit)
	})
}
