package proxy

import "slices"

// The most members that all read each other's votes in one step.
const (
	mappedRadix  = 16
	networkRadix = 3
)

// The stages at which a member votes. It does so at most once at each.
const (
	stageUp    = iota // to the leader that stands in for it
	stageDown         // the result, to those that it leads
	stageRound        // among leaders: this plus the round
)

// hop is one step of a meeting for one member. It sends what it knows to some PEs, and then knows
// what others have sent, combined in that order. It may be among those itself.
type hop struct {
	stage    int
	to, from []int
}

// schedule returns the steps after which a member, like every other, has combined each member's vote
// once and in the same way. PEs with one island map each other, and meet before the network is used.
func schedule(members []int, me int, islands []int) []hop {
	if n := len(members); n == 1 {
		return nil
	} else if n <= networkRadix || n <= mappedRadix && !slices.ContainsFunc(members, func(m int) bool { return islands[m] != islands[me] }) {
		return []hop{{stageRound, slices.DeleteFunc(slices.Clone(members), func(m int) bool { return m == me }), members}}
	}
	var groups [][]int
	open := map[int]int{}
	for _, m := range members {
		g, ok := open[islands[m]]
		if !ok || len(groups[g]) == mappedRadix {
			g, groups = len(groups), append(groups, nil)
			open[islands[m]] = g
		}
		groups[g] = append(groups[g], m)
	}
	if len(groups) < len(members) {
		return led(groups, me, func(leaders []int) []hop { return schedule(leaders, me, islands) })
	}
	// Recursive doubling, among the greatest power of two.
	power := 1
	for 2*power <= len(members) {
		power *= 2
	}
	for i, m := range members[power:] {
		groups[i] = append(groups[i], m)
	}
	return led(groups[:power], me, func(leaders []int) (hops []hop) {
		for i, bit := slices.Index(leaders, me), 1; bit < power; bit *= 2 {
			hops = append(hops, hop{stageRound + len(hops), []int{leaders[i^bit]}, []int{leaders[i&^bit], leaders[i|bit]}})
		}
		return hops
	})
}

// led has the first of each group hear the rest, meet the other leaders, and pass on the result.
func led(groups [][]int, me int, meet func(leaders []int) []hop) []hop {
	var leaders, mine []int
	for _, group := range groups {
		if leaders = append(leaders, group[0]); slices.Contains(group, me) {
			mine = group
		}
	}
	switch {
	case mine[0] != me:
		return []hop{{stage: stageUp, to: mine[:1]}, {stage: stageDown, from: mine[:1]}}
	case len(mine) == 1:
		return meet(leaders)
	}
	hops := append([]hop{{stage: stageUp, from: mine}}, meet(leaders)...)
	if last := &hops[len(hops)-1]; last.stage == stageDown && last.to != nil {
		last.to = slices.Concat(last.to, mine[1:])
		return hops
	}
	return append(hops, hop{stage: stageDown, to: mine[1:]})
}
