package rails

import (
	"math"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/transport"
)

// line is the alignment of the target's addresses at which fragments meet. No word is torn between
// two rails, and no cache line is shared.
const line = 64

// Both packages state the limit, since neither imports the other.
var _ = [1]int{}[config.MaxRails-transport.MaxRails]

// policy says which operations leave the first rail.
type policy struct {
	name     string
	spread   uint64 // from this length a Write or Read takes the rails in turn
	notice   uint64 // the same for a WriteImm without AnyRail, for which leaving the first rail costs a round trip
	fragment uint64 // the least that a rail gets of a transfer that is split
	messages bool   // sends with AnyRail take the rails in turn
}

var policies = map[string]policy{
	config.PolicySingle:     {spread: math.MaxUint64, notice: math.MaxUint64, fragment: math.MaxUint64},
	config.PolicyRoundRobin: {spread: 1, notice: 16 << 10, fragment: math.MaxUint64},
	config.PolicySplit:      {spread: 16 << 10, notice: 16 << 10, fragment: 4 << 10},
	config.PolicyAuto:       {spread: 32 << 10, notice: 256 << 10, fragment: 64 << 10},
}

// parsePolicy returns the policy for rails like the one that info describes. Where the CPU moves the bytes,
// handing a short operation to another rail's worker costs more than it saves.
func parsePolicy(text string, info transport.Info) (policy, error) {
	name, err := config.ParseRailPolicy(text)
	p := policies[name]
	p.name = name
	p.messages = !info.OnCPU() && name != config.PolicySingle
	if !info.OnCPU() && name == config.PolicyAuto {
		p.spread = 1
	}
	return p, err
}

// plan says that op goes as count fragments, on the rails from first on, and moves the peer's
// round-robin position past them.
func (p *policy) plan(op *transport.Op, to *peer) (first, count int) {
	first, count = to.next, int(min(max(op.Length/p.fragment, 1), uint64(to.rails)))
	switch anyRail := op.Flags&transport.AnyRail != 0; {
	case op.Kind == transport.Send && anyRail && p.messages:
		count = 1
	case op.Kind == transport.Send, op.Length < p.spread, needsOneNotice(op) && op.Length < p.notice:
		return 0, 1
	}
	to.next = (first + count) % to.rails
	return first, count
}

// needsOneNotice reports whether op is a WriteImm whose target is to hear of it once, on the first rail.
func needsOneNotice(op *transport.Op) bool {
	return op.Kind == transport.WriteImm && op.Flags&transport.AnyRail == 0
}

// boundary is the offset into op at which fragment i of count starts.
func boundary(op *transport.Op, i, count int) uint64 {
	switch i {
	case 0:
		return 0
	case count:
		return op.Length
	}
	at := op.Length / uint64(count) * uint64(i)
	return at - (op.Remote.Further.Skew+op.RemoteOffset+at)%line
}
