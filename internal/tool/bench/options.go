package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// Limits on a request.
const (
	maxBytes   = 1 << 30 // in one operation, and in one repeat
	maxOwnPEs  = 64      // in this process
	maxRepeats = 1000
	maxSlots   = 1 << 24
	maxBlocks  = 1 << 16
	maxWindow  = 128
)

// DefaultRepeats is how many timings a figure is the median of.
const DefaultRepeats = 5

// DefaultSlots is the size of the queue benchmark's ring, as of a PE's.
const DefaultSlots = ring.DefaultSlots

// DefaultWindow is how many operations write and sendrecv keep in flight.
const DefaultWindow = 64

// Options are a request as the user typed it. A zero field takes the benchmark's default.
// It is flat, and so long, because it has one field for each flag of the command.
type Options struct {
	PEs       int
	Transport string // one or a list
	Rails     string // a count, a list of counts, or devices
	Policy    string // one, a list, or all
	Memory    string // host or device
	Test      string // one or a list
	Window    int    // operations in flight
	Initiator string // auto, host or kernel
	Sizes     string // such as 8,4K,1M
	Pattern   string // scattered or contiguous
	Grids     string // such as 8x256,full
	Slots     int    // in the queue benchmark's ring
	Queue     string // placements of the ring: one, a list, or all
	Count     int    // operations in a repeat
	Repeats   int
	Buffers   string // where a collective's operands lie: heap, private, or both
	Baseline  string // a shell command that repeats the measurements on another library
	Layer     Layer  // moe's
	NoPin     bool   // leave the measuring threads to the system

	// Notes is told what was left out, and why. Nil discards that.
	Notes io.Writer
	// Progress, unless nil, is called between trials on rank 0.
	Progress func(Progress)

	skew uint64 // for tests: senders add it to their seed, and so send wrong data
}

// plan is a request that has been checked, with nothing left open but what needs the hardware.
type plan struct {
	benchmark
	method
	setup  // the one being measured
	setups []setup

	env     config.Settings
	job     launcher.Job
	timeout time.Duration
	pes     int

	initiator string
	pattern   string   // of the targets in rate and atomic
	shapes    []grid   // of the kernels
	buffers   []string // where a collective's operands lie
	window    int      // of write and sendrecv
	layer     Layer
	ring      ringPlan
	named     named

	external string // the command of --baseline
	noPin    bool
	skew     uint64
	out      output
}

// ringPlan is the command rings to measure.
type ringPlan struct {
	slots      int      // in the queue benchmark
	placements []string // of config.Queues
}

// named says what the user asked for by name, which must work. A default that cannot is left out,
// with a note.
type named struct{ memory, sizes, queues bool }

// output is where a run's rows and notes go.
type output struct {
	emit  func(Row) error
	notes io.Writer
	noted []string // the notes so far, each of which is written once
}

func newPlan(name string, o Options) (*plan, error) {
	name, err := oneOf("benchmark", name, append(Names(), All)...)
	if err != nil {
		return nil, err
	}
	p := &plan{
		benchmark: benchmarks[slices.Index(Names(), name)],
		method:    method{count: o.Count, repeats: cmp.Or(o.Repeats, DefaultRepeats)},
		ring:      ringPlan{slots: cmp.Or(o.Slots, DefaultSlots)},
		skew:      o.skew,
		noPin:     o.NoPin,
		external:  strings.TrimSpace(o.Baseline),
		out:       output{notes: cmp.Or(o.Notes, io.Discard)},
	}
	p.env, err = config.Load()
	if err != nil {
		return nil, err
	}
	p.job, err = launcher.Detect(p.env)
	if err != nil {
		return nil, err
	}
	p.env.Launched, p.env.Rank, p.env.Size = p.job.Launched(), p.job.Rank, p.job.Size
	p.timeout = p.env.Timeout
	if o.Progress != nil && p.env.Rank == 0 {
		p.meter = &meter{show: o.Progress, bench: p.name}
	}
	if p.name == "ipc" {
		o.Transport = cmp.Or(o.Transport, backend.IPC)
	}
	for _, step := range []func(Options) error{p.readJob, p.readSetups, p.readTransfers, p.readTests, p.readQueues, p.readLayer, p.readWork, p.readSizes, p.readCollective} {
		if err := step(o); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *plan) readJob(o Options) (err error) {
	p.pes = cmp.Or(o.PEs, 2)
	if p.name == benchMoE {
		p.pes = cmp.Or(o.PEs, 8)
	}
	if p.env.Launched {
		p.pes = p.env.Size
		if o.PEs != 0 && o.PEs != p.pes {
			return fmt.Errorf("%w: --pes is %d, and the launcher started %d", errs.ErrMismatch, o.PEs, p.pes)
		}
	} else if err := within("--pes", p.pes, 1, maxOwnPEs); err != nil {
		return fmt.Errorf("%w; start a larger job with warprail run", err)
	}
	p.initiator, err = oneOf("initiator", cmp.Or(o.Initiator, "auto"), "auto", "host", "kernel")
	return err
}

// bare reports whether the benchmark runs on endpoints, without PEs.
func (p *plan) bare() bool { return p.name == "write" || p.name == "sendrecv" }

// sends reports whether the benchmark's endpoints send and receive, and do not write.
func (p *plan) sends() bool { return p.name == "sendrecv" }

// hasPEs reports whether the benchmark opens PEs.
func (p *plan) hasPEs() bool { return !p.bare() && p.name != "queue" }

func (p *plan) readTransfers(o Options) error {
	switch {
	case !p.bare() && o.Window != 0:
		return errors.New("--window is only for the write and sendrecv benchmarks")
	case p.name != "ipc" && !p.collective() && o.Baseline != "":
		return errors.New("--baseline is only for the ipc, barrier, allreduce and alltoall benchmarks")
	case p.name == benchBarrier && o.Sizes != "":
		return errors.New("a barrier has no size: leave out --sizes")
	case p.bare() && p.initiator == "kernel":
		return fmt.Errorf("the host makes the %s benchmark's calls; for a kernel's use put or pingpong", p.name)
	}
	p.window = cmp.Or(o.Window, DefaultWindow)
	return within("--window", p.window, 1, maxWindow)
}

func (p *plan) readTests(o Options) (err error) {
	known := p.tests
	switch {
	case known == nil && o.Test != "":
		return fmt.Errorf("--test is only for benchmarks with a choice of tests, and %s has none", p.name)
	case o.Test != "":
		p.tests, err = parseList(o.Test, func(text string) (string, error) { return oneOf("test", text, known...) })
	case p.name == "put" || p.name == "pingpong":
		p.tests = known[:1]
	}
	if err != nil || !slices.Contains(p.tests, testBesideHost) {
		return err
	}
	if p.initiator == "host" {
		return errors.New("the test beside-host needs a kernel, and the initiator is the host")
	}
	p.initiator = "kernel"
	return nil
}

func (p *plan) readWork(o Options) (err error) {
	switch {
	case o.Pattern != "" && p.name != "rate" && p.name != "atomic":
		return errors.New("--pattern is only for the rate and atomic benchmarks")
	case o.Slots != 0 && p.name != "queue":
		return errors.New("--slots is only for the queue benchmark")
	case p.memory == shmem.Device && p.name == "queue":
		return errors.New("the queue benchmark has no heap: leave out --memory, and place its ring with --queue")
	case o.Grids != "" && p.grids == "":
		return fmt.Errorf("the %s benchmark has its own grid: leave out --grids", p.name)
	case o.Grids != "" && p.initiator == "host":
		return errors.New("--grids needs a kernel, and the initiator is the host")
	case p.ring.slots < ring.MinSlots || p.ring.slots > maxSlots || p.ring.slots&(p.ring.slots-1) != 0:
		return fmt.Errorf("%w: --slots is %d; use a power of two from %d to %d", errs.ErrOutOfRange, p.ring.slots, ring.MinSlots, maxSlots)
	case o.Grids != "":
		p.initiator = "kernel"
	}
	if grids := cmp.Or(o.Grids, p.grids); grids != "" {
		p.shapes, err = parseList(grids, parseGrid)
		if err != nil {
			return err
		}
	}
	usual := map[shmem.Memory]string{shmem.Host: "scattered", shmem.Device: "contiguous"}[p.memory]
	p.pattern, err = oneOf("pattern", cmp.Or(o.Pattern, usual), "scattered", "contiguous")
	if err != nil {
		return err
	}
	return within("--repeats", p.repeats, 1, maxRepeats)
}

func (p *plan) readSizes(o Options) error {
	if o.Sizes != "" {
		sizes, err := parseList(o.Sizes, parseSize)
		if err != nil {
			return err
		}
		if p.fixed && !slices.Equal(sizes, p.sizes) {
			return fmt.Errorf("the %s benchmark sends %d bytes a call; for other sizes use put", p.name, p.sizes[0])
		}
		p.sizes, p.named.sizes = sizes, true
	}
	return p.checkCount()
}

func (p *plan) checkCount() error {
	if largest := slices.Max(p.sizes); p.count != 0 {
		return within("--count at size "+config.FormatSize(uint64(largest)), p.count, 1, p.maxCount(largest))
	}
	return nil
}

// chooseGPU takes the outcome of looking for a GPU, and returns nil if the host is to initiate.
func (p *plan) chooseGPU(dev *gpu.Device, err error) (*gpu.Device, error) {
	switch {
	case p.initiator == "host", p.initiator == "auto" && errors.Is(err, errs.ErrNotSupported):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("a kernel needs a GPU: %w", err)
	}
	return dev, nil
}

func oneOf(what, typed string, choices ...string) (string, error) {
	choice := strings.ToLower(strings.TrimSpace(typed))
	if !slices.Contains(choices, choice) {
		return "", fmt.Errorf("unknown %s %.80q: use one of %s", what, typed, strings.Join(choices, ", "))
	}
	return choice, nil
}

func within(what string, n, least, most int) error {
	if n < least || n > most {
		return fmt.Errorf("%w: %s is %d; use %d to %d", errs.ErrOutOfRange, what, n, least, most)
	}
	return nil
}

func parseList[T any](list string, parse func(string) (T, error)) ([]T, error) {
	var items []T
	for text := range strings.SplitSeq(list, ",") {
		item, err := parse(text)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func parseSize(text string) (int, error) {
	size, err := config.ParseSize(text)
	if err != nil {
		return 0, fmt.Errorf("--sizes: %w", err)
	}
	if size < 1 || size > maxBytes {
		return 0, fmt.Errorf("%w: size %.80q; use 1 byte to %s", errs.ErrOutOfRange, text, config.FormatSize(maxBytes))
	}
	return int(size), nil
}

// grid is a launch's shape. No blocks means one for each SM.
type grid struct{ blocks, threads int }

var (
	oneThread = grid{1, 1}
	gridForm  = regexp.MustCompile(`^(\d{1,9}|full) *x *(\d{1,9})$`)
)

func parseGrid(text string) (grid, error) {
	plain := strings.ToLower(strings.TrimSpace(text))
	if plain == "full" {
		return grid{threads: 1024}, nil
	}
	parts := gridForm.FindStringSubmatch(plain)
	if parts == nil {
		return grid{}, fmt.Errorf("unknown grid %.80q: use BLOCKSxTHREADS, such as 8x256 or fullx512, or full", text)
	}
	threads, _ := strconv.Atoi(parts[2]) // nine digits always fit
	if parts[1] == "full" {
		return grid{threads: threads}, within("a block's threads", threads, 1, 1024)
	}
	blocks, _ := strconv.Atoi(parts[1])
	return grid{blocks, threads}, cmp.Or(within("a grid's blocks", blocks, 1, maxBlocks), within("a block's threads", threads, 1, 1024))
}

// String gives the form that parseGrid reads, and nothing for the zero grid.
func (g grid) String() string {
	if g == (grid{}) {
		return ""
	}
	if g.blocks == 0 {
		return fmt.Sprintf("fullx%d", g.threads)
	}
	return fmt.Sprintf("%dx%d", g.blocks, g.threads)
}
