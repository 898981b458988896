package membership

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ticker measures time in which this process runs and keeps up with its input. Go runs its own timers
// ahead of goroutines that wait for input, so in an overloaded process they would tick on while the
// peers' messages lay unread. A timerfd is input too, and waits its turn with the sockets.
type ticker struct{ file *os.File }

func newTicker(period time.Duration) (ticker, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return ticker{}, os.NewSyscallError("timerfd_create", err)
	}
	file, every := os.NewFile(uintptr(fd), "ticker"), unix.NsecToTimespec(int64(period))
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: every, Value: every}, nil); err != nil {
		return ticker{}, errors.Join(os.NewSyscallError("timerfd_settime", err), file.Close())
	}
	return ticker{file}, nil
}

// wait blocks until the next tick. Ticks that were missed count as one. It returns false once the ticker
// is closed.
func (t ticker) wait() bool {
	var missed [8]byte
	_, err := t.file.Read(missed[:])
	return err == nil
}

// closeAfter waits for ctx to end, and closes the ticker.
func (t ticker) closeAfter(ctx context.Context) {
	<-ctx.Done()
	_ = t.file.Close()
}

// withRunningTimeout is context.WithTimeout by a ticker's time. The context also ends when the mesh stops.
// The cause of a timeout is context.DeadlineExceeded. It needs no lock.
func (m *Mesh) withRunningTimeout(d time.Duration) (context.Context, context.CancelFunc) {
	const step = 20 * time.Millisecond
	t, err := newTicker(step)
	if err != nil { // a wait must end, even in a process that is out of descriptors
		return context.WithTimeout(m.ctx, d)
	}
	ctx, cancel := context.WithCancelCause(m.ctx)
	m.running.Go(func() { t.closeAfter(ctx) })
	m.running.Go(func() {
		for d > 0 && t.wait() {
			d -= step
		}
		cancel(context.DeadlineExceeded)
	})
	return ctx, func() { cancel(nil) }
}
