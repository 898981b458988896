package proxy

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/warprail/warprail/internal/config/logs"
)

// gate keeps out the messages of strangers. Anyone may reach a fabric endpoint, such as a process of an
// earlier job whose peer had the same address. So each PE draws a random cookie, gives it only to the
// members of its job, and takes only messages that start with it. A cookie opens one PE, so whoever takes
// over the address of a PE that is gone learns nothing of use from the messages still sent there.
type gate struct {
	cookie  uint64
	dropped uint64 // messages
	warned  bool
}

func newGate() gate {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return gate{cookie: binary.LittleEndian.Uint64(random[:])}
}

// discardStray counts a message that no member of the job has sent, and logs the first.
func (e *Engine) discardStray() {
	e.gate.dropped++
	if !e.gate.warned {
		e.gate.warned = true
		logs.For(e.cfg.Logger, logs.Transport).Warn("dropping fabric messages from outside the job; a process of an earlier job may still be running")
	}
}

// Dropped counts the messages that were malformed, cut short, or not from a current member of the job.
func (e *Engine) Dropped() uint64 {
	e.lock()
	defer e.mu.Unlock()
	return e.gate.dropped
}
