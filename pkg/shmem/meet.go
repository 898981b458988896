package shmem

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport/backend"
)

// gather gives every PE the records of all, by rank.
func gather[T any](ctx context.Context, group bootstrap.Group, mine T) ([]T, error) {
	text, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	texts, err := group.AllGather(ctx, text)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(texts))
	for rank, text := range texts {
		if err := json.Unmarshal(text, &all[rank]); err != nil {
			return nil, &PeerError{Rank: rank, Err: err}
		}
	}
	return all, nil
}

func (pe *PE) disagrees(rank int, theirs, mine any) error {
	return &PeerError{Rank: rank, Err: fmt.Errorf("%w: it has %v, and PE %d has %v", ErrMismatch, theirs, pe.rank, mine)}
}

// terms are what every PE of a job must have in common. Each speaks the wire formats from Oldest to
// Wire, and a field that an older build does not send is zero.
type terms struct {
	Wire, Oldest         int
	HostHeap, DeviceHeap uint64
	IPC                  bool
}

func (t terms) String() string {
	device, transport := "no GPU", "a network if need be"
	if t.DeviceHeap != 0 {
		device = "a device heap of " + config.FormatSize(t.DeviceHeap)
	}
	if t.IPC {
		transport = "the transport ipc"
	}
	return fmt.Sprintf("a host heap of %s, %s, %s and wire format %d (minimum %d)",
		config.FormatSize(t.HostHeap), device, transport, t.Wire, cmp.Or(t.Oldest, t.Wire))
}

func (t terms) suits(u terms) bool {
	compatible := t.Wire >= cmp.Or(u.Oldest, u.Wire) && u.Wire >= cmp.Or(t.Oldest, t.Wire)
	t.Wire, t.Oldest = u.Wire, u.Oldest
	return compatible && t == u
}

// introduction is the first that a PE tells the others.
type introduction struct {
	Terms   terms
	Host    string
	Offer   ipc.Offer `json:",omitzero"`
	Refusal string    `json:",omitzero"` // why it neither maps nor is mapped
}

// findings is how a PE's mapping of its neighbours went.
type findings struct {
	Failed    map[int]string `json:",omitzero"` // why, by rank
	NoAtomics string         `json:",omitzero"` // why its GPU cannot apply every device heap's atomics
}

// maps reports whether a PE tries to map those on its host.
func (p plan) maps() bool {
	open := p.transport.Backend == backend.Auto || p.transport.Backend == backend.IPC
	return open && (p.rig.endpoint == nil || p.rig.host != nil)
}

func (pe *PE) introduce(p plan) (mine introduction, err error) {
	mine.Terms = terms{wire.Version, wire.Oldest, pe.layout[Host].Usable, pe.layout[Device].Usable, p.transport.Backend == backend.IPC}
	switch {
	case !p.maps():
		mine.Refusal = fmt.Sprintf("PE %d has the transport %s", pe.rank, p.transport)
	case p.siblings == nil && pe.size > 1:
		if mine.Offer, err = pe.self.Offer(); err != nil {
			mine.Refusal = fmt.Sprintf("PE %d cannot share its heaps: %v", pe.rank, err)
		}
	}
	if p.rig.host != nil {
		mine.Host = p.rig.host(pe.rank)
		return mine, nil
	}
	mine.Host, err = bootstrap.HostID()
	return mine, err
}

// mapNeighbours checks that the PEs agree, and maps those that can be. It reports whether the job
// needs no network, and counts the PEs on this host.
func (pe *PE) mapNeighbours(ctx context.Context, p plan) (whole bool, neighbours int, err error) {
	mine, err := pe.introduce(p)
	if err != nil {
		return false, 0, err
	}
	all, err := gather(ctx, pe.group, mine)
	if err != nil {
		return false, 0, err
	}
	for rank, theirs := range all {
		if !theirs.Terms.suits(mine.Terms) {
			return false, 0, pe.disagrees(rank, theirs.Terms, mine.Terms)
		}
		if theirs.Host == mine.Host {
			neighbours++
		}
	}
	found, err := gather(ctx, pe.group, pe.tryMapping(p, all))
	if err != nil {
		return false, 0, err
	}
	pe.keepMutual(p, all, found)
	pe.noteHosts(all, found)
	obstacle := obstacle(all, found)
	if obstacle != nil && mine.Terms.IPC {
		return false, 0, fmt.Errorf("transport ipc: %w: %w; use auto, which turns to the network", ErrNotSupported, obstacle)
	}
	if obstacle != nil && neighbours == pe.size {
		logs.For(p.Logger, logs.Transport).Info("a job on one host needs the network", "pe", pe.rank, "why", obstacle)
	}
	return obstacle == nil && p.rig.host == nil, neighbours, nil
}

func (pe *PE) tryMapping(p plan, all []introduction) (f findings) {
	mine := all[pe.rank]
	if mine.Refusal != "" {
		return f
	}
	pe.direct = make([]tally, pe.size)
	pe.near, f.Failed = make([]*ipc.Peer, pe.size), map[int]string{}
	for rank, theirs := range all {
		var near *ipc.Peer
		var err error
		switch {
		case theirs.Host != mine.Host || theirs.Refusal != "":
			continue
		case rank == pe.rank:
			near = &pe.self.Peer
		case p.siblings != nil:
			near, err = pe.self.Borrow(p.siblings[rank].self)
		default:
			near, err = pe.self.Open(theirs.Offer)
		}
		if err != nil {
			f.Failed[rank] = fmt.Sprintf("PE %d cannot map PE %d: %.300v", pe.rank, rank, err)
		} else if pe.near[rank] = near; !near.Atomics {
			f.NoAtomics = fmt.Sprintf("the GPUs of PEs %d and %d have no atomics on each other's memory", pe.rank, rank)
		}
	}
	if pe.noGPU == nil && f.NoAtomics == "" && !slices.Contains(pe.near, nil) {
		if err := pe.memory.PrepareAtomics(); err != nil {
			f.NoAtomics = fmt.Sprintf("PE %d: %v", pe.rank, err)
		}
	}
	return f
}

// keepMutual forgets the PEs that could not map this one, and keeps the reasons.
func (pe *PE) keepMutual(p plan, all []introduction, found []findings) {
	if !p.maps() {
		return
	}
	pe.apart = map[int]string{}
	for rank, theirs := range all {
		why := cmp.Or(all[pe.rank].Refusal, theirs.Refusal, found[pe.rank].Failed[rank], found[rank].Failed[pe.rank])
		if theirs.Host != all[pe.rank].Host || why == "" {
			continue
		}
		if pe.apart[rank] = why; len(pe.apart) == 1 && p.transport.Backend == backend.Auto {
			logs.For(p.Logger, logs.Transport).Warn("a PE of this host is reached over the network", "pe", pe.rank, "peer", rank, "why", why)
		}
		if pe.near != nil {
			pe.near[rank] = nil
		}
	}
}

// obstacle is why a job needs a network, or nil. Every PE finds one or none does.
func obstacle(all []introduction, found []findings) error {
	for rank, theirs := range all {
		why := cmp.Or(theirs.Refusal, found[rank].NoAtomics)
		if failed := found[rank].Failed; len(failed) > 0 {
			why = failed[slices.Min(slices.Collect(maps.Keys(failed)))]
		}
		if theirs.Host != all[0].Host {
			why = fmt.Sprintf("PEs 0 and %d are on different hosts", rank)
		}
		if why != "" {
			return errors.New(why)
		}
	}
	return nil
}

// network is what the PEs' endpoints must have in common.
type network struct{ Transport, Provider string }

func (n network) String() string { return fmt.Sprintf("%s (%s)", n.Transport, n.Provider) }

// contact is how the network reaches a PE.
type contact struct {
	Network network
	Card    proxy.Card `json:",omitzero"`
	Way     way        `json:",omitzero"`
}

// connect returns once every PE's proxy runs.
func (pe *PE) connect(ctx context.Context, p plan, neighbours int) error {
	provider, _, _ := strings.Cut(pe.fabric.Provider, ",") // verbs goes on to give this PE's own GID
	mine := contact{network{pe.fabric.Transport, provider}, pe.engine.Card(), pe.way}
	all, err := gather(ctx, pe.group, mine)
	if err != nil {
		return err
	}
	cards := make([]proxy.Card, len(all))
	for rank, theirs := range all {
		if theirs.Network != mine.Network {
			return pe.disagrees(rank, theirs.Network, mine.Network)
		}
		cards[rank], pe.ways = theirs.Card, append(pe.ways, theirs.Way)
	}
	place := func(roomy bool) (int, error) {
		cpu, err := pe.proxyCPU(p, neighbours, roomy)
		pe.proxyCPUs = append(pe.proxyCPUs, cpu)
		return cpu, err
	}
	if err := pe.engine.Start(cards, neighbours, place); err != nil {
		return err
	}
	_, err = pe.group.AllGather(ctx, nil)
	return err
}
