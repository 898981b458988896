package gpudirect

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

const (
	flushBytes = 1
	// flushTimeout is far more than a NIC needs to read from its own host, the first connection included.
	flushTimeout = time.Minute
)

// NeedsReadFlush reports whether only a ReadFlusher orders a NIC's writes to the GPU ahead of the CPU's.
func NeedsReadFlush(gpu GPU) bool {
	link, ok := gpu.(interface{ OverC2C() bool })
	return ok && link.OverC2C()
}

// ReadFlusher has each NIC read a byte of the GPU's memory. On PCIe a read cannot pass the earlier writes of the
// same device, so they have all arrived when it ends. It has endpoints of its own, and is safe for concurrent use.
type ReadFlusher struct {
	mu   sync.Mutex
	nics []loopback
	err  error // of the first failure, after which a read may still be in flight
}

// loopback is an endpoint that is connected to itself.
type loopback struct {
	transport.Endpoint
	read [1]transport.Op
	done [1]transport.Completion

	posted, ended bool // of the flush in progress
}

// NewReadFlusher calls open for each NIC among the rails, and flushes once to prove that it works. The GPU's
// memory at address must outlive the flusher.
func NewReadFlusher(rails transport.Info, gpu GPU, address uint64, open func(nic string) (transport.Endpoint, error)) (_ *ReadFlusher, err error) {
	f := new(ReadFlusher)
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("prepare the reads that flush a NIC's writes: %w", err), f.Close())
		}
	}()
	for _, nic := range slices.Compact(slices.Sorted(slices.Values(rails.Rails()))) {
		ep, err := open(nic)
		if err != nil {
			return nil, err
		}
		f.nics = append(f.nics, loopback{Endpoint: ep})
		if err := f.nics[len(f.nics)-1].prepare(gpu, address); err != nil {
			return nil, err
		}
	}
	if err := f.Flush(); err != nil {
		return nil, err
	}
	return f, nil
}

func (l *loopback) prepare(gpu GPU, address uint64) error {
	self, err := l.Connect(l.Address())
	if err != nil {
		return err
	}
	source, err := On(l.Endpoint, gpu, address, flushBytes)
	if err != nil {
		return err
	}
	sink, err := l.Register(make([]byte, flushBytes))
	if err != nil {
		return err
	}
	l.read[0] = transport.Op{Kind: transport.Read, Peer: self, Local: sink, Remote: source.Region.Key(), Length: flushBytes}
	return nil
}

// advance posts the read if it has not been, and polls for its end.
func (l *loopback) advance() error {
	if !l.posted {
		n, err := l.Post(l.read[:])
		if err != nil {
			return err
		}
		l.posted = n > 0
	}
	n, err := l.Poll(l.done[:])
	if err != nil || n == 0 {
		return err
	}
	l.ended = true
	return l.done[0].Err
}

// Flush returns once every write that the NICs have reported is in the GPU's memory.
func (f *ReadFlusher) Flush() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.nics {
		f.nics[i].posted, f.nics[i].ended = false, false
	}
	for start, waiting := time.Now(), true; waiting && f.err == nil; {
		waiting = false
		for i := range f.nics {
			l := &f.nics[i]
			if l.ended {
				continue
			}
			err := l.advance()
			if err == nil && !l.ended && time.Since(start) > flushTimeout {
				err = errs.ErrTimeout
			}
			if err != nil {
				f.err = fmt.Errorf("flush the writes of %s with a read: %w", l.Info().Device, err)
			}
			waiting = waiting || !l.ended
		}
	}
	return f.err
}

// Close closes the endpoints, and with them the registrations.
func (f *ReadFlusher) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.nics {
		err = errors.Join(err, f.nics[i].Close())
	}
	f.nics, f.err = nil, errs.ErrClosed
	return err
}
