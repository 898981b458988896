package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/reduce"
)

// The longest whole operands for two ways over a hypercube that send more bytes than they must, in fewer messages.
const (
	maxDoubled = 64 << 10 // an all-reduce that sends all of its partial result in each step
	maxSwapped = 32 << 10 // an all-to-all that passes blocks on
)

// pattern is what the steps of a round over a hypercube do with a member's blocks.
type pattern uint8

const (
	gathering pattern = iota // The partners give each other all that they hold.
	swapping                 // Each gives away the half that is bound for the other's side, and takes as many in their place.
	halving                  // Each gives away the half that is bound for the other's side, and reduces the rest.
	doubling                 // Both reduce their one block with the other's.
)

// hypercube implements teamsync.Relay. A block stays where it has arrived, until the round has ended.
type hypercube struct {
	*Runner
	pattern pattern
	held    [][]byte // by member
	parts   [][]byte
	sums    []byte // room for partial results, at the cuts
	result  []byte // where the last step may put its own, or nil
}

// runOverHypercube makes a call in one or two rounds of log2(n) messages each, or returns false.
func (r *Runner) runOverHypercube() bool {
	c, h := &r.call, &r.cube
	dst, src := c.Dst.Bytes(), c.Src.Bytes()
	switch {
	case c.Kind == AllReduce && len(src) <= maxDoubled:
		r.cuts[0], r.cuts[1] = 0, len(src)
		h.reduce(doubling, 0, dst)
	case c.Kind == AllReduce:
		r.divide(len(src))
		own := dst[r.cuts[r.Me]:r.cuts[r.Me+1]]
		h.reduce(halving, r.Me, own)
		h.gather(own)
	case c.Kind == ReduceScatter || c.Kind == ReduceScatterV:
		r.offsets(r.cuts, c.Send, len(src))
		h.reduce(halving, r.Me, dst)
	case c.Kind == AllGather || c.Kind == AllGatherV:
		r.offsets(r.cuts, c.Recv, len(dst))
		h.gather(src)
	case c.Kind == Broadcast: // an all-gather in which only the root has a block
		for i := range r.cuts {
			r.cuts[i] = min(max(i-c.Root, 0), 1) * len(dst)
		}
		h.gather(src)
	case c.Kind == AllToAll && len(src) <= maxSwapped:
		r.offsets(r.cuts, nil, len(src))
		h.hold(src, r.size(), 1)
		h.relay(swapping)
		h.deliver()
	default:
		return false
	}
	clear(h.held)
	clear(h.parts[:cap(h.parts)])
	h.result = nil
	return true
}

// hold takes that many blocks from memory that is scale times as long as the cuts say.
func (h *hypercube) hold(memory []byte, blocks, scale int) {
	for i := range blocks {
		h.held[i] = memory[scale*h.cuts[i] : scale*h.cuts[i+1]]
	}
}

func (h *hypercube) relay(p pattern) {
	h.pattern, h.round.Relay, h.round.Continues = p, h, p == halving && h.call.Kind == AllReduce
	h.sync()
	h.round.Relay, h.round.Continues = nil, false
}

// deliver copies the blocks to the destination, at the cuts.
func (h *hypercube) deliver() {
	for i, block := range h.held {
		h.copy(h.call.Dst.Bytes()[h.cuts[i]:h.cuts[i+1]], block)
	}
}

func (h *hypercube) gather(own []byte) {
	h.held[h.Me] = own
	h.relay(gathering)
	h.deliver()
}

// reduce leaves the reduction of the members' blocks with the index own in result.
func (h *hypercube) reduce(p pattern, own int, result []byte) {
	src, scale, blocks := h.call.Src.Bytes(), h.scale(), h.size()
	if p == doubling {
		blocks = 1
	}
	h.sums, h.result = slices.Grow(h.sums[:0], scale*len(src))[:scale*len(src)], result
	if h.widens() {
		reduce.Widen(h.sums, src, h.call.Type)
		src, h.result = h.sums, nil
	}
	h.hold(src, blocks, scale)
	h.relay(p)
	if h.err == nil {
		h.finish(result, h.held[own])
	}
}

// sent returns the indices of the blocks that a member sends in a step: from first up to end, stride apart, in runs
// of that length.
func (h *hypercube) sent(member, step int) (first, end, stride, run int) {
	bit := 1 << step
	switch h.pattern {
	case gathering:
		return member &^ (bit - 1), member&^(bit-1) + bit, 1, 1
	case swapping:
		return ^member & bit, h.size(), 2 * bit, bit
	case halving:
		return (member ^ bit) & (2*bit - 1), h.size(), 2 * bit, 1
	default:
		return 0, 1, 1, 1
	}
}

// Outgoing implements teamsync.Relay.
func (h *hypercube) Outgoing(step int) [][]byte {
	h.parts = h.parts[:0]
	for at, end, stride, run := h.sent(h.Me, step); at < end; at += stride {
		for _, block := range h.held[at : at+run] {
			if len(block) > 0 {
				h.parts = append(h.parts, block)
			}
		}
	}
	return h.parts
}

// Incoming implements teamsync.Relay.
func (h *hypercube) Incoming(step int, data []byte) {
	bit, scale := 1<<step, 1
	if h.pattern >= halving {
		scale = h.scale()
	}
	for at, end, stride, run := h.sent(h.Me^bit, step); at < end; at += stride {
		for i := at; i < at+run; i++ {
			start, length := scale*h.cuts[i], scale*(h.cuts[i+1]-h.cuts[i])
			block := data[:length]
			data = data[length:]
			switch h.pattern {
			case gathering:
				h.held[i] = block
			case swapping:
				h.held[i^bit] = block
			default:
				sum := h.sums[start:][:length]
				if 2*bit == h.size() && h.result != nil { // all signatures have been compared by the last step
					sum = h.result
				}
				h.combine(sum, h.held[i], block)
				h.held[i] = sum
			}
		}
	}
}
