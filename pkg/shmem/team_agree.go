package shmem

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/proxy"
)

// call identifies a collective call: its kind and memory, and three numbers. The last may differ among the
// PEs in an allocation, where it is a place, and in a free, where it counts lock tickets.
type call [4]uint64

const (
	callBarrier = iota << 1
	callAlloc
	callFailedAlloc
	callFree
	callSync
	callClose
	callSplit
	callSplit2D
	callSurvivors
	callData // and then one for each collective.Kind
)

// The first word has more fields beyond the kind's byte.
const (
	opShift, elementShift, rootShift = 8, 16, 32

	callRefused = 1 << 24 // its arguments are bad
	callSecond  = 1 << 25 // it is the second meeting of an allocation or a free
)

func (c call) kind() uint64 { return c[0] & 0xfe }

func (c call) String() string {
	if c[0]&callRefused != 0 {
		c[0] &^= callRefused
		return c.String() + ", with bad arguments"
	}
	if c[0]&callSecond != 0 {
		c[0] &^= callSecond
		return c.String() + ", as the end of a call that began earlier"
	}
	memory := Memory(c[0] & 1)
	switch c.kind() {
	case callBarrier:
		return "called Barrier"
	case callAlloc:
		return fmt.Sprintf("allocates %d elements of %d bytes in the %v heap", int64(c[1]), c[2], memory)
	case callFailedAlloc:
		return fmt.Sprintf("failed to allocate %d elements of %d bytes in the %v heap", int64(c[1]), c[2], memory)
	case callFree:
		return fmt.Sprintf("frees %d bytes at offset %d of the %v heap", c[2], c[1], memory)
	case callSync:
		return "called Sync"
	case callClose:
		return "closes the team"
	case callSplit:
		return fmt.Sprintf("splits off %d PEs from %d with stride %d", int64(c[3]), int64(c[1]), int64(c[2]))
	case callSplit2D:
		return fmt.Sprintf("splits the team into rows of %d", int64(c[1]))
	case callSurvivors:
		return "called Survivors"
	}
	kind, element := collective.Kind((c.kind()-callData)/2), element(c[0]>>elementShift)
	if int(kind) >= len(kindNames) {
		return "passed a zero Collective"
	}
	text := fmt.Sprintf("called %s on %d elements of %v", kindNames[kind], int64(c[1]), element)
	if kind == collective.AllToAllV {
		text = fmt.Sprintf("called %s on elements of %v", kindNames[kind], element)
	}
	if k := reflect.Kind(element); k == reflect.Struct || k == reflect.Array {
		text += fmt.Sprintf(" (%d bytes each)", c[2])
	}
	if kind.Reduces() {
		text += fmt.Sprintf(" with %v", Op(int8(c[0]>>opShift)))
	}
	switch kind {
	case collective.Broadcast, collective.Reduce:
		text += fmt.Sprintf(" and root %d", int32(c[0]>>rootShift))
	case collective.AllGatherV:
		text += fmt.Sprintf(" (counts with hash %08x)", uint32(c[3]))
	}
	return text
}

// Barrier returns once every PE has called it. It includes a Quiet, so everything that any PE
// issued before it is then visible.
func (pe *PE) Barrier(ctx context.Context) error { return pe.World().Barrier(ctx) }

func (pe *PE) takeTurn(ctx context.Context) error { return pe.World().takeTurn(ctx) }

func (pe *PE) endTurn() { pe.World().turns.end() }

// agree is a barrier of the survivors that fails on every PE unless all made the same call.
func (pe *PE) agree(ctx context.Context, name string, mine call) (proxy.Outcome, error) {
	t := pe.World()
	err := t.convene(ctx, name, mine, nil, nil)
	if err != nil {
		if t.meeting.Outcome, err = pe.settle(ctx, t.meeting.Outcome, err); err != nil {
			return t.meeting.Outcome, err
		}
	}
	return t.meeting.Outcome, t.mismatch()
}

// enter readies the meeting of a call that has the turn. Unless it fails, the caller must call leave.
func (t *Team) enter(name string, mine call) error {
	m, kind := &t.meeting, mine.kind()
	m.Name, m.What, m.Met = name, mine, false
	m.Survivors = kind == callAlloc || kind == callFailedAlloc || kind == callFree || kind == callSurvivors
	zeroed := mine[0]&callSecond != 0 && kind != callFree // the first meeting had the quiet
	m.Quiet = kind <= callFree && !zeroed || kind == callClose
	if t.closed.Load() {
		return fmt.Errorf("%s: %w: the team has been closed", name, ErrClosed)
	}
	if t.pe.mapped.RLock(); t.pe.closed.Load() {
		t.pe.mapped.RUnlock()
		return ErrClosed
	}
	raceRelease()
	return nil
}

func (t *Team) leave() {
	raceAcquire()
	t.pe.mapped.RUnlock()
}

// agree is a meeting that fails on every member unless all made the same call.
func (t *Team) agree(ctx context.Context, name string, mine call, payload []byte, merge func(dst, a, b []byte)) error {
	if err := t.convene(ctx, name, mine, payload, merge); err != nil {
		return err
	}
	return t.mismatch()
}

func (t *Team) convene(ctx context.Context, name string, mine call, payload []byte, merge func(dst, a, b []byte)) error {
	if err := t.enter(name, mine); err != nil {
		return err
	}
	t.meeting.Payload, t.meeting.Merge = payload, merge
	var err error
	if t.meeting.Quiet {
		err = t.pe.finishMessages(ctx)
	}
	if err == nil {
		err = t.circle.Meet(ctx, &t.meeting)
	}
	t.leave()
	return err
}

// refuse fails a call with bad arguments, and tells the members that are waiting.
func (t *Team) refuse(ctx context.Context, name string, mine call, why error) error {
	mine[0] |= callRefused
	return errors.Join(fmt.Errorf("%s: %w", name, why), t.agree(ctx, name, mine, nil, nil))
}

// mismatch words the last meeting's disagreement, if there was one.
func (t *Team) mismatch() error {
	m := &t.meeting
	mine, other := call(m.What), &m.Low
	if mine.is(other) {
		if other = &m.High; mine.is(other) {
			return nil
		}
	}
	return fmt.Errorf("%s: %w", m.Name, &PeerError{
		Rank: int(other.Rank),
		Err:  fmt.Errorf("%w: it %v, while PE %d %v", ErrMismatch, call(other.What), t.pe.rank, mine),
	})
}

func (c call) is(claim *proxy.Claim) bool {
	if c.kind() == callAlloc || c.kind() == callFree {
		c[3] = claim.What[3]
	}
	return c == claim.What
}
