package cudrv

// #include "shim.h"
import "C"

import "time"

// Event marks a point in a stream, and the time at which the GPU passed it.
type Event struct {
	ctx    *Context
	handle C.wr_handle
}

// NewEvent makes an event.
func (c *Context) NewEvent() (*Event, error) {
	var handle C.wr_handle
	if err := check("create an event", C.wr_cu_event_create(c.handle, &handle)); err != nil {
		return nil, err
	}
	return &Event{ctx: c, handle: handle}, nil
}

// Record moves e to the present end of the stream.
func (s *Stream) Record(e *Event) error {
	if s.closed {
		return errStreamClosed
	}
	return check("record an event", C.wr_cu_event_record(s.ctx.handle, e.handle, s.handle))
}

// Wait makes the stream's later work wait for e's latest record.
func (s *Stream) Wait(e *Event) error {
	if s.closed {
		return errStreamClosed
	}
	return check("wait for an event", C.wr_cu_stream_wait(s.ctx.handle, s.handle, e.handle))
}

// Query reports whether the GPU has passed the event. It does not block.
func (e *Event) Query() (done bool, err error) {
	return ready("query an event", C.wr_cu_event_query(e.ctx.handle, e.handle))
}

// Since returns the time from start to e. The GPU must have passed both.
func (e *Event) Since(start *Event) (time.Duration, error) {
	var ms C.float
	err := check("time two events", C.wr_cu_event_elapsed(e.ctx.handle, start.handle, e.handle, &ms))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

// Close releases the event without waiting. Call it once.
func (e *Event) Close() error {
	return checkRelease("destroy an event", C.wr_cu_event_destroy(e.ctx.handle, e.handle))
}
