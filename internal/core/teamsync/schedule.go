package teamsync

import "slices"

// The most members that all read each other's sync messages in one step.
const (
	mappedRadix  = 16
	networkRadix = 3
)

// The stages at which a member posts a sync message. It does so at most once at each.
const (
	stageUp       = iota // to the leader that stands in for it
	stageDown            // the result, to those that it leads
	stageExchange        // among leaders: this plus the number of their earlier exchanges
)

// Step is one step of a sync round for one member. It sends what it knows to some PEs, and then knows
// what others have sent, combined in that order. It may be among those itself.
type Step struct {
	Stage    int
	To, From []int
}

// schedule returns the steps after which a member, like every other, has combined each member's message
// once and in the same way. PEs of one P2P domain map each other, and sync before the network is used.
func schedule(members []int, me int, domains []int) []Step {
	n := len(members)
	if n == 1 {
		return nil
	}
	if n <= networkRadix || n <= mappedRadix && !slices.ContainsFunc(members, func(m int) bool { return domains[m] != domains[me] }) {
		return []Step{{stageExchange, slices.DeleteFunc(slices.Clone(members), func(m int) bool { return m == me }), members}}
	}
	var groups [][]int
	open := map[int]int{}
	for _, m := range members {
		g, ok := open[domains[m]]
		if !ok || len(groups[g]) == mappedRadix {
			g, groups = len(groups), append(groups, nil)
			open[domains[m]] = g
		}
		groups[g] = append(groups[g], m)
	}
	if len(groups) < len(members) {
		return led(groups, me, func(leaders []int) []Step { return schedule(leaders, me, domains) })
	}
	// Recursive doubling, among the greatest power of two.
	power := 1
	for 2*power <= len(members) {
		power *= 2
	}
	for i, m := range members[power:] {
		groups[i] = append(groups[i], m)
	}
	return led(groups[:power], me, func(leaders []int) (steps []Step) {
		for i, bit := slices.Index(leaders, me), 1; bit < power; bit *= 2 {
			steps = append(steps, Step{stageExchange + len(steps), []int{leaders[i^bit]}, []int{leaders[i&^bit], leaders[i|bit]}})
		}
		return steps
	})
}

// led has the first of each group hear the rest, sync with the other leaders, and pass on the result.
func led(groups [][]int, me int, amongLeaders func(leaders []int) []Step) []Step {
	var leaders, mine []int
	for _, group := range groups {
		leaders = append(leaders, group[0])
		if slices.Contains(group, me) {
			mine = group
		}
	}
	switch {
	case mine[0] != me:
		return []Step{{Stage: stageUp, To: mine[:1]}, {Stage: stageDown, From: mine[:1]}}
	case len(mine) == 1:
		return amongLeaders(leaders)
	}
	steps := append([]Step{{Stage: stageUp, From: mine}}, amongLeaders(leaders)...)
	if last := &steps[len(steps)-1]; last.Stage == stageDown && last.To != nil {
		last.To = slices.Concat(last.To, mine[1:])
		return steps
	}
	return append(steps, Step{Stage: stageDown, To: mine[1:]})
}
