package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/shmem"
)

// examiner is one PE's part. Its group is apart from the PE's own, and so outlives the PE's failure.
type examiner struct {
	group     bootstrap.Group
	timeout   time.Duration
	env       config.Settings
	transport backend.Spec
	host      string
	own       []Finding // about this process
	probe     func() facts
	open      func(context.Context, shmem.Config) (*shmem.PE, error)

	prover prover
	book   book
	hosts  chan []string // the names by rank, once all have been given
	steps  chan string   // each as it begins
}

func (x *examiner) begin(ctx context.Context, step string) {
	select {
	case x.steps <- step:
	case <-ctx.Done():
	}
}

func (x *examiner) record(findings []Finding, ranks ...int) {
	x.book.write(func(l *ledger) {
		for _, f := range findings {
			f.Hosts, f.Ranks = []string{x.host}, ranks
			l.Findings = append(l.Findings, f)
		}
	})
}

// halt records the first reason to end early, in words that are the same on every PE that has it.
func (x *examiner) halt(err error) {
	if err == nil {
		return
	}
	s := &stop{Text: strings.Replace(err.Error(), fmt.Sprintf("open PE %d: ", x.group.Rank()), "open: ", 1), To: nobody}
	if put, ok := errors.AsType[*putError](err); ok {
		s.To = put.to
	}
	s.Waits = slices.ContainsFunc([]error{shmem.ErrPeerLost, shmem.ErrTimeout, context.DeadlineExceeded, context.Canceled},
		func(wait error) bool { return errors.Is(err, wait) })
	x.book.write(func(l *ledger) {
		if l.Stop == nil {
			l.Stop = s
		}
	})
}

// examine runs the checks and the puts, and leaves the outcome in the book.
func (x *examiner) examine(ctx context.Context) {
	rank := x.group.Rank()
	id, err := bootstrap.HostID()
	x.halt(err)
	x.book.write(func(l *ledger) { l.Host, l.HostID, l.Wrong = x.host, id, map[int]string{} })
	x.record(x.own, rank)
	if err := x.introduce(ctx); err != nil {
		x.halt(err)
		return
	}
	if x.group.LocalRank() == 0 {
		x.begin(ctx, "probing the driver and the NICs")
		f := x.probe()
		f.env, f.transport, f.manyHosts = x.env, x.transport, x.group.LocalSize() < x.group.Size()
		x.record(checkHost(f))
	}

	x.begin(ctx, "opening the PE")
	pe, err := x.open(ctx, shmem.Config{Transport: x.transport.String(), HeapSize: heapSize, HostHeapSize: heapSize,
		Timeout: x.timeout, PeerTimeout: patience(x.timeout), Logger: logger(x.env)})
	if err != nil {
		x.halt(err)
		return
	}
	x.prover.pe = pe
	x.halt(x.prove(ctx))
	x.begin(ctx, "closing the PE")
	x.halt(errors.Join(x.prover.close(), pe.Close()))
}

// introduce exchanges the hosts' names, so that a PE that is lost later can be placed.
func (x *examiner) introduce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	parts, err := x.group.AllGather(ctx, []byte(x.host))
	if err != nil {
		return err
	}
	names := make([]string, len(parts))
	for rank, part := range parts {
		names[rank] = string(part)
	}
	x.hosts <- names
	return nil
}

func (x *examiner) prove(ctx context.Context) error {
	pe := x.prover.pe
	me, n := pe.Rank(), pe.Size()
	if dev, noGPU := pe.GPU(); noGPU == nil {
		x.book.write(func(l *ledger) { l.GPU = dev.Info().PCI })
	}
	x.begin(ctx, "preparing the puts")
	if err := x.prover.prepare(ctx); err != nil {
		return err
	}
	for round := range rounds(n) {
		to, from := target(me, round, n), (me+n-round-1)%n
		if err := x.noteRoute(to); err != nil {
			return err
		}
		speed, err := x.trial(ctx, to, from)
		if err != nil {
			return err
		}
		x.book.write(func(l *ledger) { l.Speeds, l.Checked = append(l.Speeds, float32(speed)), round+1 })
	}
	doubted, err := x.agreeOnSuspects(ctx)
	if err != nil {
		return err
	}
	for _, s := range doubted {
		if err := x.retest(ctx, s); err != nil {
			return err
		}
	}
	return pe.Barrier(ctx)
}

func (x *examiner) noteRoute(to int) error {
	route, err := x.prover.pe.Route(to, x.prover.memory)
	if err != nil {
		return err
	}
	if strings.HasPrefix(route.Reason, "not mapped") && x.prover.pe.Rank() < to {
		x.record([]Finding{unmapped(route.Reason)}, x.group.Rank(), to)
	}
	x.book.write(func(l *ledger) {
		kind := Kind{Transport: route.Transport, Path: route.Path}
		if !slices.Contains(l.Routes, kind) {
			l.Routes = append(l.Routes, kind)
		}
		l.Route = append(l.Route, slices.Index(l.Routes, kind))
	})
	return nil
}

func (x *examiner) trial(ctx context.Context, to, from int) (float64, error) {
	x.begin(ctx, "a round of puts")
	speed, wrong, err := x.prover.trial(ctx, to, from)
	if wrong != "" {
		x.book.write(func(l *ledger) { l.Wrong[from] = wrong })
	}
	return speed, err
}

// agreeOnSuspects gives every PE rank 0's list.
func (x *examiner) agreeOnSuspects(ctx context.Context) ([]suspect, error) {
	x.begin(ctx, "looking for slow pairs")
	pe := x.prover.pe
	list, err := shmem.Alloc[suspect](ctx, pe, maxRetests, shmem.Host) // after which every ledger has all the rounds
	if err != nil {
		return nil, err
	}
	if pe.Rank() == 0 {
		copy(list.Local(), suspects(pairsOf(collect(ctx, x.group, x.timeout))))
	}
	if err := pe.Barrier(ctx); err != nil {
		return nil, err
	}
	doubted := make([]suspect, maxRetests)
	err = list.Get(ctx, doubted, 0, 0)
	return slices.DeleteFunc(doubted, func(s suspect) bool { return s == suspect{} }), err
}

// retest times a suspect and its typical pair in turn, each with the job to itself.
func (x *examiner) retest(ctx context.Context, s suspect) error {
	me := x.group.Rank()
	tests := [2]retest{{Suspect: s}, {Suspect: s, Typical: true}}
	for range attempts {
		for i, pair := range [2][2]int{{s.From, s.To}, {s.TypicalFrom, s.TypicalTo}} {
			to, from := nobody, nobody
			switch me {
			case pair[0]:
				to = pair[1]
			case pair[1]:
				from = pair[0]
			}
			speed, err := x.trial(ctx, to, from)
			if err != nil {
				return err
			}
			if to != nobody {
				tests[i].Speeds = append(tests[i].Speeds, speed)
			}
		}
	}
	x.book.write(func(l *ledger) {
		l.Retests = append(l.Retests, slices.DeleteFunc(tests[:], func(t retest) bool { return t.Speeds == nil })...)
	})
	return nil
}
