package proxy

import (
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/ring"
)

const (
	drainBatch  = 1024  // slots between stores of the tail
	drainBudget = 16384 // slots between visits to the fabric
	// morePolls is how long to look for the rest of a push, to send it in the same message.
	morePolls = 1000
)

// kernels is the state of draining the command ring.
type kernels struct {
	ring     *ring.Ring // nil without a GPU
	head     ring.Slot  // a put's first slot, until its source comes
	put      put        // being admitted, if started
	release  *release   // its cell, if it is blocking
	started  bool
	blocked  time.Duration // since when the next command has found no room; zero if it has
	dropping bool          // after a timeout, until it is acknowledged
	stopped  bool
	releases [ring.ReleaseCells]release
}

// drain admits commands, and reports whether it got anywhere.
func (e *Engine) drain() (worked bool) {
	k := &e.kernels
	if k.ring == nil || k.stopped {
		return false
	}
	start, left, more := k.ring.Tail(), k.put.length, 0
	blocked := false
	for k.ring.Tail()-start < drainBudget && !blocked {
		batch := drainBatch
		if k.blocked != 0 && k.ring.Tail() == start {
			batch = 1 // it may well be blocked still
		}
		slots := k.ring.Peek(batch)
		if len(slots) == 0 {
			if more--; more > 0 {
				continue
			}
			break
		}
		if more = 0; slots[len(slots)-1].More() {
			more = morePolls
		}
		n := e.admitSlots(slots)
		k.ring.Advance(n)
		blocked = n < len(slots)
	}
	worked = k.ring.Tail() != start || k.put.length != left
	switch {
	case !blocked:
		k.blocked = 0
	case worked || k.blocked == 0:
		k.blocked = idle.Now()
	case e.cfg.Timeout != 0 && idle.Now()-k.blocked > e.cfg.Timeout:
		// Kernels must get their slots. Nothing is sent from here on, so no signal outruns its data.
		k.dropping = true
		e.stick(e.timeout("a kernel's operations were dropped, as they found no room", e.laggard()), true)
	}
	return worked
}

// admitSlots admits slots[:n]. Like values for one peer and heap go into its open message in one call.
func (e *Engine) admitSlots(slots []ring.Slot) (n int) {
	k := &e.kernels
	for n < len(slots) {
		s := slots[n]
		if size, rank, to := s.Op(), s.PE(), s.Address(); size-1 < 8 && rank < len(e.peers) && e.peers[rank] != nil {
			if l := &e.peers[rank].lanes[channelFor(to)]; l.fences == e.fences && e.holds(to, size) && !k.dropping {
				last := e.heapSize[to/ring.DeviceBit&1] - size
				if taken := l.packer.Values(ring.Pairs(slots[n:]), ring.Marks, s.Header&^ring.Marks-offsetOf(to), size, last); taken > 0 {
					n += taken
					continue
				}
			}
		}
		if !e.command(s, k.ring.Tail()+uint64(n)) {
			break
		}
		n++
	}
	return n
}

// command checks one slot and admits it. Kernels that use the ring directly can put anything there.
func (e *Engine) command(s ring.Slot, ticket uint64) bool {
	switch op := s.Op(); {
	case op == ring.OpNothing:
	case op <= 8:
		p := e.target(s, op)
		return p == nil || e.admitValue(p, s.Address(), s.Value, op)
	case op == ring.OpPut || op == ring.OpPutNBI:
		if e.kernels.head = s; !s.More() {
			e.refuse("a put command was pushed without its source")
			e.kernels.head = ring.Slot{}
		}
	case op == ring.OpSource:
		return e.kernelPut(s.Address(), ticket)
	case op == ring.OpFence:
		e.fences++
	case op == ring.OpQuiet:
		e.quiets.wanted, e.quiets.ticket, e.quiets.kernel = true, ticket+1, true
	case op < ring.OpSignal:
		e.refuse("unknown command %d", op)
	case s.Address()%8 != 0:
		e.refuse("signal to PE %d at offset %d, length 8: not aligned", s.PE(), offsetOf(s.Address()))
	default:
		p := e.target(s, 8)
		return p == nil || e.admitSignal(p, signal{s.Address(), s.Value, op&ring.OpSignalAdd != 0, op & ring.AfterAll})
	}
	return true
}

// target returns the peer that a command names, or nil if the command is to be dropped.
func (e *Engine) target(s ring.Slot, length uint64) *peer {
	if s.PE() >= e.cfg.Size || !e.holds(s.Address(), length) {
		e.refuse("put to PE %d of %d at %s, length %d", s.PE(), e.cfg.Size, e.describe(s.Address()), length)
		return nil
	}
	p := e.peer(s.PE())
	if p.gone != nil {
		e.blame(p, true)
	}
	if p.gone != nil || e.kernels.dropping {
		return nil
	}
	return p
}

func (e *Engine) kernelPut(from, ticket uint64) bool {
	k := &e.kernels
	if k.head.Op() == ring.OpNothing {
		e.refuse("a source command was pushed without its put")
		return true
	}
	p := e.target(k.head, k.head.Value)
	valid := e.holds(from, k.head.Value)
	if !valid {
		e.refuse("put to PE %d from %s, length %d", k.head.PE(), e.describe(from), k.head.Value)
	}
	if !k.started {
		k.put = put{to: k.head.Address(), length: k.head.Value, from: from, inHeap: true}
		if k.head.Op() == ring.OpPut {
			r := &k.releases[ticket%ring.ReleaseCells]
			if r.pending != 0 {
				return k.dropping // the alarm ends this put's wait
			}
			*r = release{pending: 1, kernel: true, ticket: ticket}
			k.release = r
		}
		if k.started = true; valid {
			e.plan(&k.put)
		}
	}
	if p != nil && valid && !e.admitPut(p, &k.put, k.release) {
		return false
	}
	if k.release != nil {
		e.unhold(k.release)
	}
	k.head, k.release, k.started = ring.Slot{}, nil, false
	return true
}

// refuse reports a bad command, if it is the first since errors were acknowledged.
func (e *Engine) refuse(format string, args ...any) {
	if !e.failures.refused {
		e.failures.refused = true
		e.stick(fmt.Errorf("kernel: %w: %s", errs.ErrOutOfRange, fmt.Sprintf(format, args...)), true)
	}
}

func (e *Engine) describe(address uint64) string {
	if onDevice(address) {
		return fmt.Sprintf("offset %d of a device heap of %d bytes", offsetOf(address), e.heapSize[1])
	}
	return fmt.Sprintf("offset %d of a host heap of %d bytes", address, e.heapSize[0])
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
	}
}

func (e *Engine) explain(f ring.Fault) error {
	place := e.describePointer(f.Pointer)
	switch f.Activity {
	case ring.InPut:
		return fmt.Errorf("%w: put to PE %d of %d at %s, length %d", errs.ErrOutOfRange, f.PE, e.cfg.Size, place, f.Length)
	case ring.InSource:
		return fmt.Errorf("%w: put to PE %d from %s, length %d", errs.ErrOutOfRange, f.PE, place, f.Length)
	case ring.InArgumentCheck:
		return fmt.Errorf("%w: unknown signal operation or comparison %d", errs.ErrOutOfRange, f.PE)
	case ring.InVersionCheck:
		return fmt.Errorf("%w: its headers have ABI version %d and the library has %d; recompile it", errs.ErrMismatch, f.Length, ring.Version)
	case ring.InPush:
		return e.timeout("the proxy stopped taking commands, and this PE's kernels can send no more", e.laggard())
	case ring.InProxyWait:
		return e.timeout("wait for puts to complete", e.laggard())
	}
	if f.Status() == ring.Timeout {
		return e.timeout(fmt.Sprintf("signal wait at %s, for %d, saw %d", place, f.Length, f.Seen), nil)
	}
	return fmt.Errorf("%w: signal word of PE %d at %s, length 8, must be aligned and in a heap", errs.ErrOutOfRange, f.PE, place)
}
