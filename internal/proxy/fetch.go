package proxy

import (
	"context"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// Fetches is gets that are waited for together, without a quiet. The zero value has none.
type Fetches struct {
	release *release
	peers   []*peer
}

// Introduce opens the connections between the members, each from one end only. All must call it.
func (c *Circle) Introduce(ctx context.Context, name string) error {
	e := c.e
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	for _, rank := range c.members {
		if p := e.peer(rank); p.near == nil && !p.contacted && rank > e.cfg.Rank {
			p.ping = true
			e.touch(p)
		}
	}
	e.flush()
	for _, rank := range c.members {
		p := e.peer(rank)
		err := c.await(ctx, name, p, func() (bool, error) {
			if !e.shy(p) {
				return true, nil
			}
			return c.futile()
		})
		if err != nil {
			return e.waitError(err, name, p)
		}
	}
	return nil
}

// Fetch adds a get from a PE that is not mapped. Unless g.Local is in a heap, nothing is written after
// Abandon.
func (c *Circle) Fetch(ctx context.Context, name string, f *Fetches, g *Transfer) error {
	e := c.e
	p, err := e.call(g.Rank, false)
	if err != nil {
		return e.waitError(err, name, nil)
	}
	defer e.mu.Unlock()
	if f.release == nil {
		f.release = e.newRelease()
	}
	f.peers = append(f.peers, p)
	t := e.newGet(p, g.Remote, g.Length, g.Local, g.Data)
	err = c.await(ctx, name, p, func() (bool, error) {
		if p.gone != nil || e.admitGet(p, &t, f.release) {
			return p.gone == nil, p.gone
		}
		return c.futile()
	})
	if err != nil {
		return e.waitError(err, name, p)
	}
	e.flush()
	return nil
}

// Collect waits for the gets, and empties f. After an error, call Abandon.
func (c *Circle) Collect(ctx context.Context, name string, f *Fetches) error {
	e, r := c.e, f.release
	if r == nil {
		return nil
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	for _, p := range f.peers {
		err := c.await(ctx, name, p, func() (bool, error) {
			if r.pending == 0 || p.lanes[readLane].head == nil && p.lanes[borrowLane].head == nil && p.debts[0].len()+p.debts[1].len() == 0 {
				return true, nil
			}
			return c.futile()
		})
		if err != nil {
			return e.waitError(err, name, p)
		}
	}
	// A piece that a closed peer has dropped is retired too, so nothing is pending here.
	for _, p := range f.peers {
		if r.status != ring.OK && p.gone != nil {
			return e.waitError(p.gone, name, p)
		}
	}
	e.releases, f.release, f.peers = append(e.releases, r), nil, f.peers[:0]
	return nil
}

// Abandon gives up the gets.
func (e *Engine) Abandon(f *Fetches) {
	e.lock()
	defer e.mu.Unlock()
	if f.release != nil {
		f.release.abandoned = true
	}
	*f = Fetches{}
}

// Cancelled words the end of ctx, as a wait of that name would.
func (e *Engine) Cancelled(ctx context.Context, name string) error {
	e.lock()
	defer e.mu.Unlock()
	return e.waitError(context.Cause(ctx), name, nil)
}
