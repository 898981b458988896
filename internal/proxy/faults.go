package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// refuse reports a bad command, if it is the first since errors were acknowledged.
func (e *Engine) refuse(format string, args ...any) {
	if !e.failures.refused {
		e.failures.refused = true
		e.stick(fmt.Errorf("kernel: %w: %s", errs.ErrOutOfRange, fmt.Sprintf(format, args...)), true)
	}
}

func (e *Engine) describe(address uint64) string {
	if onDevice(address) {
		return fmt.Sprintf("offset %d of a device heap of %d bytes", offsetOf(address), e.usable(address))
	}
	return fmt.Sprintf("offset %d of a host heap of %d bytes", address, e.usable(address))
}

// describePointer places a kernel's pointer in the heap that it is in, or just beyond.
func (e *Engine) describePointer(pointer uint64) string {
	if offset := pointer - e.cfg.HostHeap.Address; offset <= e.heapSize[0] {
		return e.describe(offset)
	}
	if offset := pointer - e.cfg.DeviceHeap.Base; offset <= e.heapSize[1] {
		return e.describe(offset | ring.DeviceBit)
	}
	return fmt.Sprintf("%#x, which is outside the heaps", pointer)
}

// noticeFault makes a kernel's error the PE's.
func (e *Engine) noticeFault() {
	if e.kernels.ring == nil || e.failures.faulted {
		return
	}
	if f := e.kernels.ring.Fault(); f != nil {
		e.failures.faulted = true
		e.stick(fmt.Errorf("kernel: %w", e.explain(*f)), true)
		if f.Status() == ring.Timeout && f.Activity != ring.InBrokenTeam && e.cfg.Stalled != nil {
			e.cfg.Stalled(e.write([]string{"a kernel's wait has timed out"}))
		}
	} else if e.failures.sticky == nil && e.kernels.ring.HaltOutlivesError() {
		e.stick(errors.New("kernel: a call failed while its error was being acknowledged; acknowledge again"), true)
	}
}

func (e *Engine) explain(f ring.Fault) error {
	place := e.describePointer(f.Pointer)
	switch f.Activity {
	case ring.InPut:
		return fmt.Errorf("%w: put to PE %d of %d at %s, length %d", errs.ErrOutOfRange, f.PE, e.cfg.Size, place, f.Length)
	case ring.InSource:
		return fmt.Errorf("%w: put to PE %d from %s, length %d", errs.ErrOutOfRange, f.PE, place, f.Length)
	case ring.InGet:
		return fmt.Errorf("%w: get from PE %d of %d at %s, length %d", errs.ErrOutOfRange, f.PE, e.cfg.Size, place, f.Length)
	case ring.InDestination:
		return fmt.Errorf("%w: get from PE %d to %s, length %d", errs.ErrOutOfRange, f.PE, place, f.Length)
	case ring.InAtomic:
		return fmt.Errorf("%w: atomic on PE %d of %d at %s, length %d, must be aligned and in a heap", errs.ErrOutOfRange, f.PE, e.cfg.Size, place, f.Length)
	case ring.InStride:
		return fmt.Errorf("%w: stride %d for PE %d at %s; it must be 1 or more", errs.ErrOutOfRange, int64(f.Length), f.PE, place)
	case ring.InAnswerWait:
		var p *peer
		if uint64(f.PE) < uint64(e.cfg.Size) {
			p = e.peer(int(f.PE))
		}
		return e.timeout("wait for a get or an atomic", p)
	case ring.InWait:
		if f.Status() != ring.OutOfRange {
			return e.unmet(f, fmt.Sprintf("wait at %s, for %d, saw %d", place, f.Length, f.Seen))
		}
		return fmt.Errorf("%w: words to wait for at %s, length %d, must be aligned and in a heap", errs.ErrOutOfRange, place, f.Length)
	case ring.InLock:
		if f.Status() == ring.Timeout {
			return e.timeout(fmt.Sprintf("wait for the lock at %s, which serves ticket %d", place, uint32(f.Seen)), nil)
		}
		if f.Status() == ring.PeerLost {
			return closedError("wait for the holder of the lock at "+place, int(f.PE))
		}
		return fmt.Errorf("%w: the lock at %s is not held, is not an aligned word of a heap, or has 2^25 waiters", errs.ErrOutOfRange, place)
	case ring.InCollective:
		if f.Status() == ring.PeerLost {
			return closedError(ring.Claim(f.Pointer).String(), int(f.PE))
		}
		return e.timeout(fmt.Sprintf("%v, waiting to hear from PE %d", ring.Claim(f.Pointer), f.PE), nil)
	case ring.InMismatch:
		text, own := f.Objection()
		if own {
			return fmt.Errorf("%v: %w: %w: %s", ring.Claim(f.Pointer), errs.ErrMismatch, errs.ErrOutOfRange, text)
		}
		return fmt.Errorf("%v: %w: %s", ring.Claim(f.Pointer), errs.ErrMismatch, text)
	case ring.InTeamCheck:
		return fmt.Errorf("%w: a collective's team is empty, closed or another PE's", errs.ErrOutOfRange)
	case ring.InBrokenTeam:
		cause := cmp.Or(map[ring.Status]error{ring.Timeout: errs.ErrTimeout, ring.PeerLost: errs.ErrPeerLost}[f.Status()], errs.ErrOutOfRange)
		return fmt.Errorf("the team is broken for kernels, so make a new one; an earlier collective ended with: %w", cause)
	case ring.InExit:
		return errs.Exit(f.PE)
	case ring.InArgumentCheck:
		return fmt.Errorf("%w: unknown signal operation or comparison %d", errs.ErrOutOfRange, f.PE)
	case ring.InVersionCheck:
		return fmt.Errorf("%w: its headers have ABI version %d and the library has %d; recompile it", errs.ErrMismatch, f.Length, ring.Version)
	case ring.InPush:
		return e.timeout("the proxy stopped taking commands, and this PE's kernels can send no more", e.laggard())
	case ring.InProxyWait:
		return e.timeout("wait for puts to complete", e.laggard())
	}
	if f.Status() != ring.OutOfRange {
		return e.unmet(f, fmt.Sprintf("signal wait at %s, for %d, saw %d", place, f.Length, f.Seen))
	}
	return fmt.Errorf("%w: signal word of PE %d at %s, length 8, must be aligned and in a heap", errs.ErrOutOfRange, f.PE, place)
}

// unmet words a wait for a word that has timed out, or whose writers have closed. The fault's PE is
// the word's only writer, or negative if that is not known.
func (e *Engine) unmet(f ring.Fault, what string) error {
	switch {
	case f.Status() == ring.Timeout:
		return e.timeout(what, nil)
	case f.PE < 0:
		return e.isolatedError(what)
	}
	return closedError(what, int(f.PE))
}

// kernelWaits ends the kernels' part of a census, and words their answers. It notes the longest wait.
func (e *Engine) kernelWaits() (waits []string) {
	if e.kernels.ring == nil {
		return nil
	}
	for _, w := range e.kernels.ring.EndRoll() {
		what := fmt.Sprintf("wait at %s, for %s %d, last seen as %d", e.describePointer(w.Pointer), w.Comparison(), int64(w.Value), int64(w.Seen))
		switch w.Activity {
		case ring.InProxyWait:
			what = "wait for puts to complete"
		case ring.InAnswerWait:
			what = fmt.Sprintf("get or atomic, waiting for PE %d", int64(w.Detail))
		case ring.InCollective:
			what = fmt.Sprintf("%v in a team of %d, waiting to hear from PE %d", ring.Claim(w.Pointer), w.Value, int64(w.Detail))
		case ring.InLock:
			what = fmt.Sprintf("wait for the lock at %s, with ticket %d, which serves %d", e.describePointer(w.Pointer), uint32(w.Value), uint32(w.Seen))
		}
		e.census.longest = max(e.census.longest, time.Duration(w.Waited))
		waits = append(waits, fmt.Sprintf("kernel, block %d, thread %d: %s, for %v", w.Who>>32, uint32(w.Who), what, time.Duration(w.Waited).Round(time.Millisecond)))
	}
	return waits
}
