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

// checker runs one rank's checks. Its group is separate from that of the PE under test, so it can still
// report when that PE fails.
type checker struct {
	group           bootstrap.Group
	timeout         time.Duration
	env             config.Settings
	transport       backend.Spec
	host            string
	processFindings []Finding
	probe           func() facts
	open            func(context.Context, shmem.Config) (*shmem.PE, error)

	tester putTester
	store  resultStore
	hosts  chan []string // the names by rank, once all have been given
	steps  chan string   // the name of each step as it begins, for the watchdog
}

func (x *checker) beginStep(ctx context.Context, step string) {
	select {
	case x.steps <- step:
	case <-ctx.Done():
	}
}

func (x *checker) record(findings []Finding, ranks ...int) {
	x.store.update(func(l *peResult) {
		for _, f := range findings {
			f.Hosts, f.Ranks = []string{x.host}, ranks
			l.Findings = append(l.Findings, f)
		}
	})
}

// recordStop records the first reason to end early, in words that are the same on every PE that has it.
func (x *checker) recordStop(err error) {
	if err == nil {
		return
	}
	s := &stop{Text: strings.Replace(err.Error(), fmt.Sprintf("open PE %d: ", x.group.Rank()), "open: ", 1), To: nobody}
	if put, ok := errors.AsType[*putError](err); ok {
		s.To = put.to
	}
	s.Waits = slices.ContainsFunc([]error{shmem.ErrPeerLost, shmem.ErrTimeout, context.DeadlineExceeded, context.Canceled},
		func(wait error) bool { return errors.Is(err, wait) })
	x.store.update(func(l *peResult) {
		if l.Stop == nil {
			l.Stop = s
		}
	})
}

// runChecks runs the checks and the puts, and leaves the outcome in the store.
func (x *checker) runChecks(ctx context.Context) {
	rank := x.group.Rank()
	id, err := bootstrap.HostID()
	x.recordStop(err)
	x.store.update(func(l *peResult) { l.Host, l.HostID, l.Wrong = x.host, id, map[int]string{} })
	x.record(x.processFindings, rank)
	if err := x.gatherHostNames(ctx); err != nil {
		x.recordStop(err)
		return
	}
	if x.group.LocalRank() == 0 {
		x.beginStep(ctx, "probing the driver and the NICs")
		f := x.probe()
		f.env, f.transport, f.manyHosts = x.env, x.transport, x.group.LocalSize() < x.group.Size()
		x.record(checkHost(f))
	}

	x.beginStep(ctx, "opening the PE")
	pe, err := x.open(ctx, shmem.Config{Transport: x.transport.String(), HeapSize: heapSize, HostHeapSize: heapSize,
		Timeout: x.timeout, PeerTimeout: peerTimeout(x.timeout), Logger: logger(x.env)})
	if err != nil {
		x.recordStop(err)
		return
	}
	x.tester.pe = pe
	x.recordStop(x.testPairs(ctx))
	x.beginStep(ctx, "closing the PE")
	x.recordStop(errors.Join(x.tester.close(), pe.Close()))
}

// gatherHostNames exchanges the hosts' names, so that the report can name the host of a PE that is lost later.
func (x *checker) gatherHostNames(ctx context.Context) error {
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

func (x *checker) testPairs(ctx context.Context) error {
	pe := x.tester.pe
	me, n := pe.Rank(), pe.Size()
	if dev, noGPU := pe.GPU(); noGPU == nil {
		x.store.update(func(l *peResult) { l.GPU = dev.Info().PCI })
	}
	x.beginStep(ctx, "preparing the puts")
	if err := x.tester.prepare(ctx); err != nil {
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
		x.store.update(func(l *peResult) { l.Speeds, l.Checked = append(l.Speeds, float32(speed)), round+1 })
	}
	outliers, err := x.broadcastOutliers(ctx)
	if err != nil {
		return err
	}
	for _, s := range outliers {
		if err := x.retest(ctx, s); err != nil {
			return err
		}
	}
	return pe.Barrier(ctx)
}

func (x *checker) noteRoute(to int) error {
	route, err := x.tester.pe.Route(to, x.tester.memory)
	if err != nil {
		return err
	}
	if strings.HasPrefix(route.Reason, "not mapped") && x.tester.pe.Rank() < to {
		x.record([]Finding{unmappedFinding(route.Reason)}, x.group.Rank(), to)
	}
	x.store.update(func(l *peResult) {
		kind := Kind{Transport: route.Transport, Path: route.Path}
		if !slices.Contains(l.Routes, kind) {
			l.Routes = append(l.Routes, kind)
		}
		l.Route = append(l.Route, slices.Index(l.Routes, kind))
	})
	return nil
}

func (x *checker) trial(ctx context.Context, to, from int) (float64, error) {
	x.beginStep(ctx, "a round of puts")
	speed, wrong, err := x.tester.trial(ctx, to, from)
	if wrong != "" {
		x.store.update(func(l *peResult) { l.Wrong[from] = wrong })
	}
	return speed, err
}

// broadcastOutliers has rank 0 find the pairs that seem slow, and returns that list on every PE.
func (x *checker) broadcastOutliers(ctx context.Context) ([]outlier, error) {
	x.beginStep(ctx, "looking for slow pairs")
	pe := x.tester.pe
	list, err := shmem.Alloc[outlier](ctx, pe, maxRetests, shmem.Host) // after which every PE's result has all the rounds
	if err != nil {
		return nil, err
	}
	if pe.Rank() == 0 {
		copy(list.Local(), findOutliers(pairsOf(collectResults(ctx, x.group, x.timeout))))
	}
	if err := pe.Barrier(ctx); err != nil {
		return nil, err
	}
	outliers := make([]outlier, maxRetests)
	err = list.Get(ctx, outliers, 0, 0)
	return slices.DeleteFunc(outliers, func(s outlier) bool { return s == outlier{} }), err
}

// retest times an outlier and its typical pair in turn, each with the job to itself.
func (x *checker) retest(ctx context.Context, s outlier) error {
	me := x.group.Rank()
	tests := [2]retest{{Outlier: s}, {Outlier: s, Typical: true}}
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
	x.store.update(func(l *peResult) {
		l.Retests = append(l.Retests, slices.DeleteFunc(tests[:], func(t retest) bool { return t.Speeds == nil })...)
	})
	return nil
}
