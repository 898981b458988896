package channel

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// Notices and credits arrive in any order, and the numbers cross their wrap.
func TestATallyCountsOnlyWritesThatHaveLandedWhole(t *testing.T) {
	type notice struct {
		number uint64
		all    int
	}
	rapid.Check(t, func(t *rapid.T) {
		origin, target := NewConn(limits), NewConn(limits)
		const first, writes = 1<<32 - 20, 60
		origin.Writer.posted, origin.Writer.credited, target.Tally.landed, target.Tally.credited = first, first, first, first
		var notices []notice
		var credits []wire.Header
		for target.Tally.landed < first+writes {
			action, w := rapid.IntRange(0, 2).Draw(t, "action"), &origin.Writer
			switch mayPost := w.HasCredit() && w.Count() < first+writes; {
			case mayPost && (action == 0 || len(notices) == 0):
				all := rapid.IntRange(1, 4).Draw(t, "fragments")
				notices = append(notices, slices.Repeat([]notice{{w.Count(), all}}, all)...)
				w.Posted()
			case len(credits) > 0 && (action == 1 || len(notices) == 0):
				i := rapid.IntRange(0, len(credits)-1).Draw(t, "credit")
				origin.Heard(&credits[i], 0)
				credits = slices.Delete(credits, i, i+1)
			case len(notices) > 0:
				i := rapid.IntRange(0, len(notices)-1).Draw(t, "notice")
				if err := target.Tally.Notice(uint32(notices[i].number%(1<<NumberBits)), notices[i].all); err != nil {
					t.Fatal(err)
				}
				notices = slices.Delete(notices, i, i+1)
			default:
				t.Fatalf("stuck after %d writes", w.Count()-first)
			}
			if target.Tally.OwesCredit() {
				credits = append(credits, target.Header(wire.Host, wire.Credit))
				target.Posted(&credits[len(credits)-1], 0)
			}
			want := w.Count()
			for _, n := range notices {
				want = min(want, n.number)
			}
			if got := target.Arrived()[wire.Writes]; got != want {
				t.Fatalf("the count is %d, want %d", got-first, want-first)
			}
		}
	})
}

func TestAWriteBeyondItsCreditIsRefused(t *testing.T) {
	c := NewConn(limits)
	if err := c.Tally.Notice(limits.Writes, 1); err == nil || c.Tally.landed != 0 {
		t.Errorf("got %v, and a count of %d", err, c.Tally.landed)
	}
}
