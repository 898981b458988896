package stream

import "github.com/warprail/warprail/internal/core"

// AwaitIdle returns once the PE has no message under way.
func AwaitIdle(pe *core.PE) { stateOf(pe).messages.awaitIdle() }

// ExpectReplies has the PE hold its next response to the PE with that rank, as after a run of prompt replies.
func ExpectReplies(pe *core.PE, rank int) {
	st := stateOf(pe)
	st.messages.mu.Lock()
	defer st.messages.mu.Unlock()
	replies := &st.queue(direction{rank: rank}).replies
	replies.credit = 2 * guessCost
	replies.replied.Store(true)
}
