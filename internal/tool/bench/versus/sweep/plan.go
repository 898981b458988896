package sweep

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

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
)

// The defaults. Three of the sizes are odd numbers of elements.
const (
	DefaultSizes       = "8,64,1028,4K,16K,100004,256K,1M,5000012,16M,32M,256M"
	DefaultPEs         = "2,3,4,8"
	DefaultNCCLSockets = "default,2x2,4x1"
	DefaultRepeatTime  = 5 * time.Millisecond
	DefaultTimeout     = 20 * time.Second
)

const (
	maxBytes   = 512 << 20
	maxPEs     = 48 // that an MPS server takes
	maxRepeats = 1000
	noPeers    = "none"
)

// Options is a sweep as the user typed it. The strings are lists. An empty one stands for the default
// above, or else for all choices.
type Options struct {
	Tests, Interfaces, Memories, Buffers string
	Sizes, PEs, Transports               string
	Peers, NCCLSockets                   string

	Repeats    int
	RepeatTime time.Duration
	Timeout    time.Duration // for one repeat

	Notes    io.Writer            // for what the programs say, and how long each took; may be nil
	Progress func(bench.Progress) // may be nil
}

// Plan is a sweep whose options have been checked.
type Plan struct {
	options                              Options
	tests, interfaces, memories, buffers []string
	transports, peers, ncclSockets       []string
	sizes, pes                           []int
}

// NewPlan checks the options.
func NewPlan(o Options) (*Plan, error) {
	o.Notes = cmp.Or(o.Notes, io.Discard)
	p := &Plan{options: o}
	var failures []error
	choose := func(flag, list string, choices ...string) []string {
		chosen, err := parseList(flag, cmp.Or(list, strings.Join(choices, ",")), oneOf(choices))
		failures = append(failures, err)
		return chosen
	}
	p.tests, p.interfaces = choose("test", o.Tests, Tests...), choose("interface", o.Interfaces, Interfaces...)
	p.memories, p.buffers = choose("memory", o.Memories, Device, Host), choose("buffers", o.Buffers, Heap, Private)
	p.transports = choose("transport", o.Transports, ipc, tcp)
	if !strings.EqualFold(strings.TrimSpace(o.Peers), noPeers) {
		p.peers = choose("peers", o.Peers, allPeers...)
	}
	var sizesErr, pesErr, socketsErr error
	p.sizes, sizesErr = parseList("sizes", cmp.Or(o.Sizes, DefaultSizes), parseSize)
	p.pes, pesErr = parseList("pes", cmp.Or(o.PEs, DefaultPEs), parsePEs)
	p.ncclSockets, socketsErr = parseList("nccl-sockets", cmp.Or(o.NCCLSockets, DefaultNCCLSockets), parseSockets)
	if err := errors.Join(append(failures, sizesErr, pesErr, socketsErr, o.checkMethod())...); err != nil {
		return nil, err
	}
	slices.Sort(p.sizes)
	if !slices.ContainsFunc(p.setups(), func(s Setup) bool { return len(p.cases(s)) > 0 }) {
		return nil, errors.New("the flags leave no case: host memory has only the interfaces go and c, p has only the others, " +
			"the tests from send on need 2 PEs and have fewer interfaces, " +
			"private buffers are for collectives outside kernels, and --peers keeps only the cases that those peers have")
	}
	return p, nil
}

func (o Options) checkMethod() error {
	switch {
	case o.Repeats < 1 || o.Repeats > maxRepeats:
		return fmt.Errorf("%w: --repeats is %d; use 1 to %d", errs.ErrOutOfRange, o.Repeats, maxRepeats)
	case o.RepeatTime <= 0:
		return fmt.Errorf("%w: --time is %v; use a time above 0", errs.ErrOutOfRange, o.RepeatTime)
	case o.Timeout < 4*o.RepeatTime:
		return fmt.Errorf("%w: --timeout is %v; use at least 4 times --time", errs.ErrOutOfRange, o.Timeout)
	}
	return nil
}

// parseList reads the items of a flag, and drops those that repeat.
func parseList[T comparable](flag, list string, parse func(string) (T, error)) (items []T, err error) {
	for text := range strings.SplitSeq(list, ",") {
		item, err := parse(strings.ToLower(strings.TrimSpace(text)))
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", flag, err)
		}
		items = appendNew(items, item)
	}
	return items, nil
}

func appendNew[T comparable](items []T, item T) []T {
	if slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}

func oneOf(choices []string) func(string) (string, error) {
	return func(text string) (string, error) {
		if !slices.Contains(choices, text) {
			return "", fmt.Errorf("unknown choice %.80q: use %s", text, strings.Join(choices, ", "))
		}
		return text, nil
	}
}

func parseSize(text string) (int, error) {
	size, err := config.ParseSize(text)
	if err == nil && (size < 1 || size > maxBytes) {
		err = fmt.Errorf("%w: size %.80q; use 1 byte to %s", errs.ErrOutOfRange, text, config.FormatSize(maxBytes))
	}
	return int(size), err
}

func parsePEs(text string) (int, error) {
	pes, err := strconv.Atoi(text)
	if err != nil || pes < 2 || pes > maxPEs {
		return 0, fmt.Errorf("%w: %.80q PEs; use 2 to %d", errs.ErrOutOfRange, text, maxPEs)
	}
	return pes, nil
}

var socketsForm = regexp.MustCompile(`^(default|[1-9]\d?x[1-9]\d?)$`)

func parseSockets(text string) (string, error) {
	if !socketsForm.MatchString(text) {
		return "", fmt.Errorf("bad setting %.80q: use default, or threads x sockets for each, such as 2x2", text)
	}
	return text, nil
}

func (p *Plan) setups() (all []Setup) {
	for _, transport := range p.transports {
		for _, pes := range p.pes {
			all = append(all, Setup{Transport: transport, PEs: pes})
		}
	}
	return all
}

// cases lists warprail's cases in a setup. Those that differ only in size are adjacent, by ascending size.
func (p *Plan) cases(s Setup) (all []Case) {
	for _, memory := range p.memories {
		for _, through := range p.interfaces {
			for _, test := range p.tests {
				for _, buffers := range p.buffers {
					c := Case{Test: test, Interface: through, Memory: memory, Buffers: buffers}
					for _, size := range p.sizesOf(c) {
						all = append(all, c.sized(size, s.PEs))
					}
				}
			}
		}
	}
	return slices.DeleteFunc(slices.Compact(all), func(c Case) bool {
		return !c.exists() || (c.operation().pair && s.PEs != 2) || !p.wanted(s, c)
	})
}

func (p *Plan) sizesOf(c Case) []int {
	if sizes := c.operation().sizes; sizes != nil {
		return sizes
	}
	return p.sizes
}

// wanted reports whether one of the peers that the user named has the case. With none named, all are wanted.
func (p *Plan) wanted(s Setup, c Case) bool {
	if p.options.Peers == "" || len(p.peers) == 0 {
		return true
	}
	return slices.ContainsFunc(p.peers, func(peer string) bool {
		_, ok := counterpart(peer, s.Transport, c)
		return ok
	})
}

// programs lists warprail's programs, and then those of the other libraries.
func (p *Plan) programs() []string {
	return slices.DeleteFunc(slices.Concat(ownPrograms, p.peers), func(peer string) bool { return peer == C || peer == Own })
}

// casesOf lists what a program must measure for some of warprail's cases.
func (p *Plan) casesOf(program string, s Setup, ours []Case) []Case {
	all := slices.DeleteFunc(slices.Clone(ours), func(c Case) bool { return programOf(c) != program })
	for _, c := range ours {
		for _, peer := range p.peers {
			if theirs, ok := counterpart(peer, s.Transport, c); ok && measurer(peer, theirs) == program {
				all = appendNew(all, theirs)
			}
		}
	}
	return all
}

// required reports whether the user asked for a program by name, so that it must not be left out.
func (p *Plan) required(program string) bool {
	o := p.options
	namesC := func(list string, chosen []string) bool { return list != "" && among(C, chosen...) }
	switch program {
	case GoOnHost:
		return true
	case COnHost:
		return namesC(o.Interfaces, p.interfaces) || namesC(o.Peers, p.peers)
	case GoOnDevice:
		return o.Memories != ""
	case COnDevice:
		onGPU := slices.ContainsFunc(p.interfaces, func(through string) bool { return among(through, Stream, Graph, Kernel) })
		if !onGPU && !among(C, p.interfaces...) { // it is only Go's peer
			return o.Memories != "" && namesC(o.Peers, p.peers)
		}
		return o.Memories != "" || (o.Interfaces != "" && onGPU)
	}
	return o.Peers != ""
}
