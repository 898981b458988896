package info

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/topology"
)

// nicsPerLine keeps a flat host with dozens of NICs within a terminal's width.
const nicsPerLine = 4

// draw writes the children of n, one branch a line. NICs that lie side by side share a branch.
func (r Report) draw(p *page, n *topology.Node, indent string) {
	type branch struct {
		label string
		node  *topology.Node
	}
	var branches []branch
	var nics []string
	for _, child := range n.Children {
		if child.Kind == topology.NIC {
			nics = append(nics, child.Names[0])
		} else {
			branches = append(branches, branch{r.label(child), child})
		}
	}
	for names := range slices.Chunk(nics, nicsPerLine) {
		branches = append(branches, branch{"NIC " + strings.Join(names, ", "), &topology.Node{}})
	}
	for i, b := range branches {
		twig, stem := "├─ ", "│  "
		if i == len(branches)-1 {
			twig, stem = "└─ ", "   "
		}
		p.WriteString(indent + twig + b.label + "\n")
		r.draw(p, b.node, indent+stem)
	}
}

func (r Report) label(n *topology.Node) string {
	switch n.Kind {
	case topology.NUMANode:
		return fmt.Sprintf("%s, CPUs %s", n, n.CPUs)
	case topology.GPU:
		if i := slices.IndexFunc(r.GPUs, func(g GPU) bool { return g.PCI == n.ID }); i >= 0 {
			return fmt.Sprintf("GPU %d, %s", r.GPUs[i].Ordinal, n.ID)
		}
		return fmt.Sprintf("%s, not visible to CUDA", n)
	}
	return n.String()
}
