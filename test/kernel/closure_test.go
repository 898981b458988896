package kernel_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestConcurrentKernelCollectivesNameAClosedMember(t *testing.T) {
	const pes, closer = 6, 2 // PEs 1 and 5 await no flag of the closer's
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		for _, closesFirst := range []bool{true, false} {
			allocated, halfway, ended := NewBarrier(pes), NewBarrier(pes), NewBarrier(pes-1)
			m.Run(t, pes, cfg(), func(pe *shmem.PE) {
				word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
				allocated()
				switch {
				case pe.Rank() == closer && closesFirst:
					Check(pe.Close())
					halfway()
					return
				case pe.Rank() == closer:
					halfway()
					Check(pe.Close())
					return
				}
				var status func() int32
				if closesFirst {
					halfway()
					status = m.startForResult("add_up", pe.Context(), word)
				} else {
					status = m.startForResult("synchronise", pe.Context())
					halfway()
				}
				Expect(status() == int32(ring.PeerLost), "the status is %d", status())
				ended()
				err := pe.Acknowledge()
				ExpectError(err, shmem.ErrPeerLost, closer)
				// A send can meet the closed endpoint before the closer's notice arrives, and then has the transport's words.
				if !strings.Contains(err.Error(), "endpoint 2 was closed") {
					ExpectText(err, "it has closed")
				}
			})
		}
	})
}

func TestConcurrentKernelMembersMayCloseOnceTheyHaveFinished(t *testing.T) {
	const pes = 5
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		for range 4 {
			m.Run(t, pes, cfg(), func(pe *shmem.PE) {
				word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
				Check(word.CopyIn(0, []uint64{1}))
				m.expectStatus(ring.OK, "add_up", pe.Context(), word)
				ExpectEqual("the sum", Contents(word), []uint64{pes})
				Check(pe.Close())
			})
		}
	})
}

func TestConcurrentKernelWaitEndsWhenTheLastPeerCloses(t *testing.T) {
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		allocated, firstClosed := NewBarrier(3), NewBarrier(3)
		m.Run(t, 3, cfg(), func(pe *shmem.PE) {
			word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
			allocated()
			if pe.Rank() == 2 {
				Check(pe.Close())
			}
			firstClosed()
			switch pe.Rank() {
			case 0:
				m.expectStatus(ring.OK, "wait_for", pe.Context(), word, uint64(1))
				m.expectStatus(ring.PeerLost, "wait_for", pe.Context(), word, uint64(2))
				err := pe.Acknowledge()
				ExpectError(err, shmem.ErrPeerLost, -1)
				ExpectText(err, "for 2, saw 1", "PE 1: peer lost: it has closed", "PE 2: peer lost: it has closed")
				m.expectStatus(ring.OK, "wait_for", pe.Context(), word, uint64(1))
			case 1: // while it is open the wait goes on, and its last put counts
				time.Sleep(ring.IsolationTime * 3 / 2)
				Check(word.P(0, 0, 1))
				Check(pe.Close())
			}
		})
	})
}

func TestConcurrentKernelWaitsForItsOwnHost(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("in a job of one", func(t *testing.T) {
			m.Run(t, 1, m.Mapped(), func(pe *shmem.PE) {
				word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
				status := m.startForResult("wait_for", pe.Context(), word, uint64(1))
				time.Sleep(ring.IsolationTime * 3 / 2)
				Check(word.P(0, 0, 1))
				Expect(status() == 0, "the status is %d", status())
			})
		})
		t.Run("which works on after its peer has closed", func(t *testing.T) {
			var pause error
			allocated, closed := NewBarrier(2), NewBarrier(2)
			m.Run(t, 2, m.Hostile(), func(pe *shmem.PE) {
				words := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device))
				allocated()
				if pe.Rank() == 1 {
					Check(pe.Close())
					closed()
					return
				}
				closed()
				start := time.Now()
				status := m.startForResult("wait_for", pe.Context(), words, uint64(1))
				for last, value := start, uint64(0); value == 0; time.Sleep(time.Millisecond) {
					if time.Since(start) > ring.IsolationTime*3/2 {
						value = 1
					}
					Check(words.P(0, 0, value))
					if gap := time.Since(last); gap > ring.IsolationTime/3 {
						pause = fmt.Errorf("the host was kept from working for %v", gap)
					}
					last = time.Now()
				}
				Expect(status() == 0 || pause != nil, "the status is %d", status())
				if status() != 0 {
					ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
				}
			})
			if pause != nil {
				t.Skip(pause)
			}
		})
	})
}

func TestConcurrentKernelThatHasPutToAClosedMemberEndsTheCollectiveForAll(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		closed, done := NewBarrier(4), NewBarrier(3)
		m.Run(t, 4, m.Hostile(), func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device))
			if pe.Rank() == 3 {
				defer closed()
				Check(pe.Close())
				return
			}
			closed()
			defer done()
			for Core(pe).Engine().Peers.Gone(3) == nil {
				time.Sleep(time.Millisecond)
			}
			if pe.Rank() == 0 {
				m.startForResult("put_page", pe.Context(), words, int32(3))()
				ExpectError(pe.Quiet(t.Context()), shmem.ErrPeerLost, 3)
			}
			m.expectStatus(ring.PeerLost, "synchronise", pe.Context())
			ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 3)
		})
	})
}
