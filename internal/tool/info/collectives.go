package info

import (
	"strings"

	"github.com/warprail/warprail/internal/core/reduce"
)

// Reduction is an operation of the reducing collectives, and the element types that it takes.
type Reduction struct {
	Op    string   `json:"op"`
	Types []string `json:"types"`
}

var collectives = []string{
	"barrier", "sync", "broadcast", "reduce", "all-reduce", "reduce-scatter", "reduce-scatter-v", "gather", "scatter",
	"all-gather", "all-gather-v", "all-to-all", "all-to-all-v",
}

func reductions() (all []Reduction) {
	for _, op := range reduce.Ops {
		r := Reduction{Op: op.String()}
		for _, t := range reduce.Types {
			if reduce.Supported(t, op) {
				r.Types = append(r.Types, t.String())
			}
		}
		if op == reduce.Sum || op == reduce.Average {
			r.Types = append(r.Types, "complex64", "complex128")
		}
		all = append(all, r)
	}
	return all
}

// writeCollectives gives one line to the reductions that take the same types.
func (r Report) writeCollectives(p *page) {
	p.WriteString("\nCollectives\n")
	p.line("operations", "%s", strings.Join(r.Collectives, ", "))
	var typeLists []string
	ops := map[string][]string{}
	for _, one := range r.Reductions {
		types := strings.Join(one.Types, ", ")
		if ops[types] == nil {
			typeLists = append(typeLists, types)
		}
		ops[types] = append(ops[types], one.Op)
	}
	for _, types := range typeLists {
		p.line("reductions", "%s of %s", strings.Join(ops[types], ", "), types)
	}
}
