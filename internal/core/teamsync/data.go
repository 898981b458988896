package teamsync

import (
	"context"
	"slices"

	"github.com/warprail/warprail/internal/proxy/rma"
)

// This file has the data that a round carries in messages, among members of which none maps another. The sender
// copies it, and the receiver keeps it until it is wanted. So it needs no leave to be sent, and no closing round.

// Relay passes data along the steps of a round, in a team whose size is a power of two. In step k a member's
// partner is the one whose index differs in bit k. Once the member has heard of another signature, the relay
// is not called again in that round. Its methods are called under the proxy's mutex.
type Relay interface {
	// Outgoing returns what goes to the partner, in parts of which none is empty. The round changes the list.
	Outgoing(step int) [][]byte
	// Incoming takes all that the partner has sent. The bytes last until the team's next round begins.
	Incoming(step int, data []byte)
}

// Exchange is data that goes straight to the members that want it: with a step's sync message if the member gets
// one, and otherwise ahead of the steps. The members must be connected. Its lists go by index in the team, and the
// member's own entries are ignored.
type Exchange struct {
	Out [][]byte
	// In is where the data goes once the signatures have proved equal, and so a member's may be that member's Out.
	In [][]byte
	// With Lends, Length bytes come from each member, and In is set to them. They last until the next round begins.
	Lends  bool
	Length int
	// Agreed says that an earlier round has compared the signatures. Every member then sends to every other, if
	// only nothing, and that takes the place of the steps.
	Agreed bool
}

func (t *Team) agrees() bool { return t.tally.low.Call == t.tally.high.Call }

// relayed passes on the data that has come with a step's sync message.
func (t *Team) relayed(r *Round, step int) {
	partner := t.steps[step].To[0]
	r.Relay.Incoming(step, t.table.members[partner].inbox.find(t.slot, r.Round).data)
}

// exchangeData returns what an exchange has for the member with that index, as data for one send.
func (t *Team) exchangeData(x *Exchange, member int) [][]byte {
	if len(x.Out[member]) == 0 {
		return nil
	}
	t.part[0] = x.Out[member]
	return t.part[:]
}

// sendExchange sends the data that no step will carry. Each member starts with the one after itself.
func (t *Team) sendExchange(ctx context.Context, r *Round) error {
	x := r.Exchange
	for member, in := range x.In {
		if out := x.Out[member]; x.Agreed && len(in) > 0 && (len(out) == 0 || &out[0] != &in[0]) {
			t.land(r, member) // what comes during the sends is then copied only once
		}
	}
	for i := 1; i < len(t.members); i++ {
		member := (t.index + i) % len(t.members)
		rank := t.members[member]
		t.outgoing = rma.Sync{Data: t.exchangeData(x, member)}
		if !x.Agreed && (t.outgoing.Data == nil || t.stepsSendTo(rank)) {
			continue
		}
		if err := t.sendOutgoing(ctx, r, rank, false); err != nil {
			return err
		}
	}
	return nil
}

func (t *Team) stepsSendTo(rank int) bool {
	return slices.ContainsFunc(t.steps, func(step Step) bool { return slices.Contains(step.To, rank) })
}

// mailboxOf returns the present round's mailbox for the member with that index.
func (t *Team) mailboxOf(member int) *mailbox {
	return t.table.members[t.members[member]].inbox.at(boxOf(t.slot, t.State.Side))
}

// land moves what has come of a member's data to In, and has the rest go straight there. It does so once in a round.
func (t *Team) land(r *Round, member int) {
	in := r.Exchange.In[member]
	if member == t.index || r.Exchange.Lends || len(in) == 0 {
		return
	}
	if b := t.mailboxOf(member); b.landing == nil {
		b.landing, b.awaited = in[copy(in, b.dataOf(r.Round)):], r.Round
	}
}

// receiveExchange waits for the members' data.
func (t *Team) receiveExchange(ctx context.Context, r *Round) error {
	x, n := r.Exchange, len(t.members)
	for member := range n {
		t.land(r, member)
	}
	for i := 1; i < n; i++ {
		member := (t.index + n - i) % n
		arrived := func() (bool, error) {
			b := t.mailboxOf(member)
			return len(b.landing) == 0 && (b.round == r.Round || !x.Agreed) && (!x.Lends || len(b.dataOf(r.Round)) >= x.Length), nil
		}
		if err := t.await(ctx, r.Name, t.engine.RMA.Peer(t.members[member]), arrived); err != nil {
			return err
		}
		if x.Lends {
			x.In[member] = t.mailboxOf(member).dataOf(r.Round)
		}
	}
	return nil
}

// runExchange runs the steps of a round that has an exchange. Nothing is written to In after it has returned.
func (t *Team) runExchange(ctx context.Context, r *Round, steps []Step) error {
	defer func() {
		clear(t.part[:])
		for member := range t.members {
			t.mailboxOf(member).landing = nil
		}
	}()
	err := t.sendExchange(ctx, r)
	if err == nil && !r.Exchange.Agreed {
		err = t.runSteps(ctx, r, steps)
	}
	if err != nil || !t.agrees() {
		return err
	}
	return t.receiveExchange(ctx, r)
}
