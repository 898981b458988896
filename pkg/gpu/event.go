package gpu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Event marks a point in a stream, for timing and for ordering streams. See [Stream.Record].
type Event struct {
	raw  *cudrv.Event
	life lifetime
}

// NewEvent makes an event. Until it is recorded it counts as done.
func (d *Device) NewEvent() (*Event, error) {
	raw, err := d.ctx.NewEvent()
	if err != nil {
		return nil, err
	}
	return &Event{raw: raw}, nil
}

// Done reports whether the GPU has passed the event. It does not block.
func (e *Event) Done() (bool, error) {
	if err := e.life.enter("event"); err != nil {
		return false, err
	}
	defer e.life.leave()
	return e.raw.Query()
}

// Synchronize waits until the GPU has passed the event, or ctx ends.
func (e *Event) Synchronize(ctx context.Context) error { return await(ctx, e.Done) }

// Since returns the GPU's time from start to e, to about half a microsecond. Both must have been
// recorded, and be done.
func (e *Event) Since(start *Event) (time.Duration, error) {
	if start == nil {
		return 0, errors.New("the start event is nil")
	}
	if err := e.life.enter("event"); err != nil {
		return 0, err
	}
	defer e.life.leave()
	if start != e {
		if err := start.life.enter("start event"); err != nil {
			return 0, err
		}
		defer start.life.leave()
	}
	elapsed, err := e.raw.Since(start.raw)
	if err != nil {
		return 0, fmt.Errorf("%w; both must be recorded and done", err)
	}
	return elapsed, nil
}

// Close releases the event without waiting. It is safe to repeat.
func (e *Event) Close() error { return e.life.end(e.raw.Close) }
