package launcher

import (
	"context"
	"io"
	"net"
	"time"
)

// Until the ranks have met, only their launcher can tell one that is late from one that will never come.

// watchPeriod is how often a rank asks.
const watchPeriod = time.Second

// watchAddress is an abstract socket that exists while every rank of warprail run's job is running.
func watchAddress(rendezvous string) string { return "@warprail-ranks-running-" + rendezvous }

// Vouch tells the ranks that meet at the rendezvous that all of them are running, until it is closed.
func Vouch(rendezvous string) (io.Closer, error) {
	return net.ListenPacket("unixgram", watchAddress(rendezvous))
}

// watched reports whether the launcher knows every rank to be running.
func (j Job) watched() bool {
	if j.Name != Warprail {
		return j.Name == OpenMPI // it ends a job whose rank exits without joining
	}
	conn, err := net.Dial("unixgram", watchAddress(j.rendezvous))
	return err == nil && conn.Close() == nil
}

// WhileWatched returns a context for joining the job. It ends, with context.DeadlineExceeded as its cause,
// once the launcher has not known every rank to be running for as long as limit.
func (j Job) WhileWatched(limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for last := time.Now(); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-time.After(min(watchPeriod, limit)):
			}
			if j.watched() {
				last = time.Now()
			} else if time.Since(last) >= limit {
				cancel(context.DeadlineExceeded)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
