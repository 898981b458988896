package gorank

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"gonum.org/v1/gonum/floats"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
)

// As in method.h.
const (
	maxCount    = 1 << 20
	maxGrowth   = 64   // of the count, from one trial to the next
	caseRepeats = 40   // the time for a case, in lengths of a repeat
	silence     = 0.25 // in seconds; after so long, a trial ends with a sign of life
	lateStart   = 3 * time.Millisecond
)

// wrongResult is an error that all ranks get together, so they can go on to the next case.
type wrongResult struct{ error }

// trials are the steps of a trial, on the library under test.
type trials interface {
	// load fills the source, and poisons the target.
	load(ctx context.Context, c sweep.Case, r recipe) error
	// run makes the calls, and returns when they are complete.
	run(ctx context.Context, c sweep.Case, r recipe, count int) error
	countWrong(ctx context.Context, c sweep.Case, r recipe) (int, error)
}

// method turns cases into messages.
type method struct {
	agreement *agreement
	library   trials
	length    float64 // of a repeat, in seconds
	repeats   int
	out       *json.Encoder
	seed      uint32
	reported  float64 // when the last message was written
}

func (m *method) report(message sweep.Message) error {
	m.reported = now()
	return m.out.Encode(message)
}

func (m *method) run(ctx context.Context, cases []sweep.Case) error {
	m.agreement.max(0)
	if err := m.report(sweep.Message{Name: "warprail"}); err != nil {
		return err
	}
	for _, c := range cases {
		message, err := m.measure(ctx, c)
		if wrong, ok := errors.AsType[wrongResult](err); ok {
			message.Error = wrong.Error()
		} else if err != nil {
			return err
		}
		if err := m.report(message); err != nil {
			return err
		}
	}
	return nil
}

// measure raises the count until a repeat is long enough. Every rank sees the same times, and so chooses
// the same counts.
func (m *method) measure(ctx context.Context, c sweep.Case) (sweep.Message, error) {
	_, err := m.trial(ctx, c, 1, false) // which may connect, or load code
	if err == nil && c.Test == sweep.Barrier {
		_, err = m.trial(ctx, c, 1, true)
	}
	if err != nil {
		return sweep.Message{}, err
	}
	count := 1
	var samples []float64
	for len(samples) < m.repeats {
		seconds, err := m.trial(ctx, c, count, false)
		if err != nil {
			return sweep.Message{}, err
		}
		if seconds < m.length/2 && count < maxCount {
			growth := 2
			for growth < maxGrowth && float64(growth)*seconds < m.length {
				growth *= 2
			}
			count, samples = min(count*growth, maxCount), nil
			continue
		}
		samples = append(samples, seconds)
		if len(samples) > 1 && floats.Sum(samples) > float64(max(caseRepeats, 4*m.repeats))*m.length {
			break
		}
	}
	return sweep.Message{Count: count, Seconds: samples}, nil
}

// trial returns the slowest rank's seconds. With late, the last rank starts after the others.
func (m *method) trial(ctx context.Context, c sweep.Case, count int, late bool) (float64, error) {
	a := m.agreement
	m.seed++
	r := newRecipe(c, m.seed, a.rank, len(a.slots), count)
	if err := m.library.load(ctx, c, r); err != nil {
		return 0, err
	}
	a.max(0)
	a.max(0) // no rank has slept in this round, so all start together
	if late && a.rank == len(a.slots)-1 {
		time.Sleep(lateStart)
	}
	start := now()
	if err := m.library.run(ctx, c, r, count); err != nil {
		return 0, err
	}
	end := now()
	seconds := a.max(end - start)
	if c.Test == sweep.Barrier && a.max(start) > -a.max(-end) {
		return 0, wrongResult{errors.New("a PE left the barrier before another had entered it")}
	}
	mine, err := m.library.countWrong(ctx, c, r)
	if err != nil {
		return 0, err
	}
	if wrong := a.max(float64(mine)); wrong > 0 {
		return 0, wrongResult{fmt.Errorf("wrong data in %.0f elements of a PE's target", wrong)}
	}
	if now()-m.reported > silence {
		err = m.report(sweep.Message{})
	}
	return seconds, err
}
