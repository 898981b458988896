package teamsync

import (
	"context"

	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// This file has the gets by which a collective moves data between two rounds. Their waits end as a
// round's do, when a member is absent.

// Fetches is gets that are waited for together, without a quiet. The zero value has none.
type Fetches struct {
	completion *rma.Completion
	peers      []*rma.Peer
}

// Connect opens the connections between the members, each from one end only. All must call it.
func (t *Team) Connect(ctx context.Context, name string) error {
	e := t.engine
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	for _, rank := range t.members {
		if p := e.RMA.Peer(rank); p.Mapped == nil && p.AwaitsContact() && rank > t.table.cfg.Rank {
			p.Ping()
		}
	}
	e.RMA.Flush()
	for _, rank := range t.members {
		p := e.RMA.Peer(rank)
		if err := t.await(ctx, name, p, func() (bool, error) { return !t.connectsPassively(p), nil }); err != nil {
			return err
		}
	}
	return nil
}

// Fetch adds a get from a PE that is not mapped. Unless g.Local is in a heap, nothing is written after
// Abandon.
func (t *Team) Fetch(ctx context.Context, name string, f *Fetches, g *proxy.Transfer) error {
	e := t.engine
	p, err := e.Begin(g.Rank, false)
	if err != nil {
		return e.Diag.WaitError(err, name, nil)
	}
	defer e.Loop.Unlock()
	if f.completion == nil {
		f.completion = new(rma.Completion)
	}
	f.peers = append(f.peers, p)
	get := rma.Get{From: g.Remote, Length: g.Length, To: g.Local, Data: g.Data}
	get.Plan(p)
	if err := t.await(ctx, name, p, func() (bool, error) { return p.Err() == nil && get.Admit(p, f.completion), p.Err() }); err != nil {
		return err
	}
	e.RMA.Flush()
	return nil
}

// Collect waits for the gets, and empties f. After an error, call Abandon.
func (t *Team) Collect(ctx context.Context, name string, f *Fetches) error {
	e := t.engine
	if len(f.peers) == 0 {
		return nil
	}
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	for _, p := range f.peers {
		if err := t.await(ctx, name, p, func() (bool, error) { return !f.completion.Pending() || !p.HasGets(), nil }); err != nil {
			return err
		}
	}
	// The gets from a peer that is gone have been retired too, so nothing is pending here.
	for _, p := range f.peers {
		if f.completion.Failed && p.Err() != nil {
			return e.Diag.WaitError(p.Err(), name, p)
		}
	}
	f.peers = f.peers[:0]
	return nil
}

// Abandon gives up the gets.
func (t *Team) Abandon(f *Fetches) {
	t.table.lock()
	defer t.table.unlock()
	if f.completion != nil {
		f.completion.Abandoned = true
	}
	*f = Fetches{}
}
