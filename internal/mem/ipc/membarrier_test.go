package ipc

import (
	"bytes"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

const coldBytes = 32 << 20

// storeThenLook is a put of the C library: plain stores, and a look at the parked word with no fence
// in between. The stores to cold pages keep the last one waiting.
//
//go:norace
//go:noinline
func storeThenLook(cold []byte, word *uint64, value uint64, d *ControlBlock) (parked bool) {
	for i := range uint64(16) {
		cold[(value*16+i)*4160%coldBytes] = 1
	}
	*word = value
	return d.words.Parked.Load()
}

// In each round a writer and a sleeper start together, and one of them must see the other.
func TestNoWakeUpIsLostBehindAPlainStore(t *testing.T) {
	d := &ControlBlock{words: new(controlWords)}
	d.FencePeers()
	if !d.FencesPeers() || !AcceptFences() {
		testenv.Need(t, "membarrier", fmt.Errorf("%w: the kernel refuses an expedited membarrier", errs.ErrNotSupported))
	}
	const rounds = 20000
	var shared struct {
		word            uint64
		_               [128]byte
		started, stored atomic.Uint64
		woke            atomic.Bool
	}
	cold := bytes.Repeat([]byte{1}, coldBytes)
	await := func(counter *atomic.Uint64, round uint64) {
		for spins := 0; counter.Load() != round; spins++ {
			if spins > 1000 {
				runtime.Gosched()
			}
		}
	}
	go func() {
		for round := uint64(1); round <= rounds; round++ {
			await(&shared.started, round)
			shared.woke.Store(storeThenLook(cold, &shared.word, round, d))
			shared.stored.Store(round)
		}
	}()
	lost := 0
	for round := uint64(1); round <= rounds; round++ {
		d.words.Parked.Store(false)
		shared.started.Store(round)
		for range round % 1024 { // sweeps the sleeper's start across the writer's
			shared.started.Load()
		}
		d.Arm()
		saw := atomic.LoadUint64(&shared.word) == round
		await(&shared.stored, round)
		if !saw && !shared.woke.Load() {
			lost++
		}
	}
	if lost != 0 {
		t.Errorf("in %d of %d rounds the sleeper missed the store, and the writer the sleeper", lost, rounds)
	}
}
