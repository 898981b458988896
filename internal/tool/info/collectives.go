package info

import (
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/core/reduce"
)

// Reduction is an operation of the reducing collectives, and the element types that it takes.
type Reduction struct {
	Op    string   `json:"op"`
	Types []string `json:"types"`
}

var collectives = []string{
	"barrier", "sync", "broadcast", "reduce", "all-reduce", "reduce-scatter", "all-gather", "all-gather-v", "all-to-all", "all-to-all-v",
}

func reductions() (all []Reduction) {
	for _, op := range reduce.Ops {
		r := Reduction{Op: op.String()}
		for _, t := range reduce.Types {
			if reduce.Supported(t, op) {
				r.Types = append(r.Types, t.String())
			}
		}
		all = append(all, r)
	}
	return all
}

// writeCollectives gives one line to neighbouring reductions that take the same types.
func (r Report) writeCollectives(p *page) {
	p.WriteString("\nCollectives\n")
	p.line("operations", "%s", strings.Join(r.Collectives, ", "))
	var ops []string
	for i, one := range r.Reductions {
		ops = append(ops, one.Op)
		if i+1 == len(r.Reductions) || !slices.Equal(one.Types, r.Reductions[i+1].Types) {
			p.line("reductions", "%s of %s", strings.Join(ops, ", "), strings.Join(one.Types, ", "))
			ops = nil
		}
	}
}
