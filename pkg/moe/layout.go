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

// handle mirrors what follows the context in moe/exchange.cuh's Exchange, which describes the fields.
// Those of type uint64 are addresses, but for the strides.
type handle struct {
	_                                                 structs.HostLayout
	tokens, scales, sources, counts, offsets, outputs uint64
	work                                              workspace
	bytes                                             sizes
	experts, localExperts, topK, hidden, maxTokens    int32
	blocks, fp8, networked                            int32
}

// workspace mirrors Workspace in moe/exchange.cuh.
type workspace struct {
	_                            structs.HostLayout
	state, error, steps, flags   uint64
	plans, slots, bases, returns uint64
	staged                       uint64
	messagesOut, messagesIn      uint64
	outputsOut, outputsIn        uint64
	messageStride, outputsStride uint64
}

// sizes mirrors Sizes in moe/exchange.cuh.
type sizes struct {
	_                               structs.HostLayout
	head, record, slot, values, row int32
}

// layout is the sizes of an exchange's memory, which has room for every token of every PE to choose
// one PE's experts.
type layout struct {
	cfg       Config
	pes       int
	networked bool

	localExperts, rows int // the experts on a PE, and the rows that they can receive
	valueBytes, scales int // in a row
	bytes              sizes
	messageBytes       int // of the dispatch's message for one PE
	outputBytes        int // of the combine's outputs for one PE
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

func newLayout(c Config, pes int, networked bool) layout {
	l := layout{cfg: c, pes: pes, networked: networked, localExperts: c.Experts / pes, valueBytes: 2 * c.Hidden}
	if c.FP8 {
		l.valueBytes, l.scales = c.Hidden, c.Hidden/scaleRun
	}
	rowsFromOnePE := c.MaxTokens * min(c.TopK, l.localExperts)
	l.rows = pes * rowsFromOnePE
	l.outputBytes = rowsFromOnePE * 2 * c.Hidden

	head := roundUp(4*(l.localExperts+2), 32)
	record := roundUp(4*(1+c.TopK), 32)
	row := roundUp(l.valueBytes+4*l.scales, 16)
	slot := record + oneIf(networked)*row
	l.bytes = sizes{head: int32(head), record: int32(record), slot: int32(slot), values: int32(l.valueBytes), row: int32(row)}
	l.messageBytes = roundUp(head+c.MaxTokens*slot, heapAlign)
	return l
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// workspaceAt lays the workspace out in one allocation at that address, and returns the allocation's size.
// The error word, which lies in the host heap, is no part of it.
func (l layout) workspaceAt(base uint64) (w workspace, size int) {
	take := func(bytes int) uint64 {
		address := base + uint64(size)
		size += roundUp(bytes, heapAlign)
		return address
	}
	c, network := l.cfg, oneIf(l.networked)
	routes := c.MaxTokens * c.TopK
	w.state = take(16)
	w.steps = take(8 * maxBlocks)
	w.flags = take(2 * 8 * l.pes)
	w.plans = take(2 * 4 * (2 + c.Experts + routes))
	w.slots = take(4 * routes)
	w.bases = take(4 * c.Experts)
	w.returns = take(network * 4 * l.rows)
	w.staged = take(c.MaxTokens * int(l.bytes.row))
	w.messagesOut = take(l.pes * l.messageBytes)
	w.messagesIn = take(network * l.pes * l.messageBytes)
	w.outputsOut = take(network * l.pes * l.outputBytes)
	w.outputsIn = take(network * routes * 2 * c.Hidden)
	w.messageStride, w.outputsStride = uint64(l.messageBytes), uint64(l.outputBytes)
	return w, size
}

func (l layout) workspaceBytes() int {
	_, size := l.workspaceAt(0)
	return size
}

// handle returns the kernels' argument for a grid of that many blocks, as yet without addresses.
func (l layout) handle(blocks int) handle {
	c := l.cfg
	return handle{
		bytes: l.bytes, blocks: int32(blocks), fp8: int32(oneIf(c.FP8)), networked: int32(oneIf(l.networked)),
		experts: int32(c.Experts), localExperts: int32(l.localExperts), topK: int32(c.TopK), hidden: int32(c.Hidden), maxTokens: int32(c.MaxTokens),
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
