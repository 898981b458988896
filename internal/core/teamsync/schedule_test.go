package teamsync

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/mem/ipc"
)

// knowledge is the messages that a member has combined, and a hash of the way in which it did.
type knowledge struct{ messages, sum, shape uint64 }

func (k knowledge) with(l knowledge) knowledge {
	return knowledge{k.messages + l.messages, k.sum + l.sum, (bits.RotateLeft64(k.shape, 17) ^ l.shape) * 0x9e3779b97f4a7c15}
}

// rehearse runs a sync round, and checks that all members end alike, with each message once.
func rehearse(members, domains []int) error {
	type envelope struct{ from, to, stage int }
	mail, known, steps := map[envelope]knowledge{}, map[int]knowledge{}, map[int][]Step{}
	var want knowledge
	for _, m := range members {
		known[m], steps[m] = knowledge{1, uint64(m*m*m + 1), uint64(m + 1)}, schedule(members, m, domains)
		want = want.with(known[m])
		var stages []int
		for _, h := range steps[m] {
			if len(h.To) > 0 && (slices.Contains(stages, h.Stage) || h.Stage >= ipc.Stages) {
				return fmt.Errorf("member %d has no box for stage %d", m, h.Stage)
			} else if len(h.To) > 0 {
				stages = append(stages, h.Stage)
			}
		}
	}
	for range 4 * bits.Len(uint(len(members))) {
		for _, m := range members {
			if len(steps[m]) == 0 {
				continue
			}
			h, heard := steps[m][0], known[m]
			for _, to := range append([]int{m}, h.To...) {
				mail[envelope{m, to, h.Stage}] = known[m]
			}
			if slices.ContainsFunc(h.From, func(from int) bool { return mail[envelope{from, m, h.Stage}].messages == 0 }) {
				continue
			}
			for i, from := range h.From {
				if i == 0 {
					heard = mail[envelope{from, m, h.Stage}]
				} else {
					heard = heard.with(mail[envelope{from, m, h.Stage}])
				}
			}
			known[m], steps[m] = heard, steps[m][1:]
		}
	}
	for _, m := range members {
		want.shape = known[members[0]].shape
		if len(steps[m]) > 0 || known[m] != want {
			return fmt.Errorf("member %d has %d steps left and knows %v, want %v", m, len(steps[m]), known[m], want)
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

func TestRoundsCombineEachMessageOnceAndAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 70).Draw(t, "PEs")
		domains := rapid.SliceOfN(rapid.IntRange(0, rapid.IntRange(0, 4*n).Draw(t, "hosts")), n, n).Draw(t, "P2P domains")
		members := rapid.Permutation(upTo(n)).Draw(t, "order")[rapid.IntRange(0, n-1).Draw(t, "left out"):]
		if err := rehearse(members, domains); err != nil {
			t.Fatal(err)
		}
	})
	if err := rehearse(upTo(300), make([]int, 300)); err != nil {
		t.Error(err)
	}
}

func TestTheLargestTeamSyncsInTwelveSteps(t *testing.T) {
	steps := schedule(upTo(4096), 77, upTo(4096))
	if len(steps) != 12 || steps[11].Stage >= ipc.Stages {
		t.Errorf("the steps are %v", steps)
	}
}
