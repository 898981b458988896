package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/errs"
)

// All is the name that runs the whole suite.
const All = "all"

// briefRepeat is how long a repeat should last in the whole suite.
const briefRepeat = 20 * time.Millisecond

// runAll runs every step that the job supports. A step's failure stops no other.
func runAll(ctx context.Context, o Options, emit func(Row) error) error {
	shared := Options{PEs: o.PEs, Transport: o.Transport, Rails: o.Rails, Policy: o.Policy, Memory: o.Memory, Initiator: o.Initiator,
		Sizes: o.Sizes, Count: o.Count, Repeats: o.Repeats, NoPin: o.NoPin, Notes: o.Notes, Progress: o.Progress, skew: o.skew}
	if o.Test+o.Pattern+o.Grids+o.Queue+o.Buffers+o.Baseline != "" || o.Window != 0 || o.Slots != 0 || o.Layer != (Layer{}) {
		return errors.New("bench all takes only --pes, --transport, --rails, --policy, --memory, --initiator, --sizes, --count, --repeats and --no-pin; for the other flags name one benchmark")
	}
	p, err := newPlan("put", shared) // which takes, and so checks, them all
	if err != nil {
		return err
	}
	p.name = All
	serve := func(ctx context.Context, group bootstrap.Group) error {
		return (&suite{member: p.newMember(group), asked: shared}).run(ctx, emit)
	}
	if p.env.Launched {
		return p.joined(ctx, serve)
	}
	alone := bootstrap.InProcess(1)[0]
	return errors.Join(serve(ctx, alone), alone.Leave(nil))
}

// suite is one process's part in bench all. Its group outlasts the steps, and keeps the ranks in step.
type suite struct {
	*member
	asked       Options
	done, steps int
	skipped     []skip
	failed      []string
}

// skip is all that one reason keeps from running.
type skip struct {
	why  string
	what []string
}

func (s *suite) skip(what, why string) {
	i := slices.IndexFunc(s.skipped, func(other skip) bool { return other.why == why })
	if i < 0 {
		i, s.skipped = len(s.skipped), append(s.skipped, skip{why: why})
	}
	if !slices.Contains(s.skipped[i].what, what) {
		s.skipped[i].what = append(s.skipped[i].what, what)
	}
}

func (s *suite) show(p Progress) {
	if s.asked.Progress != nil && s.group.Rank() == 0 {
		p.Done, p.Steps = s.done, s.steps
		s.asked.Progress(p)
	}
}

func (s *suite) run(ctx context.Context, emit func(Row) error) (err error) {
	steps, err := s.choose(ctx)
	if err != nil {
		return err
	}
	s.steps = len(steps)
	unload, err := s.compile(ctx, steps)
	if err != nil {
		return err
	}
	defer release(&err, unload)
	var unwritten error
	write := func(r Row) error {
		unwritten = emit(r)
		return unwritten
	}
	ran := 0
	for _, step := range steps {
		outcome := step.plan.measureAll(ctx, write)
		if err := cmp.Or(context.Cause(ctx), unwritten); err != nil {
			return fmt.Errorf("bench all: %w", err)
		}
		mine := outcome
		outcome = s.agree(ctx, outcome)
		s.done++
		switch {
		case outcome == nil:
			ran++
		case errors.Is(outcome, errs.ErrNotSupported):
			s.skip(step.String(), outcome.Error())
		default:
			s.failed = append(s.failed, step.String())
			if mine != nil || s.group.Rank() == 0 {
				_, err = fmt.Fprintf(s.out.notes, "failed %s: %v\n", step, outcome)
			}
			if err == nil {
				_, err = s.longest(ctx, 0) // without one of its ranks the job cannot go on
			}
			if err != nil {
				return fmt.Errorf("bench all: %w", err)
			}
		}
	}
	return s.conclude(ran)
}

func (s *suite) conclude(ran int) error {
	if s.group.Rank() == 0 {
		var text strings.Builder
		for _, skipped := range s.skipped {
			fmt.Fprintf(&text, "skipped %s: %s\n", strings.Join(skipped.what, ", "), skipped.why)
		}
		if _, err := fmt.Fprint(s.out.notes, text.String()); err != nil {
			return err
		}
	}
	switch {
	case len(s.failed) > 0:
		return fmt.Errorf("bench all: %d of %d failed: %s", len(s.failed), s.steps, strings.Join(s.failed, ", "))
	case ran == 0:
		return fmt.Errorf("bench all: what was asked for is %w here, so nothing ran", errs.ErrNotSupported)
	}
	return nil
}
