package shmem

import (
	"fmt"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
)

func TestConcurrentKernelCollectivesNameAClosedMember(t *testing.T) {
	const pes, closer = 6, 2 // PEs 1 and 5 await no flag of the closer's
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		for _, closesFirst := range []bool{true, false} {
			allocated, halfway, ended := kernelMeeting(pes), kernelMeeting(pes), kernelMeeting(pes-1)
			m.run(t, pes, cfg(), func(pe *PE) {
				word := must(Alloc[uint64](t.Context(), pe, 1, Device))
				allocated()
				switch {
				case pe.Rank() == closer && closesFirst:
					check(pe.Close())
					halfway()
					return
				case pe.Rank() == closer:
					halfway()
					check(pe.Close())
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
				expect(status() == int32(ring.PeerLost), "the status is %d", status())
				ended()
				err := pe.Acknowledge()
				expectError(err, ErrPeerLost, closer)
				kernelExpectText(err, "it has closed")
			})
		}
	})
}

func TestConcurrentKernelMembersMayCloseOnceTheyHaveFinished(t *testing.T) {
	const pes = 5
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		for range 4 {
			m.run(t, pes, cfg(), func(pe *PE) {
				word := must(Alloc[uint64](t.Context(), pe, 1, Device))
				check(word.CopyIn(0, []uint64{1}))
				m.expectStatus(ring.OK, "add_up", pe.Context(), word)
				expectEqual("the sum", contents(word), []uint64{pes})
				check(pe.Close())
			})
		}
	})
}

func TestConcurrentKernelWaitEndsWhenTheLastPeerCloses(t *testing.T) {
	kernelFailuresEverywhere(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		allocated, firstClosed := kernelMeeting(3), kernelMeeting(3)
		m.run(t, 3, cfg(), func(pe *PE) {
			word := must(Alloc[uint64](t.Context(), pe, 1, Device))
			allocated()
			if pe.Rank() == 2 {
				check(pe.Close())
			}
			firstClosed()
			switch pe.Rank() {
			case 0:
				m.expectStatus(ring.OK, "wait_for", pe.Context(), word, uint64(1))
				m.expectStatus(ring.PeerLost, "wait_for", pe.Context(), word, uint64(2))
				err := pe.Acknowledge()
				expectError(err, ErrPeerLost, -1)
				kernelExpectText(err, "for 2, saw 1", "PE 1: peer lost: it has closed", "PE 2: peer lost: it has closed")
				m.expectStatus(ring.OK, "wait_for", pe.Context(), word, uint64(1))
			case 1: // while it is open the wait goes on, and its last put counts
				time.Sleep(ring.IsolationTime * 3 / 2)
				check(word.P(0, 0, 1))
				check(pe.Close())
			}
		})
	})
}

func TestConcurrentKernelWaitsForItsOwnHost(t *testing.T) {
	kernelFailuresEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("in a job of one", func(t *testing.T) {
			m.run(t, 1, m.mapped(), func(pe *PE) {
				word := must(Alloc[uint64](t.Context(), pe, 1, Device))
				status := m.startForResult("wait_for", pe.Context(), word, uint64(1))
				time.Sleep(ring.IsolationTime * 3 / 2)
				check(word.P(0, 0, 1))
				expect(status() == 0, "the status is %d", status())
			})
		})
		t.Run("which works on after its peer has closed", func(t *testing.T) {
			var pause error
			allocated, closed := kernelMeeting(2), kernelMeeting(2)
			m.run(t, 2, m.hostile(), func(pe *PE) {
				words := must(Alloc[uint64](t.Context(), pe, 2, Device))
				allocated()
				if pe.Rank() == 1 {
					check(pe.Close())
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
					check(words.P(0, 0, value))
					if gap := time.Since(last); gap > ring.IsolationTime/3 {
						pause = fmt.Errorf("the host was kept from working for %v", gap)
					}
					last = time.Now()
				}
				expect(status() == 0 || pause != nil, "the status is %d", status())
				if status() != 0 {
					expectError(pe.Acknowledge(), ErrPeerLost, 1)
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
		closed, done := kernelMeeting(4), kernelMeeting(3)
		m.run(t, 4, m.hostile(), func(pe *PE) {
			words := must(Alloc[uint64](t.Context(), pe, 2, Device))
			if pe.Rank() == 3 {
				defer closed()
				check(pe.Close())
				return
			}
			closed()
			defer done()
			for pe.engine.Gone(3) == nil {
				time.Sleep(time.Millisecond)
			}
			if pe.Rank() == 0 {
				m.startForResult("put_page", pe.Context(), words, int32(3))()
				expectError(pe.Quiet(t.Context()), ErrPeerLost, 3)
			}
			m.expectStatus(ring.PeerLost, "synchronise", pe.Context())
			expectError(pe.Acknowledge(), ErrPeerLost, 3)
		})
	})
}
