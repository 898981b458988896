package channel

import (
	"time"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// A peer's process can be in touch with the job while the fabric no longer reaches it, and a fabric
// need not say so. So a peer that has been silent for a tick is pinged, and its proxy answers however
// busy its callers are. Ticks are counted, not timed, so that a PE which was itself suspended blames
// nobody.
//
// On a busy link the ping and its answer can queue behind transfers for any length of time, and only
// the transfers' origin sees them advance. So an origin sends keepalives unasked while they do, and a PE
// that still hears nothing inquires outside the fabric before it gives a peer up.
const (
	// Ticks is the number of ticks in the peer timeout.
	Ticks = 8
	// LastTick is the longest silence. It is well past the peer timeout, so that a paused PE is left to the
	// job's membership, whose finding all PEs share.
	LastTick = 14
	// InquiryTicks is the time between inquiries, which start at firstInquiry.
	InquiryTicks, firstInquiry = 3, 6
)

// Action is what a tick calls for, beside the keepalives that Due asks for.
type Action uint8

// The actions.
const (
	Wait    Action = iota
	Inquire        // ask outside the fabric whether the peer's transfers advance
	GiveUp         // the peer is lost
)

// Keepalive tells a live peer from a lost one.
type Keepalive struct {
	silence    int  // ticks since the peer's last sign of life
	ping, pong bool // a sign of life is to be asked for; or given
	advanced   bool // a transfer has, since the last tick
	advancedAt time.Duration
}

// Ping has the peer asked for a sign of life.
func (k *Keepalive) Ping() { k.ping = true }

// Due returns the flags of the keepalive that is to be sent, if one is.
func (k *Keepalive) Due() (flags wire.Flags, due bool) {
	if k.ping {
		return wire.Ping, true
	}
	return 0, k.pong
}

func (k *Keepalive) posted(flags wire.Flags) {
	k.pong = false
	k.ping = k.ping && flags&wire.Ping == 0
}

func (k *Keepalive) heard(flags wire.Flags) {
	k.silence = 0
	k.pong = k.pong || flags&wire.Ping != 0
}

// Advance notes that a transfer with the peer has advanced.
func (k *Keepalive) Advance() { k.advanced = true }

// Advanced reports whether Advance has been called since the last tick.
func (k *Keepalive) Advanced() bool { return k.advanced }

// AdvancedAt is the time of the last tick that followed an Advance, or zero.
func (k *Keepalive) AdvancedAt() time.Duration { return k.advancedAt }

// Vouch takes the peer's own word that a transfer advanced that many ticks ago.
func (k *Keepalive) Vouch(ticksAgo int) { k.silence = min(k.silence, ticksAgo+1) }

// Silence is the number of whole ticks for which the peer has given no sign of life.
func (k *Keepalive) Silence() int { return max(k.silence-1, 0) }

// Tick counts one tick.
func (k *Keepalive) Tick(now time.Duration) Action {
	if k.advanced {
		k.advanced, k.advancedAt = false, now
		k.silence, k.pong = 0, true
	}
	k.silence++
	if k.silence > LastTick {
		return GiveUp
	}
	k.ping = k.ping || k.silence > 1
	if k.silence >= firstInquiry && (k.silence-firstInquiry)%InquiryTicks == 0 {
		return Inquire
	}
	return Wait
}
