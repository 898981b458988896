package proxy

import (
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// PutValue is the quick way for a checked put of the low size bytes of value, amid a burst, to a PE that is not
// mapped. It returns false, having done nothing, if the put needs more than a place in a message.
func (e *Engine) PutValue(rank int, to, value, size uint64) bool {
	if e.Mapped(rank) != nil || !e.Loop.EnterBurst(eagerCalls) {
		return false
	}
	p := e.RMA.Find(rank)
	admitted := p != nil && !e.Shared.HasError.Load() && p.Err() == nil
	if admitted && (size != 8 || !p.ContinueWords(to, value)) {
		admitted = p.AdmitValue(to, value, size)
		if p.Load(channelTo(to)).Unstarted > 1 {
			stepper{e}.Step()
		}
	}
	e.noteIssued()
	e.Loop.CountCall()
	e.Loop.Unlock()
	return admitted
}

// channelTo is the channel of the records for a heap address.
func channelTo(address uint64) wire.Channel {
	if rma.OnDevice(address) {
		return wire.Device
	}
	return wire.Host
}

// eagerCalls is how many operations in a row are sent at once. Later ones are packed together.
const eagerCalls = 2

// send starts the work that a call has queued for the heap of that address, unless more is likely to join it in
// its message. packed says that it went into a message.
func (e *Engine) send(p *rma.Peer, address uint64, packed bool) {
	switch {
	case e.Loop.CountCall() <= eagerCalls:
		e.RMA.Flush()
	case !packed || p.Load(channelTo(address)).Unstarted > 1:
		stepper{e}.Step()
	case e.commands.Host.Head != nil && !e.Shared.Packing.Load():
		e.Shared.Packing.Store(true)
	}
}

// drainHostQueue admits what it can of the host queue, and reports whether there was anything. If not, the C
// library's burst is over.
func (e *Engine) drainHostQueue() bool {
	worked := e.commands.DrainHost()
	if !worked && e.Shared.Packing.Load() {
		e.Shared.Packing.Store(false)
	}
	return worked
}
