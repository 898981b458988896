package core

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/capacity"
	"github.com/warprail/warprail/internal/mem/ipc"
)

// This file adds a segment to a heap, among the PEs that are not lost. Everything travels in sync rounds of
// the world, since the bootstrap's all-gather does not survive a loss:
//
//  1. The PEs agree on the least extent. One that has more drops it: an interrupted growth has left it, and
//     nothing is allocated there, since an Alloc succeeds only where every PE has memory.
//  2. Each backs the segment and registers it with its NIC, and all vote.
//  3. They all-gather the NIC's keys.
//  4. Each maps its mapped peers' segments and raises its extent, and all vote.
//  5. Each raises the extent for its kernels, and all vote.
//
// After a failed vote every PE drops the segment. The last rounds then carry the cause, and keep any PE from
// trying again while another still holds memory.

// The steps that the rounds' signatures tell apart.
const (
	stepExtent = iota
	stepBacked
	stepKeys
	stepMapped
	stepKernelsTold
	stepCause
	stepRefused
)

// maxCause bounds the text of a failure that one PE sends the others.
const maxCause = 1024

// growthSettings are what a growth needs to know of a PE's plan and host.
type growthSettings struct {
	timeout  time.Duration // zero for none
	localPEs int
}

// growth is the part of an Alloc that makes a heap longer. The caller has the world's turn.
type growth struct {
	pe   *PE
	heap *allocator

	available bound       // how much more memory the host could pin before the growth began
	segment   ipc.Segment // the one being tried
	backed    bool        // by this PE
	added     bool        // to the engine
}

// refusedGrowth is the error of every PE when one could not add the segment.
type refusedGrowth struct {
	error
	rank int // of that PE
}

func (r refusedGrowth) Unwrap() error { return r.error }

// grow backs a heap up to end, on every PE or on none.
func (pe *PE) grow(ctx context.Context, heap *allocator, end uint64) error {
	g := growth{pe: pe, heap: heap, available: bound{Bytes: math.MaxUint64}}
	if heap.memory == memref.Host && pe.pinsHostHeap() { // no PE pins any before the first round has ended
		g.available.Bytes, g.available.Why = capacity.Available(os.DirFS("/"))
	}
	agreed, err := pe.teams.Agree(ctx, g.name(), g.signature(stepExtent, heap.backed()))
	if err != nil {
		return err
	}
	stale := g.dropFrom(ctx, agreed.Lowest)
	least, ample := heap.nextSegment(end)
	g.segment = least
	g.segment.Size = ample
	err = g.try(ctx, stale)
	first, refused := errors.AsType[refusedGrowth](err)
	if !refused || ample == least.Size {
		return err
	}
	g.segment = least
	err = g.try(ctx, stale)
	if second, refused := errors.AsType[refusedGrowth](err); refused && second.rank != first.rank {
		return errors.Join(err, first) // which may have caused the second
	}
	return err
}

// pinsHostHeap reports whether a segment of the host heap takes all its pages at once.
func (pe *PE) pinsHostHeap() bool {
	if pe.heaps.NoGPU == nil {
		return !pe.heaps.PinnedWhole
	}
	return !pe.AllMapped() && !pe.routes.fabric.OnCPU()
}

func (g *growth) name() string {
	return [...]string{memref.Host: "grow the host heap", memref.Device: "grow the device heap"}[g.heap.memory]
}

func (g *growth) signature(step, word uint64) team.Signature {
	return team.GrowthSignature(g.heap.memory, step, g.segment.End(), word)
}

// dropFrom drops this PE's segments from an offset on.
func (g *growth) dropFrom(ctx context.Context, offset uint64) (err error) {
	for h := g.heap; h.backed() > offset; h.segments = h.segments[:len(h.segments)-1] {
		g.segment, g.backed, g.added = h.segments[len(h.segments)-1], true, true
		err = errors.Join(err, g.drop(ctx))
	}
	return err
}

// try adds the segment on every PE, or drops it. failure is an error that this PE has met already.
func (g *growth) try(ctx context.Context, failure error) error {
	var key []byte
	if failure == nil {
		key, failure = g.back(ctx)
	}
	failed, longest, err := g.vote(ctx, stepBacked, failure, len(key))
	if err == nil && failed < 0 {
		var keys [][]byte
		keys, err = g.gatherKeys(ctx, key, longest)
		if err == nil {
			failure = g.connect(ctx, keys)
			failed, _, err = g.vote(ctx, stepMapped, failure, 0)
		}
	}
	if err == nil && failed < 0 {
		failure = g.tellKernels(ctx)
		failed, _, err = g.vote(ctx, stepKernelsTold, failure, 0)
	}
	if err == nil && failed < 0 {
		g.heap.segments = append(g.heap.segments, g.segment)
		return nil
	}
	dropErr := g.drop(ctx)
	if err != nil {
		return errors.Join(err, failure, dropErr)
	}
	return errors.Join(g.shareCause(ctx, failed, failure), dropErr)
}

// bounded limits a wait outside the sync rounds by the PE's timeout.
func (g *growth) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return withTimeout(ctx, g.pe.growth.timeout)
}

// back gives the segment its memory on this PE, and returns its key.
func (g *growth) back(ctx context.Context) (key []byte, err error) {
	if pes := uint64(g.pe.growth.localPEs); g.segment.Size > g.available.Bytes/pes {
		return nil, fmt.Errorf("they would be pinned for each of %d PEs, and %s has %d bytes to spare", pes, g.available.Why, g.available.Bytes)
	}
	ctx, cancel := g.bounded(ctx)
	defer cancel()
	if err := g.pe.heaps.Self.Back(ctx, g.segment); err != nil {
		return nil, err
	}
	g.backed = true
	key, err = g.pe.engine.Segments.Add(int(g.heap.memory), g.segment.Offset, g.segment.Size)
	g.added = err == nil
	return key, err
}

// vote returns the lowest rank that has a failure, or else -1 and the greatest of the PEs' numbers.
func (g *growth) vote(ctx context.Context, step uint64, failure error, number int) (failed, greatest int, err error) {
	word := uint64(number)
	if failure != nil {
		word = uint64(g.pe.Size()-g.pe.Rank()) << 32
	}
	agreed, err := g.pe.teams.Agree(ctx, g.name(), g.signature(step, word))
	if fromLast := int(agreed.Highest >> 32); fromLast != 0 {
		return g.pe.Size() - fromLast, 0, err
	}
	return -1, int(agreed.Highest), err
}

// gatherKeys returns every PE's key by rank, with nil for a PE that takes no part.
func (g *growth) gatherKeys(ctx context.Context, mine []byte, longest int) ([][]byte, error) {
	keys := make([][]byte, g.pe.Size())
	if longest == 0 {
		return keys, nil
	}
	const lengthSize = 2
	width := lengthSize + longest
	table := make([]byte, len(keys)*width)
	entry := table[g.pe.Rank()*width:]
	binary.LittleEndian.PutUint16(entry, uint16(len(mine)))
	copy(entry[lengthSize:], mine)
	if err := g.pe.teams.Merge(ctx, g.name(), g.signature(stepKeys, 0), table); err != nil {
		return nil, err
	}
	for rank := range keys {
		entry := table[rank*width:]
		if n := int(binary.LittleEndian.Uint16(entry)); n != 0 {
			keys[rank] = entry[lengthSize:][:min(n, longest)]
		}
	}
	return keys, nil
}

// connect lets this PE reach the segment on every PE that takes part.
func (g *growth) connect(ctx context.Context, keys [][]byte) error {
	pe, h := g.pe, &g.pe.heaps
	ctx, cancel := g.bounded(ctx)
	defer cancel()
	peers := slices.Clone(h.Mapped)
	for rank := range peers {
		if !pe.tookPart(rank) {
			peers[rank] = nil
		}
	}
	gone := func(rank int) error {
		if h.Closed() {
			return errs.ErrClosed
		}
		return pe.engine.Peers.Gone(rank)
	}
	if err := h.Self.Map(ctx, g.segment, peers, gone); err != nil {
		return err
	}
	return pe.engine.Segments.Connect(int(g.heap.memory), keys)
}

func (g *growth) tellKernels(ctx context.Context) error {
	ctx, cancel := g.bounded(ctx)
	defer cancel()
	return g.pe.engine.Segments.TellKernels(ctx, int(g.heap.memory))
}

// tookPart reports whether a PE was a member of the world's last sync round. The caller has the world's turn.
func (pe *PE) tookPart(rank int) bool {
	_, member := slices.BinarySearch(pe.teams.World().SyncState().Members(), rank)
	return member
}

// drop undoes what this PE has done for the segment, even if ctx has ended.
func (g *growth) drop(ctx context.Context) (err error) {
	if g.added {
		err = g.pe.engine.Segments.Drop(context.WithoutCancel(ctx), int(g.heap.memory))
	}
	if g.backed {
		err = errors.Join(err, g.pe.heaps.Self.Drop(g.segment))
	}
	g.added, g.backed = false, false
	return err
}

// shareCause returns the error of the PE that has failed, on every PE. It matches the sentinel of a full
// heap and no other, so that all PEs act alike.
func (g *growth) shareCause(ctx context.Context, failed int, failure error) error {
	text := make([]byte, maxCause)
	if failed == g.pe.Rank() {
		copy(text, failure.Error())
	}
	err := g.pe.teams.Merge(ctx, g.name(), g.signature(stepCause, 0), text)
	if err == nil { // a loss can end a Merge on some PEs only, but not an Agree
		_, err = g.pe.teams.Agree(ctx, g.name(), g.signature(stepRefused, 0))
	}
	if err != nil {
		return errors.Join(err, failure)
	}
	return refusedGrowth{fmt.Errorf("%s: %w", g.name(), &errs.PeerError{Rank: failed, Err: fmt.Errorf(
		"%w: it cannot add %d bytes to the %d that it has: %s", errs.ErrOutOfRange, g.segment.Size, g.segment.Offset, bytes.TrimRight(text, "\x00"))}), failed}
}
