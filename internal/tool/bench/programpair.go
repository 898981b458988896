package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/config"
)

// DefaultTurns is how often each program of a ProgramPair runs each test.
const DefaultTurns = 3

// programTest is a test of versus/programs/openshmem.cc.
type programTest struct {
	name, inProgram string // in the rows, and in the program's arguments
	bytes           int
	unit            unit
	counts          counts
}

var programTests = []programTest{
	{testPutQuiet, testPutQuiet, 8, microseconds, counts{16, rateWords}},
	{testRoundTrip, "flag-round-trip", 8, microseconds, counts{16, rateWords}},
	{benchBarrier, benchBarrier, 0, microseconds, counts{16, rateWords}},
	{"put-rate", "put-rate", 8, millions, counts{1 << 10, rateWords}},
	{testPuts, testPuts, 1 << 20, gigabytes(1 << 20), counts{64, 64}},
}

// ProgramPair times two builds of the OpenSHMEM program in package versus by turns: one on warprail's
// C library, and one on another library. The caller sets the exported fields before Run.
type ProgramPair struct {
	Ours, Theirs    []string // the commands that run each build on 2 PEs
	Transport, Path string   // of ours, for the rows

	tests          []programTest
	turns, repeats int
	notes          io.Writer
}

// NewProgramPair checks a request, of which it uses Test, Repeats and Notes.
func NewProgramPair(o Options, turns int) (*ProgramPair, error) {
	p := &ProgramPair{tests: programTests, turns: turns, repeats: cmp.Or(o.Repeats, DefaultRepeats), notes: cmp.Or(o.Notes, io.Discard)}
	if err := cmp.Or(within("--turns", p.turns, 1, maxRepeats), within("--repeats", p.repeats, 1, maxRepeats)); err != nil || o.Test == "" {
		return p, err
	}
	var names []string
	for _, t := range programTests {
		names = append(names, t.name)
	}
	chosen, err := parseList(o.Test, func(text string) (string, error) { return oneOf("test", text, names...) })
	p.tests = nil
	for _, name := range chosen {
		p.tests = append(p.tests, programTests[slices.Index(names, name)])
	}
	return p, err
}

// Run emits a row for each test. Its figures are the medians of all repeats of all turns.
func (p *ProgramPair) Run(ctx context.Context, emit func(Row) error) error {
	env, err := config.Load()
	if err != nil {
		return err
	}
	host := describeHost(env)
	for _, t := range p.tests {
		ours, theirs, err := p.measure(ctx, t)
		if err != nil {
			return fmt.Errorf("%s: %w", t.name, cmp.Or(context.Cause(ctx), err))
		}
		row := Row{Test: t.name, Initiator: "host", Transport: p.Transport, Path: p.Path, Memory: "host", PEs: 2, Bytes: t.bytes}
		if err := emit(row.with(t.unit, ours.sample, theirs.name, theirs.sample).completed("openshmem", p.turns*p.repeats, host)); err != nil {
			return err
		}
	}
	return nil
}

// measure chooses a count for each build, since one may be many times as fast, and then runs them by turns.
func (p *ProgramPair) measure(ctx context.Context, t programTest) (ours, theirs namedSample, err error) {
	builds := []struct {
		name    string
		command []string
		result  *namedSample
	}{{"warprail's run", p.Ours, &ours}, {"the baseline's run", p.Theirs, &theirs}}
	run := func(build, count, repeats int) (namedSample, error) {
		results, err := runExternal(ctx, builds[build].command, []Row{{Test: t.inProgram, Bytes: t.bytes, Count: count, Repeats: repeats}}, p.notes)
		if err != nil {
			return namedSample{}, fmt.Errorf("%s: %w", builds[build].name, err)
		}
		return results[0], nil
	}
	for i, b := range builds {
		b.result.count, err = method{}.warmUp(func(count int) (time.Duration, error) {
			one, err := run(i, count, 1)
			if err != nil {
				return 0, err
			}
			return time.Duration(one.each[0] * float64(count) * float64(time.Second)), nil
		}, t.counts)
		if err != nil {
			return ours, theirs, err
		}
	}
	for range p.turns {
		for i, b := range builds {
			turn, err := run(i, b.result.count, p.repeats)
			if err != nil {
				return ours, theirs, err
			}
			b.result.name, b.result.each = turn.name, append(b.result.each, turn.each...)
		}
	}
	return ours, theirs, nil
}
