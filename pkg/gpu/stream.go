package gpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Stream is a queue of GPU work that runs in order.
type Stream struct {
	dev  *Device
	raw  *cudrv.Stream
	life lifetime
}

// NewStream makes a stream that never synchronises with CUDA's default stream.
func (d *Device) NewStream() (*Stream, error) {
	raw, err := d.ctx.NewStream(false)
	if err != nil {
		return nil, err
	}
	return &Stream{dev: d, raw: raw}, nil
}

// AdoptStream wraps a cudaStream_t or CUstream that another library made on this GPU; 0 is the
// legacy default stream. The stream must outlive the result, whose Close leaves it alone. A stream
// of another GPU or context is refused, but the driver cannot check a value that is no stream at all.
func (d *Device) AdoptStream(handle uintptr) (*Stream, error) {
	const legacy, perThread, firstAddress = 1, 2, 4096
	switch {
	case handle == perThread:
		return nil, fmt.Errorf("adopt the per-thread default stream: %w: goroutines move between threads", ErrNotSupported)
	case handle > legacy && handle < firstAddress:
		return nil, fmt.Errorf("adopt stream %#x: not a stream handle", handle)
	}
	raw, err := d.ctx.AdoptStream(handle)
	if err != nil {
		return nil, err
	}
	capturing, err := raw.Capturing()
	if err == nil && !capturing && handle > legacy {
		err = raw.TakeHardwareQueue()
	}
	if err != nil {
		return nil, err
	}
	return &Stream{dev: d, raw: raw}, nil
}

// Device returns the stream's GPU.
func (s *Stream) Device() *Device { return s.dev }

// Handle returns the cudaStream_t, for other libraries. It is valid until Close.
func (s *Stream) Handle() uintptr { return s.raw.Handle() }

// Done reports whether all queued work has finished. It does not block.
func (s *Stream) Done() (bool, error) {
	if err := s.life.enter("stream"); err != nil {
		return false, err
	}
	defer s.life.leave()
	return s.raw.Query()
}

// Synchronize waits until the stream has no work left, and reports a kernel's fault. If ctx ends
// first it returns the cause, and the work goes on.
func (s *Stream) Synchronize(ctx context.Context) error { return await(ctx, s.Done) }

// Record moves e to the present end of the stream.
func (s *Stream) Record(e *Event) error { return s.withEvent(e, s.raw.Record) }

// Wait makes work queued from now on wait for e, as last recorded. The caller does not wait.
func (s *Stream) Wait(e *Event) error { return s.withEvent(e, s.raw.Wait) }

func (s *Stream) withEvent(e *Event, call func(*cudrv.Event) error) error {
	if e == nil {
		return errors.New("the event is nil")
	}
	if err := s.life.enter("stream"); err != nil {
		return err
	}
	defer s.life.leave()
	if err := e.life.enter("event"); err != nil {
		return err
	}
	defer e.life.leave()
	return call(e.raw)
}

// Close releases the stream without waiting: queued work still runs, and a Synchronize in progress
// returns ErrClosed. It is safe to repeat.
func (s *Stream) Close() error { return s.life.end(s.raw.Close) }

// await polls, because the driver's own waits cannot be interrupted. It spins through short waits,
// and then sleeps for a small part of the time spent so far, so that it adds little to any wait.
func await(ctx context.Context, done func() (bool, error)) error {
	const spin, longestSleep, part = 200 * time.Microsecond, time.Millisecond, 64
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return fmt.Errorf("wait for the GPU: %w", context.Cause(ctx))
		}
		if waited := time.Since(start); waited < spin {
			runtime.Gosched()
		} else {
			// time.Sleep would round up to a millisecond. Being woken early does no harm.
			pause := unix.NsecToTimespec(int64(min(waited/part, longestSleep)))
			_ = unix.Nanosleep(&pause, nil)
		}
	}
}
