package core

import "testing"

func TestComparisons(t *testing.T) {
	truth := map[Cmp][3]bool{ // for a word that is under, at and over the value
		Equal: {false, true, false}, NotEqual: {true, false, true}, Greater: {false, false, true},
		GreaterEqual: {false, true, true}, Less: {true, false, false}, LessEqual: {true, true, false},
	}
	for cmp, want := range truth {
		signed, unsigned := comparison{cmp: cmp, signed: true}, comparison{cmp: cmp}
		if got := [3]bool{signed.accepts(4, 5), signed.accepts(5, 5), unsigned.accepts(1<<63, 5)}; got != want {
			t.Errorf("%v gives %v, want %v", cmp, got, want)
		}
	}
}
