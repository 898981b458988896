package teamsync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/rma"
)

const (
	// spinLooks is how often a round looks for a mapped member's message before it turns to the proxy.
	// It pauses only after eagerLooks, since a pause takes about as long as a message.
	spinLooks, eagerLooks = 1280, 256
	// That many rounds, each within streakGap of the one before, make a run of collective calls. After a lone
	// barrier the proxy goroutine should be ready at once, but in a run it had better sleep.
	streakLength, streakGap = 8, 50 * time.Millisecond
)

// Round is one PE's part in a sync round.
type Round struct {
	Name      string
	Call      [4]uint64 // the call's signature
	Quiet     bool      // the round includes one
	Survivors bool      // the world may lack the PEs whose loss has been acknowledged

	// Payload, of at most MaxPayload bytes, is replaced by all members' combined, if their signatures are
	// equal. Those get the same bytes in every run. Merge's dst is its a.
	Payload []byte
	Merge   func(dst, a, b []byte)
	// Longer data can travel in one of these ways.
	Relay    Relay
	Exchange *Exchange
	// Continues says that the call has another round, which shows that this one's data has arrived.
	Continues bool

	Outcome
}

// Outcome is what a round found.
type Outcome struct {
	Low, High Signature // the least and the greatest of all
	Group     uint64    // tells the survivors from any other set of them; 0 for the whole job
	Round     uint64    // its number
	Begun     bool      // others may have completed the round, even if it failed here
}

// Sync returns once every member has called it. The control blocks must be safe from Close. Between mapped
// members that arrive together it takes no lock and reads no clock.
func (t *Team) Sync(ctx context.Context, r *Round) error {
	e := t.engine
	r.Begun, t.fragile = false, r.Quiet && t.slot != 0
	if t.State.SlowPath.Load() || e.Shared.HasError.Load() || r.Quiet && !e.Proxyless() {
		if err := t.prepare(ctx, r); err != nil {
			return err
		}
	}
	round, steps := t.State.Finished.Load()+1, t.steps
	r.Group, r.Round, r.Begun = t.group, round, true
	t.tally.low, t.tally.payload, t.tally.merge = Signature{r.Call, uint64(t.table.cfg.Rank)}, r.Payload, r.Merge
	t.tally.high = t.tally.low
	for ; len(steps) > 0 && t.allMapped; steps = steps[1:] {
		t.post(&steps[0], round)
		if !t.spin(&steps[0], round) || !t.combine(&steps[0], round) {
			break
		}
	}
	if len(steps) == 0 && !r.Survivors { // the agreement needs the mutex
		t.finish(r)
		return nil
	}
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	t.inRound, t.sentTo = true, t.sentTo[:0]
	err := t.syncSlowly(ctx, r, steps)
	t.inRound = false
	if errors.Is(err, ErrSummoned) {
		err = t.withdraw(ctx, r)
	}
	if err != nil && !errors.Is(err, ErrSummoned) {
		t.fail(err)
	}
	return err
}

func (t *Team) finish(r *Round) {
	r.Low, r.High = t.tally.low, t.tally.high
	t.State.Finished.Store(r.Round)
	t.State.Side ^= 1
	t.inRound = false
	t.mirror()
}

// prepare does what comes before a round: it checks that the round can be completed, and runs its quiet.
func (t *Team) prepare(ctx context.Context, r *Round) error {
	e := t.engine
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	if excluded := t.table.firstExcluded; t.slot == 0 && excluded != none {
		if !r.Survivors {
			return fmt.Errorf("%s: %w", r.Name, t.table.absence(excluded))
		}
		t.table.shrink()
	}
	if t.broken != nil {
		return fmt.Errorf("%s: an earlier collective call was interrupted: %w", r.Name, t.broken)
	}
	if r.Quiet {
		if err := e.QuietLocked(ctx, r.Name); err != nil {
			return err
		}
	}
	if err := t.obstacle(); err != nil {
		return e.Diag.WaitError(err, r.Name, nil)
	}
	return nil
}

// post encodes this PE's sync message for a step, and shows it to the mapped members that read it.
func (t *Team) post(step *Step, round uint64) {
	t.tally.encode()
	shown := false
	for _, rank := range step.To {
		mapped := t.engine.Mapped(rank)
		if mapped == nil {
			continue
		}
		if !shown {
			t.engine.Control().PostSync(t.slot, step.Stage, int(t.State.Side), round, t.tally.message)
			shown = true
		}
		mapped.Wake()
	}
}

// messageOf returns a member's sync message for a step, or nil. Unless that member is mapped it needs the mutex.
func (t *Team) messageOf(rank int, step *Step, round uint64) []byte {
	if rank == t.table.cfg.Rank {
		return t.tally.message
	}
	if mapped := t.engine.Mapped(rank); mapped != nil {
		return mapped.SyncMessage(t.slot, step.Stage, int(t.State.Side), round)
	}
	return t.table.members[rank].inbox.message(t.slot, round)
}

// missing returns the first member whose message has not come, or none. It looks at all, so that the
// cache misses overlap.
func (t *Team) missing(step *Step, round uint64) int {
	first := none
	for _, rank := range step.From {
		if t.messageOf(rank, step, round) == nil && first == none {
			first = rank
		}
	}
	return first
}

func (t *Team) spin(step *Step, round uint64) (arrived bool) {
	for looks := 0; t.missing(step, round) != none; looks++ {
		if looks == spinLooks || t.engine.Loop.Pace.Collective.Spin == 0 {
			return false
		}
		if looks >= eagerLooks {
			idle.Relax()
		}
	}
	return true
}

// combine tallies a step's messages. It fails if one is withdrawn meanwhile, which never comes back.
func (t *Team) combine(step *Step, round uint64) bool {
	for i, rank := range step.From {
		message := t.messageOf(rank, step, round)
		if message == nil {
			return false
		}
		t.tally.add(message, i == 0)
	}
	return t.missing(step, round) == none
}

// syncSlowly makes the remaining steps while it drives progress.
func (t *Team) syncSlowly(ctx context.Context, r *Round, steps []Step) error {
	e, table := t.engine, t.table
	e.Loop.EndBurst()
	now := idle.Now()
	if now-table.lastRound > streakGap {
		table.streak = 0
	}
	table.streak, table.lastRound = table.streak+1, now
	var err error
	if r.Exchange != nil {
		err = t.runExchange(ctx, r, steps)
	} else {
		err = t.runSteps(ctx, r, steps)
	}
	if err != nil {
		return err
	}
	if err := table.agreement.forbids(r.Round); err != nil {
		return e.Diag.WaitError(err, r.Name, nil)
	}
	t.finish(r)
	if r.Survivors {
		table.agreement.last = r.Outcome
	}
	// The process may exit straight after the call, so the fabric must be done with the messages.
	for _, receipt := range t.sentTo {
		if err := t.drive(ctx, r.Name, receipt.Peer, func() (bool, error) { return receipt.Ready(), nil }); err != nil {
			return err
		}
	}
	return nil
}

func (t *Team) runSteps(ctx context.Context, r *Round, steps []Step) error {
	for i := range steps {
		if i > 0 || !t.allMapped {
			t.post(&steps[i], r.Round)
		}
		var data [][]byte
		if r.Relay != nil && t.agrees() {
			data = r.Relay.Outgoing(i)
		}
		if err := t.send(ctx, r, &steps[i], data); err != nil {
			return err
		}
		if err := t.receive(ctx, r, &steps[i]); err != nil {
			return err
		}
		if r.Relay != nil && t.agrees() {
			t.relayed(r, i)
		}
	}
	return nil
}

// send returns once the fabric has this PE's message for each member that is not mapped and reads it. A step with
// a relay's data has one such member.
func (t *Team) send(ctx context.Context, r *Round, step *Step, data [][]byte) error {
	for _, rank := range step.To {
		if t.engine.Mapped(rank) != nil {
			continue
		}
		if r.Exchange != nil {
			data = t.exchangeData(r.Exchange, slices.Index(t.members, rank))
		}
		t.outgoing = rma.Sync{Data: data, Message: t.tally.message}
		if err := t.sendOutgoing(ctx, r, rank, slices.Contains(step.From, rank)); err != nil {
			return err
		}
	}
	return nil
}

// sendOutgoing returns once the fabric has t.outgoing. mutual says that the member may be making the first contact too.
func (t *Team) sendOutgoing(ctx context.Context, r *Round, rank int, mutual bool) error {
	p, out, begun := t.engine.RMA.Peer(rank), &t.outgoing, false
	out.Box, out.Round, out.Last = boxOf(t.slot, t.State.Side), r.Round, !r.Continues
	err := t.await(ctx, r.Name, p, func() (bool, error) {
		for p.Err() == nil && (!mutual || !t.connectsPassively(p)) && out.Queue(p) {
			t.engine.RMA.Flush()
			begun = true
		}
		if out.Posted(p) {
			return true, nil
		}
		return false, p.Err()
	})
	if begun {
		t.sentTo = append(t.sentTo, out.Receipt(p))
	}
	return err
}

// receive waits for a step's messages, and tallies them.
func (t *Team) receive(ctx context.Context, r *Round, step *Step) error {
	for _, rank := range step.From {
		arrived := func() (bool, error) { return t.messageOf(rank, step, r.Round) != nil, nil }
		if ok, _ := arrived(); ok {
			continue
		}
		if err := t.await(ctx, r.Name, t.engine.RMA.Peer(rank), arrived); err != nil {
			return err
		}
	}
	if t.combine(step, r.Round) {
		return nil
	}
	// A member has gone on without a PE, and an event will say which.
	p := t.engine.RMA.Peer(max(t.missing(step, r.Round), 0))
	return t.await(ctx, r.Name, p, func() (bool, error) { return false, nil })
}

// await is drive for a wait that also ends when the call cannot be completed.
func (t *Team) await(ctx context.Context, name string, p *rma.Peer, done func() (bool, error)) error {
	return t.drive(ctx, name, p, func() (bool, error) {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		if t.summoned() {
			return false, ErrSummoned
		}
		return false, t.obstacle()
	})
}

// drive drives progress until done, and words an error as that of a wait for p.
func (t *Team) drive(ctx context.Context, name string, p *rma.Peer, done func() (bool, error)) error {
	if err := t.engine.Loop.AwaitCollective(ctx, t.table.streak >= streakLength, name, p.Rank, done); err != nil {
		return t.engine.Diag.WaitError(err, name, p)
	}
	return nil
}

// connectsPassively reports whether to leave it to a peer to make the first contact, where each has
// something for the other. libfabric's TCP providers can drop a connection that both ends open at once.
func (t *Team) connectsPassively(p *rma.Peer) bool {
	return p.Mapped == nil && p.AwaitsContact() && p.Rank < t.table.cfg.Rank
}

// obstacle returns what keeps the present call from being completed, if anything does. A member's loss shows
// as its absence, and any other PE's is no obstacle unless it ends a quiet.
func (t *Team) obstacle() error {
	errorState := t.engine.Async
	if err := t.table.agreement.forbids(t.State.Finished.Load() + 1); err != nil {
		return err
	}
	if t.lacksMember() {
		errorState.SetUnreported(false)
		return t.table.absence(t.absent)
	}
	if t.fragile || errors.Is(errorState.Sticky(), errs.ErrTimeout) {
		return errorState.ReportFatal()
	}
	return nil
}
