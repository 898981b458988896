package launcher

import (
	"context"
	"io"
	"net"
	"time"
)

// Until the rendezvous has ended, only the launcher can tell a rank that is late from one that has exited.

// watchPeriod is how often a waiting rank checks that the others are running.
const watchPeriod = time.Second

// watchAddress is an abstract socket that exists while every rank of warprail run's job is running.
func watchAddress(rendezvous string) string { return "@warprail-ranks-running-" + rendezvous }

// AdvertiseRunning tells the ranks of the job at a rendezvous address that all of them are running, until
// the result is closed. The supervisor of warprail run calls it.
func AdvertiseRunning(rendezvous string) (io.Closer, error) {
	return net.ListenPacket("unixgram", watchAddress(rendezvous))
}

// allRanksRunning reports whether the launcher knows every rank to be running.
func (j Job) allRanksRunning() bool {
	if j.Name != Warprail {
		return j.Name == OpenMPI // it ends a job whose rank exits without joining
	}
	conn, err := net.Dial("unixgram", watchAddress(j.rendezvous))
	return err == nil && conn.Close() == nil
}

// JoinContext returns a context for joining the job. It ends, with context.DeadlineExceeded as its cause,
// once the launcher has not known every rank to be running for as long as limit.
func (j Job) JoinContext(limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for last := time.Now(); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-time.After(min(watchPeriod, limit)):
			}
			if j.allRanksRunning() {
				last = time.Now()
			} else if time.Since(last) >= limit {
				cancel(context.DeadlineExceeded)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
