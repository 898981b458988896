package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/topology"
)

// pairsOf lists the pairs that were tried, by sender and then target.
func pairsOf(all []*peResult) []Pair {
	pairs := []Pair{}
	for from, l := range all {
		if l == nil {
			continue
		}
		first := len(pairs)
		for round, route := range l.Route {
			p := Pair{From: from, To: target(from, round, len(all)), Kind: l.Routes[route]}
			receiver := all[p.To]
			switch {
			case l.Stop != nil && l.Stop.To == p.To:
				p.Error = l.Stop.Text
			case round >= len(l.Speeds) || receiver == nil || round >= receiver.Checked:
				continue
			default:
				p.Speed, p.Error = float64(l.Speeds[round]), receiver.Wrong[from]
			}
			p.Verified = p.Error == ""
			switch {
			case receiver == nil:
				continue // its loss is the finding
			case receiver.HostID != l.HostID:
				p.Span = spanNetwork
			case l.GPU != "" && receiver.GPU == l.GPU:
				p.Span = spanGPU
			default:
				p.Span = spanHost
			}
			pairs = append(pairs, p)
		}
		slices.SortFunc(pairs[first:], func(a, b Pair) int { return a.To - b.To })
	}
	return pairs
}

// assemble makes the report. hosts has the names that the PEs gave as they joined.
func assemble(all []*peResult, hosts []string) *Report {
	r := &Report{PEs: len(all), Hosts: hosts, Bytes: putBytes(len(all)), Pairs: pairsOf(all)}
	var found []Finding
	for _, l := range all {
		if l == nil {
			continue
		}
		found = append(found, l.Findings...)
		if l.Route != nil && l.GPU != "" {
			r.Initiator = "kernel"
		} else if l.Route != nil {
			r.Initiator = "host"
		}
	}
	r.setFindings(slices.Concat(found, r.speedFindings(all), r.dataFindings(all), r.stopFindings(all)))
	return r
}

// atRanks adds some ranks, and their hosts, to a finding.
func (r *Report) atRanks(f Finding, ranks ...int) Finding {
	for _, rank := range ranks {
		f.Ranks = append(f.Ranks, rank)
		if r.Hosts[rank] != "" {
			f.Hosts = append(f.Hosts, r.Hosts[rank])
		}
	}
	return f
}

// stopFindings explains why PEs ended their checks early. It prefers root causes to failed puts, and those
// to PEs that only waited for others.
func (r *Report) stopFindings(all []*peResult) []Finding {
	var lost []int
	var causes, puts, waits []Finding
	for rank, l := range all {
		switch {
		case l == nil:
			lost = append(lost, rank)
		case l.Stop == nil:
		case l.Stop.To != nobody:
			puts = append(puts, r.atRanks(finding(Failure, "puts", l.Stop.Text,
				"check the link, routes and firewall between the two; try another --transport, or WARPRAIL_GPUDIRECT=off"), rank))
		case l.Stop.Waits:
			waits = append(waits, r.atRanks(finding(Failure, "job", l.Stop.Text,
				"see that the hosts reach each other on WARPRAIL_INTERFACE and the chosen NICs; raise --timeout if they are only slow"), rank))
		default:
			causes = append(causes, r.atRanks(finding(Failure, "job", l.Stop.Text,
				"mend that cause and any other finding; `warprail info` on the host lists what it can use"), rank))
		}
	}
	if lost != nil {
		causes = append(causes, r.atRanks(finding(Failure, "job", fmt.Sprintf("PE %s died, was stopped or is cut off", topology.CPUs(lost)),
			"read its output and its host's kernel log, for an out-of-memory kill or an Xid, and check that host's network"), lost...))
	}
	switch {
	case causes != nil:
		return causes
	case puts != nil:
		return puts
	}
	return waits
}

func (r *Report) dataFindings(all []*peResult) []Finding {
	var wrong []Pair
	for _, p := range r.Pairs {
		if all[p.To].Wrong[p.From] != "" {
			wrong = append(wrong, p)
		}
	}
	if wrong == nil {
		return nil
	}
	return []Finding{r.pairsFinding(wrong, Failure, "data", "wrong data arrived",
		"do not run jobs here: look for ECC and PCIe errors in the kernel log; if WARPRAIL_GPUDIRECT=off mends it, turn off PCIe ACS or the IOMMU")}
}

// speedFindings marks the pairs that their retests confirm as slow, and warns of them.
func (r *Report) speedFindings(all []*peResult) (found []Finding) {
	type outcome struct{ own, typical []float64 }
	outcomes := map[[2]int]outcome{}
	for _, l := range all {
		if l == nil {
			continue
		}
		for _, t := range l.Retests {
			pair := [2]int{t.Outlier.From, t.Outlier.To}
			o := outcomes[pair]
			if t.Typical {
				o.typical = t.Speeds
			} else {
				o.own = t.Speeds
			}
			outcomes[pair] = o
		}
	}
	untried := len(findOutliers(r.Pairs)) - len(outcomes)
	var slow []Pair
	for i := range r.Pairs {
		p := &r.Pairs[i]
		if o := outcomes[[2]int{p.From, p.To}]; p.Verified && o.own != nil {
			p.Speed, p.Slow = max(p.Speed, slices.Max(o.own)), confirmed(o.own, o.typical)
			if p.Slow {
				slow = append(slow, *p)
			}
		}
	}
	if slow == nil {
		return nil
	}
	f := r.pairsFinding(slow, Warning, "speed", fmt.Sprintf("under %.0f%% of the speed of like pairs, also when alone", 100*slowShare),
		"compare the link's rate and PCIe width (`warprail info`, `lspci -vv`) with a good host's, and look for other load on it")
	if untried > 0 {
		f.Text += fmt.Sprintf("; %s seemed slow too, but only the worst %d were tried again", count(untried, "more pair"), maxRetests)
	}
	return []Finding{f}
}

// pairsFinding makes one finding of some pairs, and names the PE that they all have in common, if one is.
func (r *Report) pairsFinding(pairs []Pair, severity Severity, check, what, remedy string) Finding {
	const shown = 4
	var names []string
	var ranks []int
	for i, p := range pairs {
		ranks = append(ranks, p.From, p.To)
		if i < shown {
			names = append(names, fmt.Sprintf("%d -> %d", p.From, p.To))
		}
	}
	if len(pairs) > shown {
		names = append(names, "...")
	}
	text := fmt.Sprintf("%s (%s): %s", count(len(pairs), "pair"), strings.Join(names, ", "), what)
	common := slices.DeleteFunc([]int{pairs[0].From, pairs[0].To}, func(rank int) bool {
		return slices.ContainsFunc(pairs, func(p Pair) bool { return p.From != rank && p.To != rank })
	})
	if len(common) == 1 {
		text, ranks = text+fmt.Sprintf("; each has PE %d in it", common[0]), common
	}
	return r.atRanks(finding(severity, check, text, remedy), ranks...)
}
