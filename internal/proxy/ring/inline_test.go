package ring

import (
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config"
)

func TestChecksumFitsOnlyTheWholeBatch(t *testing.T) {
	t.Run("standin", func(t *testing.T) { checksumFits(t, onStandIn(t, config.QueuePinned)) })
	t.Run("gpu", func(t *testing.T) { checksumFits(t, onGPU(t, config.QueuePinned)) })
}

func checksumFits(t *testing.T, r rig) {
	const lease = 7
	m := r.InlineDelivery()
	fits := func(lease uint64) bool {
		runKernel(t, r, time.Minute, "checksum", 1, lease)
		defer r.discard()
		return *m.slot(2) == Slot{Value: r.Peek(1)[0].Value}
	}
	m.state.state = lease << 32
	for stores := range uint64(inlineStores) {
		var batch InlineBatch
		for i := range stores + 1 {
			batch.Store(8*i, 100+i, 8, true, false)
		}
		if !m.LeaseOpen() {
			t.Fatal("the lease is not open")
		}
		m.Post(&batch)
		if batch.n == inlineStores {
			if m.slot(2).Value != 102 {
				t.Errorf("a full batch ends in %+v", *m.slot(2))
			}
			continue
		}
		if !fits(lease) || fits(lease+2) {
			t.Errorf("the checksum of %d stores does not tell its lease from the next", batch.n)
		}
		for i, word := range []*uint64{&m.slot(0).Header, &m.slot(0).Value, &m.slot(1).Header, &m.slot(1).Value} {
			*word ^= 1 << 63
			if fits(lease) {
				t.Errorf("the checksum of %d stores fits with word %d changed", batch.n, i)
			}
			*word ^= 1 << 63
		}
		m.Applied()
		if fits(lease) {
			t.Errorf("the checksum of %d stores outlasts its batch", batch.n)
		}
	}
}
