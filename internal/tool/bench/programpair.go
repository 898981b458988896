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

// programTest is a test of a program in versus/programs.
type programTest struct {
	name, inProgram string // in the rows, and in the program's arguments
	bytes           int
	unit            unit
	counts          counts
}

// Program is a C or CUDA program of package versus that builds on warprail and on another library.
type Program struct {
	bench, memory string // for the rows
	tests         []programTest
}

// OpenSHMEMProgram is openshmem.cc.
var OpenSHMEMProgram = Program{"openshmem", "host", []programTest{
	{testPutQuiet, testPutQuiet, 8, microseconds, counts{16, rateWords}},
	{testRoundTrip, "flag-round-trip", 8, microseconds, counts{16, rateWords}},
	{benchBarrier, benchBarrier, 0, microseconds, counts{16, rateWords}},
	{"put-rate", "put-rate", 8, millions, counts{1 << 10, rateWords}},
	{testPuts, testPuts, 1 << 20, gigabytes(1 << 20), counts{64, 64}},
}}

// NVSHMEMProgram is nvshmem_host.cu. Its counts are fixed, since each run takes seconds to start on a GPU.
var NVSHMEMProgram = Program{"nvshmem", "device", []programTest{
	{testPutQuiet, testPutQuiet, 64, microseconds, counts{2000, 2000}},
	{testPutQuiet, testPutQuiet, 32 << 20, microseconds, counts{200, 200}},
	{"put-quiet-cold", testPutQuiet, 32 << 20, microseconds, counts{4, 4}}, // each trial follows a long pause
	{"malloc-free", "malloc-free", 1 << 20, microseconds, counts{500, 500}},
}}

// ProgramPair times two builds of a Program by turns: one on warprail's C library, and one on another
// library. The caller sets the exported fields before Run.
type ProgramPair struct {
	Ours, Theirs    []string // the commands that run each build
	Transport, Path string   // of ours, for the rows
	PEs             int

	program        Program // with only the chosen tests
	turns, repeats int
	notes          io.Writer
}

// NewProgramPair checks a request, of which it uses Test, Repeats and Notes.
func NewProgramPair(program Program, o Options, turns int) (*ProgramPair, error) {
	p := &ProgramPair{program: program, turns: turns, repeats: cmp.Or(o.Repeats, DefaultRepeats), notes: cmp.Or(o.Notes, io.Discard)}
	if err := cmp.Or(within("--turns", p.turns, 1, maxRepeats), within("--repeats", p.repeats, 1, maxRepeats)); err != nil || o.Test == "" {
		return p, err
	}
	var names []string
	for _, t := range program.tests {
		names = append(names, t.name)
	}
	names = slices.Compact(names)
	chosen, err := parseList(o.Test, func(text string) (string, error) { return oneOf("test", text, names...) })
	p.program.tests = slices.DeleteFunc(slices.Clone(program.tests), func(t programTest) bool { return !slices.Contains(chosen, t.name) })
	return p, err
}

// Run emits a row for each test. Its figures are the medians of all repeats of all turns.
func (p *ProgramPair) Run(ctx context.Context, emit func(Row) error) error {
	env, err := config.Load()
	if err != nil {
		return err
	}
	builds := []*programBuild{{name: "warprail's run", command: p.Ours}, {name: "the baseline's run", command: p.Theirs}}
	if err := p.measure(ctx, builds); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	host := DescribeHost(env)
	for i, t := range p.program.tests {
		ours, theirs := builds[0].results[i], builds[1].results[i]
		row := Row{Test: t.name, Initiator: "host", Transport: p.Transport, Path: p.Path, Memory: p.program.memory, PEs: p.PEs, Bytes: t.bytes}
		if err := emit(row.with(t.unit, ours.sample, theirs.name, theirs.sample).completed(p.program.bench, p.turns*p.repeats, host)); err != nil {
			return err
		}
	}
	return nil
}

// programBuild is one build of a pair, with a case and a result for each test.
type programBuild struct {
	name    string
	command []string
	cases   []Row
	results []namedSample
}

// measure chooses the counts for each build, since one may be many times as fast, and then runs them by
// turns. A turn is one run of all tests.
func (p *ProgramPair) measure(ctx context.Context, builds []*programBuild) error {
	for _, b := range builds {
		for _, t := range p.program.tests {
			count, err := p.chooseCount(ctx, b, t)
			if err != nil {
				return fmt.Errorf("%s: %s: %w", t.name, b.name, err)
			}
			b.cases = append(b.cases, Row{Test: t.inProgram, Bytes: t.bytes, Count: count, Repeats: p.repeats})
		}
		b.results = make([]namedSample, len(b.cases))
	}
	for range p.turns {
		for _, b := range builds {
			turn, err := runExternal(ctx, b.command, b.cases, p.notes)
			if err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
			for i, result := range turn {
				result.each = append(b.results[i].each, result.each...)
				b.results[i] = result
			}
		}
	}
	return nil
}

// chooseCount needs no run for a fixed count, since the programs warm up by themselves.
func (p *ProgramPair) chooseCount(ctx context.Context, b *programBuild, t programTest) (int, error) {
	if t.counts.least == t.counts.most {
		return t.counts.least, nil
	}
	return method{}.warmUp(func(count int) (time.Duration, error) {
		one, err := runExternal(ctx, b.command, []Row{{Test: t.inProgram, Bytes: t.bytes, Count: count, Repeats: 1}}, p.notes)
		if err != nil {
			return 0, err
		}
		return time.Duration(one[0].each[0] * float64(count) * float64(time.Second)), nil
	}, t.counts)
}
