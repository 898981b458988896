package gorank

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
)

// idle is a library whose calls do nothing.
type idle struct{ library }

func (*idle) run(context.Context, sweep.Case, recipe, int) error { return nil }

func TestALibraryThatDoesNothingFailsEveryCase(t *testing.T) {
	const ranks, elements = 3, 6
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "shared"), make([]byte, ranks*sweep.SlotSize), 0o600); err != nil {
		t.Fatal(err)
	}
	var cases []sweep.Case
	for _, test := range append(sweep.Tests[:7:7], sweep.Send, sweep.Put, sweep.StridedGet, sweep.ScatteredP, sweep.Add) {
		cases = append(cases, sweep.Case{Test: test, Buffers: sweep.Private, Bytes: elements * sweep.ElementSize})
	}
	outputs := make([]strings.Builder, ranks)
	var job errgroup.Group
	for rank := range ranks {
		a, err := openAgreement(folder, rank, ranks)
		if err != nil {
			t.Fatal(err)
		}
		o := operands{buffer{host: make([]float32, elements+guard)}, buffer{host: make([]float32, elements)}}
		m := method{agreement: a, library: &idle{library{words: &words{local: make([]uint64, wordCount)}, operands: map[string]operands{sweep.Private: o}}}, length: 1e-3, repeats: 9, out: json.NewEncoder(&outputs[rank])}
		job.Go(func() error { return m.run(t.Context(), cases) })
	}
	if err := job.Wait(); err != nil {
		t.Fatal(err)
	}
	for rank := range outputs {
		if out := outputs[rank].String(); strings.Count(out, "left the barrier") != 1 || strings.Count(out, "wrong data") != len(cases)-1 {
			t.Errorf("rank %d printed\n%s", rank, out)
		}
	}
}

func TestAStorePastTheTargetIsWrong(t *testing.T) {
	r := newRecipe(sweep.Case{Test: sweep.Broadcast, Bytes: 5 * sweep.ElementSize}, 1, 0, 2, 1)
	target := make([]float32, 5+guard)
	r.load(target, make([]float32, 5))
	before := r.countWrong(target)
	target[5] = 0
	if after := r.countWrong(target); before != 0 || after != 1 {
		t.Errorf("%d wrong elements, and then %d", before, after)
	}
}
