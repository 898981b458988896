package main

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/examples/internal/exampletest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

const cancelAfter = 2

// sluggish holds the cancelled request's later layers until it is told to finish, and a while longer.
type sluggish struct {
	worker
	held []layer
}

func (s *sluggish) send(l layer) error {
	if l.request != cancelled || l.number < cancelAfter-1 {
		return s.worker.send(l)
	}
	s.held = append(s.held, l)
	if l.number != cancelAfter {
		return nil
	}
	// The last wanted layer goes only now, so the cancellation finds at least one held.
	l, s.held = s.held[0], s.held[1:]
	return s.worker.send(l)
}

func (s *sluggish) finish(ctx context.Context) error {
	for ; len(s.held) > 0; s.held = s.held[1:] {
		time.Sleep(10 * time.Millisecond)
		if err := s.worker.send(s.held[0]); err != nil {
			return err
		}
	}
	return s.worker.finish(ctx)
}

// treacherous sends a layer of the cancelled request after the confirmation.
type treacherous struct{ worker }

func (w treacherous) send(l layer) error {
	if l.request == whole && l.number == 0 {
		late := l
		late.request = cancelled
		if err := w.worker.send(late); err != nil {
			return err
		}
	}
	return w.worker.send(l)
}

type starter func(ctx context.Context, pe *shmem.PE, m model, body func(*cache, worker) error) error

func checkRequests(t *testing.T, cfg shmem.Config, start starter, m model) {
	for name, c := range map[string]struct {
		wrap func(worker) worker
		want string
	}{
		"as it is":   {func(w worker) worker { return w }, "confirmed with [2-6] sent\n.* intact"},
		"held puts":  {func(w worker) worker { return &sluggish{worker: w} }, "confirmed with [3-6] sent\n.* intact"},
		"late write": {func(w worker) worker { return treacherous{w} }, fmt.Sprintf("layer 0 of request 2 has %d wrong words", m.pages*m.words)},
	} {
		var out strings.Builder
		err := shmem.Run(t.Context(), 2, cfg, func(pe *shmem.PE) error {
			return start(t.Context(), pe, m, func(cache *cache, w worker) error {
				return cache.serve(t.Context(), c.wrap(w), cancelAfter, &out)
			})
		})
		if got := fmt.Sprint(&out, err); !regexp.MustCompile(c.want).MatchString(got) || (err != nil) != (name == "late write") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestHostPEs(t *testing.T) {
	exampletest.OnHost(t, func(t *testing.T, cfg shmem.Config) {
		checkRequests(t, cfg, withWorker, model{layers: 8, pages: 3, words: 2500})
	})
}

// onThreads is a queue that runs each kernel at once.
type onThreads struct {
	pe   *shmem.PE
	play exampletest.Player
}

func (q onThreads) launch(kernel string, blocks int, args ...any) error {
	return q.play(q.pe, kernel, min(blocks, 2), args...)
}

func (onThreads) finish(context.Context) error { return nil }

func TestKernelsOnThreads(t *testing.T) {
	exampletest.OnThreads(t, source, func(t *testing.T, cfg shmem.Config, play exampletest.Player) {
		checkRequests(t, cfg, func(ctx context.Context, pe *shmem.PE, m model, body func(*cache, worker) error) error {
			return withKernels(ctx, pe, m, onThreads{pe, play}, body)
		}, model{layers: 8, pages: 3, words: 128})
	})
}

func TestGPU(t *testing.T) {
	exampletest.OnGPU(t, func(t *testing.T, cfg shmem.Config) {
		checkRequests(t, cfg, withWorker, model{layers: 8, pages: 19, words: 2500})
	})
}

func TestHostProgram(t *testing.T) {
	exampletest.NoGPU(t)
	checkProgram(t, "host")
}

func TestGPUProgram(t *testing.T) {
	exampletest.NeedGPU(t)
	checkProgram(t, "device")
}

func checkProgram(t *testing.T, memory string) {
	want := regexp.MustCompile(`^6 layers of 5 pages of 2 KiB, in ` + memory + ` memory
request 1: cancelled after 0 layers, and confirmed with [0-4] sent
request 2: took over its pages, which stayed intact
request 3: computed, streamed and checked in .*s a layer
$`)
	for how, got := range exampletest.Outputs(t, run, 2, "-layers=6", "-pages=5", "-page-kib=2", "-cancel=0") {
		if !want.MatchString(got) {
			t.Errorf("%s: got %q", how, got)
		}
	}
}

func TestBadFlags(t *testing.T) {
	exampletest.NoGPU(t)
	t.Setenv("WARPRAIL_HEAP_SIZE", "256M") // so that the largest problem fits on no machine
	for args, want := range map[string]string{
		"-layers 0":              "must be from 1 to 4096, and are 0, 16 and 64",
		"-page-kib 4097":         "must be from 1 to 4096",
		"-cancel 32":             "-cancel must be from 0 to 31",
		"-cancel -1":             "-cancel must be from 0 to 31",
		"8":                      `unexpected argument "8"`,
		"-layers 4096 -pages 64": "WARPRAIL_H",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
