package teamsync

import (
	"context"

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

// Exchange is data that goes straight to the members that want it, ahead of the round's steps. The members must be
// connected. Its lists go by index in the team, and the member's own entries are ignored.
type Exchange struct {
	Out [][]byte
	// In is where the data goes once the signatures have proved equal, and so it may be the memory of Out.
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

// sendExchange sends this member's data. Each member starts with the one after itself.
func (t *Team) sendExchange(ctx context.Context, r *Round) error {
	x := r.Exchange
	defer clear(t.part[:])
	for i := 1; i < len(t.members); i++ {
		member := (t.index + i) % len(t.members)
		t.outgoing = rma.Sync{}
		if out := x.Out[member]; len(out) > 0 {
			t.part[0] = out
			t.outgoing.Data = t.part[:]
		} else if !x.Agreed {
			continue
		}
		if err := t.sendOutgoing(ctx, r, t.members[member], false); err != nil {
			return err
		}
	}
	return nil
}

// receiveExchange waits for the members' data. Nothing is written to In after it has returned.
func (t *Team) receiveExchange(ctx context.Context, r *Round) (err error) {
	x, n := r.Exchange, len(t.members)
	mailboxOf := func(member int) *mailbox {
		return t.table.members[t.members[member]].inbox.at(boxOf(t.slot, t.State.Side))
	}
	for member, in := range x.In {
		if member != t.index && !x.Lends && len(in) > 0 {
			b := mailboxOf(member)
			b.landing, b.awaited = in[copy(in, b.dataOf(r.Round)):], r.Round
		}
	}
	for i := 1; i < n; i++ {
		member := (t.index + n - i) % n
		arrived := func() (bool, error) {
			b := mailboxOf(member)
			return len(b.landing) == 0 && (b.round == r.Round || !x.Agreed) && (!x.Lends || len(b.dataOf(r.Round)) >= x.Length), nil
		}
		if err == nil {
			err = t.await(ctx, r.Name, t.engine.RMA.Peer(t.members[member]), arrived)
		}
		b := mailboxOf(member)
		b.landing = nil
		if x.Lends {
			x.In[member] = b.dataOf(r.Round)
		}
	}
	return err
}
