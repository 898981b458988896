package stream_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"

	"github.com/warprail/warprail/internal/core/stream"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestMessageThatIsNeverMatched(t *testing.T) {
	cfg, _ := OverReorder(Small(), reorder.Options{})
	cfg.Timeout = 500 * time.Millisecond
	done := NewBarrier(3)
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		defer done()
		word := shmem.Slice(make([]uint64, 1))
		if pe.Rank() == 2 {
			Check(pe.Close())
		}
		if pe.Rank() != 0 {
			return
		}
		ExpectError(RunList(t, pe, shmem.Receive(2, word), shmem.Complete()), shmem.ErrPeerLost, 2)
		err := RunList(t, pe, shmem.Send(1, word), shmem.Complete())
		Expect(errors.Is(err, shmem.ErrTimeout) && strings.Contains(err.Error(), "send of 8 bytes to PE 1"), "error %v", err)
		err = RunList(t, pe, shmem.Send(1, word), shmem.Complete())
		ExpectError(err, shmem.ErrTimeout, -1)
		stream.AwaitIdle(Core(pe))
		_ = pe.Quiet(t.Context()) // either send may outlast the wait for it
	})
}

func TestHeldResponseLeavesWithoutAnotherCall(t *testing.T) {
	cfg, _ := OverReorder(Small(), reorder.Options{})
	completed := NewBarrier(2)
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		defer completed()
		word := []uint64{uint64(7 * pe.Rank())}
		stream.ExpectReplies(Core(pe), 1-pe.Rank())
		Check(RunList(t, pe, []shmem.Descriptor{shmem.Receive(1, shmem.Slice(word)), shmem.Send(0, shmem.Slice(word))}[pe.Rank()], shmem.Complete()))
		ExpectEqual("the message", word, []uint64{7})
	})
}
