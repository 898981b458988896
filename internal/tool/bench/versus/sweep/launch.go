package sweep

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

// Every rank of a program gets the arguments FOLDER SECONDS REPEATS CASE..., where SECONDS is the length of
// a repeat. FOLDER is the job's own. It holds the file "shared", of SlotSize zero bytes for each rank, through
// which the ranks agree on times and counts. Rank 0 prints a Message a line:
//
//	{"name": "NVSHMEM 3.4.5"}                  once, when the library has started
//	{"count": 512, "seconds": [0.006, ...]}    for a case that was measured and verified, in the cases' order
//	{"error": "wrong data in ..."}             for a case that failed on all ranks, which go on to the next
//	{}                                         between the repeats of a long case, as a sign of life
//
// A program ends at any other failure, and one that falls silent is killed. It is then launched again for the
// cases that are left.

// SlotSize is the size of a rank's part of the shared file.
const SlotSize = 64

// Message is a line of a program's output.
type Message struct {
	Name    string    `json:"name,omitempty"`
	Variant string    `json:"variant,omitempty"` // the algorithm that the program found best for the case
	Count   int       `json:"count,omitempty"`
	Seconds []float64 `json:"seconds,omitempty"`
	Error   string    `json:"error,omitempty"`
}

const (
	// startFactor times the timeout is for a program's start, which may load gigabytes from a cold disk.
	startFactor = 4
	// maxCrashes is how often a program may crash or hang in one interface before that is given up.
	maxCrashes = 2
	grace      = time.Second // for the other ranks to say why they end
)

// result is a case that a program has measured.
type result struct {
	bench.Timing
	name string // of the library, with its variant
}

// measurement is the run of one program's cases in one setup, over as many launches as that takes.
type measurement struct {
	options  Options
	launcher Launcher
	setup    Setup
	pending  []Case
	results  map[Case]result
	failures []error
}

// run measures the pending cases. It calls cleanUp after each launch that failed.
func (m *measurement) run(ctx context.Context, cleanUp func() error) {
	crashes := map[string]int{}
	for len(m.pending) > 0 {
		started, err := m.launch(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		m.giveUp(started, crashes, err)
		if err := cleanUp(); err != nil {
			m.failures = append(m.failures, err)
		}
	}
}

// giveUp records a failed launch, and drops the cases that would fail in the same way. crashes
// counts such launches by interface.
func (m *measurement) giveUp(started bool, crashes map[string]int, cause error) {
	switch {
	case !started:
		m.failures = append(m.failures, fmt.Errorf("did not start: %w", cause))
		m.pending = nil
		return
	case len(m.pending) == 0:
		m.failures = append(m.failures, fmt.Errorf("after its last case: %w", cause))
		return
	}
	failed := m.pending[0]
	if larger := m.drop(func(c Case) bool { return c.series() == failed.series() }) - 1; larger > 0 {
		cause = fmt.Errorf("%w; larger sizes not tried: %d", cause, larger)
	}
	crashes[failed.Interface]++
	if crashes[failed.Interface] == maxCrashes {
		if rest := m.drop(func(c Case) bool { return c.Interface == failed.Interface }); rest > 0 {
			cause = fmt.Errorf("%w; other cases of the interface not tried: %d", cause, rest)
		}
	}
	m.failures = append(m.failures, fmt.Errorf("%v: %w", failed, cause))
}

// drop removes some pending cases, and returns how many.
func (m *measurement) drop(which func(Case) bool) int {
	before := len(m.pending)
	m.pending = slices.DeleteFunc(m.pending, which)
	return before - len(m.pending)
}

// launch runs the program once. It reports whether the program's library started.
func (m *measurement) launch(ctx context.Context) (started bool, err error) {
	job, err := m.launcher(m.setup)
	if err != nil {
		return false, err
	}
	folder, err := os.MkdirTemp("", "warprail-sweep.")
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	if err := os.WriteFile(filepath.Join(folder, "shared"), make([]byte, m.setup.PEs*SlotSize), 0o600); err != nil {
		return false, err
	}
	o := m.options
	job.Command = append(slices.Clone(job.Command), folder, fmt.Sprint(o.RepeatTime.Seconds()), strconv.Itoa(o.Repeats))
	for _, c := range m.pending {
		job.Command = append(job.Command, c.argument())
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	out := &output{measurement: m, abort: cancel}
	out.watchdog = time.AfterFunc(startFactor*o.Timeout, func() { cancel(errors.New("it made no progress within --timeout, and was killed")) })
	defer out.watchdog.Stop()
	// warprail's own waits end first, and say what they waited for.
	job.Env = append(job.Env, config.EnvTimeout+"="+(o.Timeout*9/10).String())
	job.Stdout, job.Stderr, job.Grace = out, out, grace

	err = supervisor.Run(ctx, job)
	if err == nil && len(m.pending) > 0 {
		err = errors.New("it ended without a result")
	}
	if err == nil {
		return true, context.Cause(ctx)
	}
	// The rank's exit status must not become the command's.
	reason := cmp.Or(context.Cause(ctx), err).Error()
	if out.remark != "" {
		reason += fmt.Sprintf(" (it last said %.300q)", out.remark)
	}
	return out.name != "", errors.New(reason)
}

// output reads what the ranks of one launch print.
type output struct {
	*measurement
	abort    func(error)
	watchdog *time.Timer
	partial  []byte // a line that has not ended yet
	name     string // of the library, once it has started
	remark   string // the last line that was not a message, if none has followed it
	broken   bool   // a message was malformed, so that later ones cannot be matched with cases
}

func (o *output) Write(text []byte) (int, error) {
	o.partial = append(o.partial, text...)
	for {
		line, rest, whole := bytes.Cut(o.partial, []byte("\n"))
		if !whole {
			return len(text), nil
		}
		o.partial = rest
		o.readLine(line)
	}
}

func (o *output) readLine(line []byte) {
	if o.broken || !bytes.HasPrefix(line, []byte("{")) {
		o.remark = cmp.Or(string(bytes.TrimSpace(line)), o.remark)
		note(o.options.Notes, "%s", line)
		return
	}
	o.watchdog.Reset(o.options.Timeout)
	o.remark = ""
	var message Message
	if json.Unmarshal(line, &message) != nil || !o.accept(message) {
		o.broken = true
		o.abort(fmt.Errorf("it printed the bad message %.200q", line))
	}
}

// accept records a message, and reports whether it is well formed and in its place.
func (o *output) accept(message Message) bool {
	switch {
	case o.name == "":
		o.name = message.Name
		return o.name != ""
	case message.Error == "" && message.Count == 0 && len(message.Seconds) == 0:
		return true
	case len(o.pending) == 0:
		return false
	case message.Error != "":
		o.failures = append(o.failures, fmt.Errorf("%v: %s", o.pending[0], message.Error))
	case message.Count < 1 || len(message.Seconds) == 0 || slices.Min(message.Seconds) < 1e-9 || slices.Max(message.Seconds) > 1e9:
		return false
	default:
		name := o.name
		if message.Variant != "" {
			name += ", " + message.Variant
		}
		o.results[o.pending[0]] = result{bench.Timing{Count: message.Count * o.pending[0].callsInPass(), Seconds: message.Seconds}, name}
	}
	o.pending = o.pending[1:]
	return true
}

// note writes a line for the user. Losing it loses no result.
func note(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }
