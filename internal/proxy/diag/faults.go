package diag

import (
	"cmp"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Fault words the error that a kernel has reported.
func (r *Reporter) Fault(f ring.Fault) error {
	place := r.RMA.Heaps().DescribePointer(f.Pointer)
	switch f.Activity {
	case ring.InPut:
		if f.Status() == ring.PeerLost {
			return fmt.Errorf("a graph's operation: %w", &errs.PeerError{Rank: int(f.PE), Err: errs.ErrPeerLost})
		}
		return fmt.Errorf("%w: put to PE %d of %d at %s, length %d", errs.ErrOutOfRange, f.PE, r.RMA.Size(), place, f.Length)
	case ring.InSource:
		return fmt.Errorf("%w: put to PE %d from %s, length %d", errs.ErrOutOfRange, f.PE, place, f.Length)
	case ring.InGet:
		return fmt.Errorf("%w: get from PE %d of %d at %s, length %d", errs.ErrOutOfRange, f.PE, r.RMA.Size(), place, f.Length)
	case ring.InDestination:
		return fmt.Errorf("%w: get from PE %d to %s, length %d", errs.ErrOutOfRange, f.PE, place, f.Length)
	case ring.InAtomic:
		return fmt.Errorf("%w: atomic on PE %d of %d at %s, length %d, must be aligned and in a heap", errs.ErrOutOfRange, f.PE, r.RMA.Size(), place, f.Length)
	case ring.InStride:
		return fmt.Errorf("%w: stride %d for PE %d at %s; it must be 1 or more", errs.ErrOutOfRange, int64(f.Length), f.PE, place)
	case ring.InResponseWait:
		return r.TimedOut("wait for a get or an atomic", r.named(f))
	case ring.InWait:
		if f.Status() != ring.OutOfRange {
			return r.unmet(f, fmt.Sprintf("wait at %s, for %d, saw %d", place, f.Length, f.Seen))
		}
		return fmt.Errorf("%w: words to wait for at %s, length %d, must be aligned and in a heap", errs.ErrOutOfRange, place, f.Length)
	case ring.InLock:
		if f.Status() == ring.Timeout {
			return r.TimedOut(fmt.Sprintf("wait for the lock at %s, which serves ticket %d", place, uint32(f.Seen)), nil)
		}
		if f.Status() == ring.PeerLost {
			return closedError("wait for the holder of the lock at "+place, int(f.PE))
		}
		return fmt.Errorf("%w: the lock at %s is not held, was overwritten, is not an aligned word of a heap, or has 2^25 waiters", errs.ErrOutOfRange, place)
	case ring.InCollective:
		if f.Status() == ring.PeerLost {
			return closedError(ring.Signature(f.Pointer).String(), int(f.PE))
		}
		return r.TimedOut(fmt.Sprintf("%v, waiting to hear from PE %d", ring.Signature(f.Pointer), f.PE), nil)
	case ring.InMismatch:
		text, own := f.Rejection()
		if own {
			return fmt.Errorf("%v: %w: %w: %s", ring.Signature(f.Pointer), errs.ErrMismatch, errs.ErrOutOfRange, text)
		}
		return fmt.Errorf("%v: %w: %s", ring.Signature(f.Pointer), errs.ErrMismatch, text)
	case ring.InTeamCheck:
		return fmt.Errorf("%w: a collective's team is empty, closed or another PE's", errs.ErrOutOfRange)
	case ring.InBrokenTeam:
		return fmt.Errorf("the team is broken for kernels, so make a new one; an earlier collective ended with: %w", BreakCause(f.Status()))
	case ring.InExit:
		return errs.Exit(f.PE)
	case ring.InArgumentCheck:
		return fmt.Errorf("%w: unknown signal operation or comparison %d", errs.ErrOutOfRange, f.PE)
	case ring.InVersionCheck:
		return fmt.Errorf("%w: its headers have ABI version %d and the library has %d; recompile it", errs.ErrMismatch, f.Length, ring.Version)
	case ring.InPush:
		return r.TimedOut("the proxy stopped taking commands, and this PE's kernels can send no more", r.RMA.Laggard())
	case ring.InProxyWait:
		return r.TimedOut("wait for puts to complete", r.RMA.Laggard())
	}
	if f.Status() != ring.OutOfRange {
		return r.unmet(f, fmt.Sprintf("signal wait at %s, for %d, saw %d", place, f.Length, f.Seen))
	}
	return fmt.Errorf("%w: signal word of PE %d at %s, length 8, must be aligned and in a heap", errs.ErrOutOfRange, f.PE, place)
}

// BreakCause is the kind of error with which a collective of that status has broken its team.
func BreakCause(status ring.Status) error {
	return cmp.Or(map[ring.Status]error{ring.Mismatch: errs.ErrMismatch, ring.Timeout: errs.ErrTimeout, ring.PeerLost: errs.ErrPeerLost}[status], errs.ErrOutOfRange)
}

// unmet words a wait for a word that has timed out, or whose writers have closed. The fault's PE is
// the word's only writer, or negative if that is not known.
func (r *Reporter) unmet(f ring.Fault, what string) error {
	switch {
	case f.Status() == ring.Timeout:
		return r.TimedOut(what, nil)
	case f.PE < 0:
		return r.Isolated(what)
	}
	return closedError(what, int(f.PE))
}

// named returns the peer that a fault names, or nil.
func (r *Reporter) named(f ring.Fault) *rma.Peer {
	if uint64(f.PE) >= uint64(r.RMA.Size()) {
		return nil
	}
	return r.RMA.Peer(int(f.PE))
}

// KernelWait words what a kernel's thread has entered in a wait dump.
func (r *Reporter) KernelWait(w ring.Waiter) progress.Wait {
	place := r.RMA.Heaps().DescribePointer(w.Pointer)
	var what string
	switch w.Activity {
	case ring.InProxyWait:
		what = "wait for puts to complete"
	case ring.InResponseWait:
		what = fmt.Sprintf("get or atomic, waiting for PE %d", int64(w.Detail))
	case ring.InCollective:
		what = fmt.Sprintf("%v in a team of %d, waiting to hear from PE %d", ring.Signature(w.Pointer), w.Value, int64(w.Detail))
	case ring.InLock:
		what = fmt.Sprintf("wait for the lock at %s, with ticket %d, which serves %d", place, uint32(w.Value), uint32(w.Seen))
	default:
		what = fmt.Sprintf("wait at %s, for %s %d, last seen as %d", place, w.Comparison(), int64(w.Value), int64(w.Seen))
	}
	return progress.Wait{What: fmt.Sprintf("kernel, block %d, thread %d: %s", w.Thread>>32, uint32(w.Thread), what), Age: time.Duration(w.Waited)}
}
