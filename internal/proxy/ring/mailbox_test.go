package ring

import (
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config"
)

func TestSealFitsOnlyTheWholeLetter(t *testing.T) {
	t.Run("standin", func(t *testing.T) { sealFits(t, onStandIn(t, config.QueuePinned)) })
	t.Run("gpu", func(t *testing.T) { sealFits(t, onGPU(t, config.QueuePinned)) })
}

func sealFits(t *testing.T, r rig) {
	const lease = 7
	m := r.Mailbox()
	fits := func(lease uint64) bool {
		play(t, r, time.Minute, "seal", 1, lease)
		defer r.discard()
		return *m.slot(2) == Slot{Value: r.Peek(1)[0].Value}
	}
	m.state.state = lease << 32
	for stores := range uint64(mailSlots) {
		var letter Letter
		for i := range stores + 1 {
			letter.Store(8*i, 100+i, 8, true, false)
		}
		if !m.Listening() {
			t.Fatal("the lease is not open")
		}
		if m.Post(&letter); letter.n == mailSlots {
			if m.slot(2).Value != 102 {
				t.Errorf("a full letter ends in %+v", *m.slot(2))
			}
			continue
		}
		if !fits(lease) || fits(lease+2) {
			t.Errorf("the seal of %d stores does not tell its lease from the next", letter.n)
		}
		for i, word := range []*uint64{&m.slot(0).Header, &m.slot(0).Value, &m.slot(1).Header, &m.slot(1).Value} {
			if *word ^= 1 << 63; fits(lease) {
				t.Errorf("the seal of %d stores fits with word %d changed", letter.n, i)
			}
			*word ^= 1 << 63
		}
		if m.Applied(); fits(lease) {
			t.Errorf("the seal of %d stores outlasts its letter", letter.n)
		}
	}
}
