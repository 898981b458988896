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
	mail, m := &r.state.mail, r.Mailbox()
	fits := func(lease uint64) bool {
		play(t, r, time.Minute, "seal", 1, lease)
		defer r.discard()
		return mail[2][0] == Slot{Value: r.Peek(1)[0].Value}
	}
	r.state.mailState = lease << 32
	for stores := range uint64(mailSlots) {
		var letter Letter
		for i := range stores + 1 {
			letter.Store(8*i, 100+i, 8, true, false)
		}
		if !m.Listening() {
			t.Fatal("the lease is not open")
		}
		if m.Post(&letter); letter.n == mailSlots {
			if mail[2][0].Value != 102 {
				t.Errorf("a full letter ends in %+v", mail[2][0])
			}
			continue
		}
		if !fits(lease) || fits(lease+2) {
			t.Errorf("the seal of %d stores does not tell its lease from the next", letter.n)
		}
		for i, word := range []*uint64{&mail[0][0].Header, &mail[0][0].Value, &mail[1][0].Header, &mail[1][0].Value} {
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
