package wire

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAnAwaitHoldsUntilItsCountIsReached(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := Sequence(rapid.IntRange(0, Sequences-1).Draw(t, "sequence"))
		count := rapid.Uint64Range(0, 8).Draw(t, "laps")<<countBits + rapid.Uint64Range(1<<countBits-1000, 1<<countBits+1000).Draw(t, "count")
		lead := rapid.Int64Range(-1<<30, 1<<30).Draw(t, "lead")
		var counts Counts
		counts[s] = count + uint64(lead)
		records := make(Records, 2*RecordSize)
		PutAwait(records, s, count)
		rest, satisfied := records.PastAwaits(&counts)
		if satisfied != (lead >= 0) || satisfied && len(rest) != RecordSize {
			t.Fatalf("satisfied: %v, with %d bytes left", satisfied, len(rest))
		}
	})
}
