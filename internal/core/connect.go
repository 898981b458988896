package core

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
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/transport/backend"
)

// This file has the all-gathers of a job that opens: of each PE's hello, of how its mapping of local peers
// went, of its endpoint, and an empty one once its proxy runs. That of limits.go comes before them.

// allGather gives every PE the records of all, by rank.
func allGather[T any](ctx context.Context, group bootstrap.Group, mine T) ([]T, error) {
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
			return nil, &errs.PeerError{Rank: rank, Err: err}
		}
	}
	return all, nil
}

func (o *opener) mismatch(rank int, theirs, mine any) error {
	return &errs.PeerError{Rank: rank, Err: fmt.Errorf("%w: it has %v, and PE %d has %v", errs.ErrMismatch, theirs, o.pe.Rank(), mine)}
}

// hello is what a PE tells the others once it has its heaps.
type hello struct {
	Host    string
	Offer   ipc.Offer `json:",omitzero"`
	Mark    uint64    `json:",omitzero"` // the word in its device heap by which a mapping is proved
	Refusal string    `json:",omitzero"` // why it neither maps nor is mapped
	GPU     gpuUse    `json:",omitzero"`
}

// mappingResult is how a PE's mapping of its local peers went.
type mappingResult struct {
	Failed    map[int]string `json:",omitzero"` // why, by rank
	NoAtomics string         `json:",omitzero"` // why its GPU cannot apply every device heap's atomics
}

// mapsPeers reports whether a PE tries to map those on its host.
func (p *plan) mapsPeers() bool {
	allowed := p.transport.Backend == backend.Auto || p.transport.Backend == backend.IPC
	return allowed && (p.hooks.Endpoint == nil || p.hooks.Host != nil)
}

func (o *opener) ownHello(ctx context.Context) (mine hello, err error) {
	h := &o.pe.heaps
	switch {
	case !o.mapsPeers():
		mine.Refusal = fmt.Sprintf("PE %d has the transport %s", h.Rank, o.transport)
	case o.siblings == nil && h.Size > 1:
		mine.Offer, err = h.Self.Offer()
		if err != nil {
			mine.Refusal = fmt.Sprintf("PE %d cannot share its heaps: %v", h.Rank, err)
		}
	}
	if mine.Refusal == "" && h.NoGPU == nil && h.Size > 1 {
		mine.Mark, err = h.Self.Mark(ctx)
		if err != nil {
			return mine, fmt.Errorf("set up the GPU: %w", err)
		}
	}
	mine.GPU = o.ownGPUUse()
	if o.hooks.Host != nil {
		mine.Host = o.hooks.Host(h.Rank)
		return mine, nil
	}
	mine.Host, err = bootstrap.HostID()
	return mine, err
}

// mapLocalPeers maps the PEs that can be. It reports whether every PE maps every other, so that the job
// needs no network.
func (o *opener) mapLocalPeers(ctx context.Context) (allMapped bool, err error) {
	pe := o.pe
	mine, err := o.ownHello(ctx)
	if err != nil {
		return false, err
	}
	hellos, err := allGather(ctx, pe.group, mine)
	if err != nil {
		return false, err
	}
	for rank, theirs := range hellos {
		if theirs.Host == mine.Host {
			o.localRanks = append(o.localRanks, rank)
		}
	}
	o.shareGPUs(hellos)
	results, err := allGather(ctx, pe.group, o.tryMapping(ctx, hellos))
	if err != nil {
		return false, err
	}
	o.keepMutualMappings(hellos, results)
	pe.heaps.Domains = p2pDomains(hellos, results)
	pe.heaps.PartlyMapped = slices.ContainsFunc(results, func(r mappingResult) bool { return len(r.Failed) > 0 })
	why := whyNetwork(hellos, results)
	if why != nil && o.transport.Backend == backend.IPC {
		return false, fmt.Errorf("transport ipc: %w: %w; use auto, which turns to the network", errs.ErrNotSupported, why)
	}
	if why != nil && len(o.localRanks) == pe.Size() {
		logs.For(o.Logger, logs.Transport).Info("a job on one host needs the network", "pe", pe.Rank(), "why", why)
	}
	return why == nil && o.hooks.Host == nil, nil
}

func (o *opener) tryMapping(ctx context.Context, hellos []hello) (result mappingResult) {
	h := &o.pe.heaps
	mine := hellos[h.Rank]
	if mine.Refusal != "" {
		return result
	}
	o.pe.rma.shareFences(&o.pe.background)
	h.Mapped, result.Failed = make([]*ipc.Peer, h.Size), map[int]string{}
	defer o.pe.rma.counts.init(h.Mapped) // once that has been filled
	for rank, theirs := range hellos {
		var peer *ipc.Peer
		var err error
		switch {
		case theirs.Host != mine.Host || theirs.Refusal != "":
			continue
		case rank == h.Rank:
			peer = &h.Self.Peer
		case o.siblings != nil:
			peer, err = h.Self.OpenInProcess(o.siblings[rank].heaps.Self)
		default:
			peer, err = h.Self.Open(ctx, theirs.Offer)
		}
		if err == nil && rank != h.Rank {
			err = o.checkLink(ctx, peer, theirs.Mark)
		}
		if err != nil {
			result.Failed[rank] = fmt.Sprintf("PE %d cannot map PE %d: %.300v", h.Rank, rank, err)
			continue
		}
		h.Mapped[rank] = peer
		if doubt := peer.Link.Doubt; doubt != nil {
			result.NoAtomics = fmt.Sprintf("PE %d cannot tell whether its GPU has atomics on that of PE %d: %v", h.Rank, rank, doubt)
		} else if !peer.Link.Atomics {
			result.NoAtomics = fmt.Sprintf("the GPUs of PEs %d and %d have no atomics on each other's memory", h.Rank, rank)
		}
	}
	if h.NoGPU == nil && result.NoAtomics == "" && !slices.Contains(h.Mapped, nil) {
		if err := h.Memory.PrepareAtomics(); err != nil {
			result.NoAtomics = fmt.Sprintf("PE %d: %v", h.Rank, err)
		}
	}
	return result
}

// keepMutualMappings forgets the PEs that could not map this one, and keeps why each local peer is unmapped.
func (o *opener) keepMutualMappings(hellos []hello, results []mappingResult) {
	if !o.mapsPeers() {
		return
	}
	h, unmapped := &o.pe.heaps, map[int]string{}
	for _, rank := range o.localRanks {
		why := cmp.Or(hellos[h.Rank].Refusal, hellos[rank].Refusal, results[h.Rank].Failed[rank], results[rank].Failed[h.Rank])
		if why == "" {
			continue
		}
		unmapped[rank] = why
		if len(unmapped) == 1 && o.transport.Backend == backend.Auto {
			logs.For(o.Logger, logs.Transport).Warn("a PE of this host is reached over the network", "pe", h.Rank, "peer", rank, "why", why)
		}
		if h.Mapped != nil {
			h.Mapped[rank] = nil
		}
	}
	o.pe.routes.unmapped = unmapped
}

// p2pDomains numbers each rank's P2P domain by its first member. Every PE finds the same. On a host where any
// mapping has failed, each PE is a domain by itself.
func p2pDomains(hellos []hello, results []mappingResult) []int {
	domains, first, anyFailed := make([]int, len(hellos)), map[string]int{}, map[string]bool{}
	for rank, theirs := range hellos {
		anyFailed[theirs.Host] = anyFailed[theirs.Host] || len(results[rank].Failed) > 0
	}
	for rank, theirs := range hellos {
		domain, ok := first[theirs.Host]
		if theirs.Refusal != "" || anyFailed[theirs.Host] {
			domain = rank
		} else if !ok {
			domain, first[theirs.Host] = rank, rank
		}
		domains[rank] = domain
	}
	return domains
}

// whyNetwork says why a job needs a network, or returns nil. Every PE finds a reason or none does.
func whyNetwork(hellos []hello, results []mappingResult) error {
	for rank, theirs := range hellos {
		why := cmp.Or(theirs.Refusal, results[rank].NoAtomics)
		if failed := results[rank].Failed; len(failed) > 0 {
			why = failed[slices.Min(slices.Collect(maps.Keys(failed)))]
		}
		if theirs.Host != hellos[0].Host {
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
	Network    network
	Endpoint   rma.EndpointInfo `json:",omitzero"`
	DevicePath devicePath       `json:",omitzero"`
}

// connect starts the proxy, and returns once every PE's runs.
func (o *opener) connect(ctx context.Context) error {
	pe := o.pe
	provider, _, _ := strings.Cut(pe.routes.fabric.Provider, ",") // verbs goes on to give this PE's own GID
	mine := contact{network{pe.routes.fabric.Transport, provider}, pe.engine.EndpointInfo(), o.devicePath}
	contacts, err := allGather(ctx, pe.group, mine)
	if err != nil {
		return err
	}
	endpoints := make([]rma.EndpointInfo, len(contacts))
	for rank, theirs := range contacts {
		if theirs.Network != mine.Network {
			return o.mismatch(rank, theirs.Network, mine.Network)
		}
		endpoints[rank] = theirs.Endpoint
		pe.routes.devicePaths = append(pe.routes.devicePaths, theirs.DevicePath)
	}
	place := func(dedicatedCores bool) (int, error) {
		cpu, err := o.chooseProxyCPU(dedicatedCores)
		pe.placement.cpus = append(pe.placement.cpus, cpu)
		return cpu, err
	}
	job := proxy.Job{Endpoints: endpoints, LocalPEs: len(o.localRanks), LocalRank: slices.Index(o.localRanks, pe.Rank()), Connect: backend.Connect, Place: place}
	if err := pe.engine.Start(job); err != nil {
		return err
	}
	_, err = pe.group.AllGather(ctx, nil)
	return err
}
