package proxy

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/mem/ipc"
)

// knowledge is the votes that a member has combined, and a hash of the way in which it did.
type knowledge struct{ votes, sum, shape uint64 }

func (k knowledge) with(l knowledge) knowledge {
	return knowledge{k.votes + l.votes, k.sum + l.sum, (bits.RotateLeft64(k.shape, 17) ^ l.shape) * 0x9e3779b97f4a7c15}
}

// rehearse runs a meeting, and checks that all members end alike, with each vote once.
func rehearse(members, islands []int) error {
	type letter struct{ from, to, stage int }
	mail, known, hops := map[letter]knowledge{}, map[int]knowledge{}, map[int][]hop{}
	var want knowledge
	for _, m := range members {
		known[m], hops[m] = knowledge{1, uint64(m*m*m + 1), uint64(m + 1)}, schedule(members, m, islands)
		want = want.with(known[m])
		var stages []int
		for _, h := range hops[m] {
			if len(h.to) > 0 && (slices.Contains(stages, h.stage) || h.stage >= ipc.Stages) {
				return fmt.Errorf("member %d has no box for stage %d", m, h.stage)
			} else if len(h.to) > 0 {
				stages = append(stages, h.stage)
			}
		}
	}
	for range 4 * bits.Len(uint(len(members))) {
		for _, m := range members {
			if len(hops[m]) == 0 {
				continue
			}
			h, heard := hops[m][0], known[m]
			for _, to := range append([]int{m}, h.to...) {
				mail[letter{m, to, h.stage}] = known[m]
			}
			if slices.ContainsFunc(h.from, func(from int) bool { return mail[letter{from, m, h.stage}].votes == 0 }) {
				continue
			}
			for i, from := range h.from {
				if i == 0 {
					heard = mail[letter{from, m, h.stage}]
				} else {
					heard = heard.with(mail[letter{from, m, h.stage}])
				}
			}
			known[m], hops[m] = heard, hops[m][1:]
		}
	}
	for _, m := range members {
		if want.shape = known[members[0]].shape; len(hops[m]) > 0 || known[m] != want {
			return fmt.Errorf("member %d has %d steps left and knows %v, want %v", m, len(hops[m]), known[m], want)
		}
	}
	return nil
}

func upTo(n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = i
	}
	return s
}

func TestMeetingsCombineEachVoteOnceAndAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 70).Draw(t, "PEs")
		islands := rapid.SliceOfN(rapid.IntRange(0, rapid.IntRange(0, 4*n).Draw(t, "hosts")), n, n).Draw(t, "islands")
		members := rapid.Permutation(upTo(n)).Draw(t, "order")[rapid.IntRange(0, n-1).Draw(t, "left out"):]
		if err := rehearse(members, islands); err != nil {
			t.Fatal(err)
		}
	})
	if err := rehearse(upTo(300), make([]int, 300)); err != nil {
		t.Error(err)
	}
}

func TestTheLargestTeamMeetsInTwelveSteps(t *testing.T) {
	hops := schedule(upTo(4096), 77, upTo(4096))
	if len(hops) != 12 || hops[11].stage >= ipc.Stages {
		t.Errorf("the steps are %v", hops)
	}
}
