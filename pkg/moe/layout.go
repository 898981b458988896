package moe

import (
	"structs"

	"github.com/warprail/warprail/pkg/shmem"
)

const (
	heapAlign = 256
	// maxBlocks is more than any GPU has multiprocessors.
	maxBlocks = 1024
)

// handle is Exchange in moe/exchange.cuh, which describes the fields, after its context.
type handle struct {
	_                                                 structs.HostLayout
	tokens, scales, sources, counts, offsets, outputs uint64
	state, complaint, steps, flags                    uint64
	plans, slots, bases, returns                      uint64
	staged, outbox, inbox, returning, returned        uint64
	parcelBytes, returningBytes                       uint64
	headBytes, recordBytes, slotBytes, valueBytes     int32
	rowBytes, experts, local, topK, hidden, maxTokens int32
	blocks, fp8, networked                            int32
}

// layout is the sizes of an exchange's memory, which has room for every token to choose one PE.
type layout struct {
	handle                 // with offsets into the workspace for the library's addresses
	local, rows        int // experts on a PE, and the rows that they can receive
	valueBytes, scales int // in a row
	workspace          int // bytes
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

func newLayout(c Config, pes int, networked bool) layout {
	l := layout{local: c.Experts / pes, valueBytes: 2 * c.Hidden}
	h := handle{experts: int32(c.Experts), local: int32(l.local), topK: int32(c.TopK), hidden: int32(c.Hidden), maxTokens: int32(c.MaxTokens)}
	if c.FP8 {
		l.valueBytes, l.scales, h.fp8 = c.Hidden, c.Hidden/scaleRun, 1
	}
	routes, fromOne := c.MaxTokens*c.TopK, c.MaxTokens*min(c.TopK, l.local)
	l.rows = pes * fromOne
	head, record, row := roundUp(4*(l.local+2), 32), roundUp(4*(1+c.TopK), 32), roundUp(l.valueBytes+4*l.scales, 16)
	slot, network := record, 0
	if networked {
		slot, network = record+row, 1
	}
	parcel, returning := roundUp(head+c.MaxTokens*slot, heapAlign), fromOne*2*c.Hidden
	h.headBytes, h.recordBytes, h.slotBytes, h.valueBytes, h.rowBytes = int32(head), int32(record), int32(slot), int32(l.valueBytes), int32(row)
	h.parcelBytes, h.returningBytes, h.networked = uint64(parcel), uint64(returning), int32(network)

	sizes := [...]int{
		16, 8 * maxBlocks, 2 * 8 * pes,
		2 * 4 * (2 + c.Experts + routes), 4 * routes, 4 * c.Experts, network * 4 * l.rows,
		c.MaxTokens * row, pes * parcel, network * pes * parcel, network * pes * returning, network * routes * 2 * c.Hidden,
	}
	for i, place := range h.inWorkspace() {
		*place = uint64(l.workspace)
		l.workspace += roundUp(sizes[i], heapAlign)
	}
	l.handle = h
	return l
}

func (h *handle) inWorkspace() [12]*uint64 {
	return [...]*uint64{
		&h.state, &h.steps, &h.flags,
		&h.plans, &h.slots, &h.bases, &h.returns,
		&h.staged, &h.outbox, &h.inbox, &h.returning, &h.returned,
	}
}

// isNetworked reports whether this PE reaches any other through its proxy.
func isNetworked(pe *shmem.PE) (bool, error) {
	for rank := range pe.Size() {
		if route, err := pe.Route(rank, shmem.Device); err != nil || rank != pe.Rank() && route.Path != "mapped" {
			return true, err
		}
	}
	return false, nil
}
