package stream

import "github.com/warprail/warprail/internal/core"

// AwaitIdle returns once the PE has no message under way.
func AwaitIdle(pe *core.PE) { stateOf(pe).messages.awaitIdle() }
