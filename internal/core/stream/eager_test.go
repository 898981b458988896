package stream

import "testing"

func TestWrongGuessesOfAReplyAreRare(t *testing.T) {
	for _, run := range []int{0, 1, guessCost - 1, guessCost, guessCost + 1, 3 * guessCost} {
		var p replyPattern
		held, right, wrong := false, 0, 0
		for i := range 20 * (run + 1) { // runs of prompt replies, each followed by none
			replied := i%(run+1) != run
			p.replied.Store(replied)
			if held && replied {
				right++
			} else if held {
				wrong++
			}
			held = p.expectsReply()
		}
		if wrong*guessCost > 20*run || run > guessCost && right == 0 {
			t.Errorf("in runs of %d replies, %d guesses were right and %d wrong", run, right, wrong)
		}
	}
}
