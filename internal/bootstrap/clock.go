package bootstrap

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// newClock returns a file that becomes readable at each tick. Go runs its own timers ahead of
// goroutines that wait for input, so in an overloaded process they would tick on while the peers'
// messages lay unread. This one waits its turn with them.
func newClock(tick time.Duration) (*os.File, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	clock, every := os.NewFile(uintptr(fd), "clock"), unix.NsecToTimespec(int64(tick))
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: every, Value: every}, nil); err != nil {
		return nil, errors.Join(os.NewSyscallError("timerfd_settime", err), clock.Close())
	}
	return clock, nil
}

// count ticks once for each read, however many ticks were missed. It runs without mu.
func (n *mesh) count(clock *os.File) {
	n.running.Go(func() {
		<-n.ctx.Done()
		_ = clock.Close()
	})
	var missed [8]byte
	for {
		if _, err := clock.Read(missed[:]); err != nil {
			return
		}
		n.locked(n.tick)
	}
}

// allow is context.WithTimeout for time in which this process runs and keeps up with its input.
// The cause of a timeout is context.DeadlineExceeded. It needs no lock.
func (n *mesh) allow(d time.Duration) (context.Context, context.CancelFunc) {
	const step = 20 * time.Millisecond
	clock, err := newClock(step)
	if err != nil { // a wait must end, even in a process that is out of descriptors
		return context.WithTimeout(n.ctx, d)
	}
	ctx, cancel := context.WithCancelCause(n.ctx)
	n.running.Go(func() {
		<-ctx.Done()
		_ = clock.Close()
	})
	n.running.Go(func() {
		var missed [8]byte
		for err := error(nil); d > 0 && err == nil; d -= step {
			_, err = clock.Read(missed[:])
		}
		cancel(context.DeadlineExceeded)
	})
	return ctx, func() { cancel(nil) }
}
