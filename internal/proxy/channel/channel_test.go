package channel

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/proxy/wire"
)

var limits = Limits{Window: 1024, Message: 256, Unacked: 16, Writes: 8}

type message struct {
	header  wire.Header
	records []byte
}

// Two connections exchange messages that arrive in any order. The records must come out as they went
// in, and once the sender wants it, all must be acknowledged with no more than it asks for.
func TestRecordsArriveInOrderAndAreAcknowledged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		origin, target := NewConn(limits), NewConn(limits)
		sender, receiver := &origin.Send[wire.Host], &target.Receive[wire.Host]
		lengths := rapid.SliceOfN(rapid.IntRange(1, 28), 1, 80).Draw(t, "words")
		sender.Want(uint64(len(lengths)))
		var out, back []message
		var sent, got []byte
		post := func(c *Conn, to *[]message, flags wire.Flags, records []byte) {
			h := c.Header(wire.Host, flags)
			c.Posted(&h, len(records))
			*to = append(*to, message{h, records})
		}
		take := func(from *[]message) message {
			i := rapid.IntRange(0, len(*from)-1).Draw(t, "arrival")
			m := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return m
		}
		for next, acked := 0, 0; acked < len(lengths); {
			canSend := next < len(lengths) && sender.HasRoom(8*lengths[next])
			switch {
			case canSend && (len(out)+len(back) == 0 || rapid.Bool().Draw(t, "send")):
				records := bytes.Repeat([]byte{byte(next)}, 8*lengths[next])
				var flags wire.Flags
				if sender.ShouldAsk(len(records), next == len(lengths)-1) {
					flags = wire.WantAck
				}
				post(&origin, &out, flags, records)
				sent = append(sent, records...)
				next++
			case len(out) > 0:
				m := take(&out)
				target.Heard(&m.header, len(m.records))
				records, err := receiver.Receive(m.header.Position, m.records, true, false)
				if err != nil {
					t.Fatal(err)
				}
				for ; records != nil; records = following(receiver) {
					got = append(got, records...)
					receiver.Applied(receiver.End())
				}
				if target.OwesAck() {
					post(&target, &back, 0, nil)
				}
			case len(back) > 0:
				n, err := sender.Acknowledge(take(&back).header.Acks[wire.Host])
				if err != nil {
					t.Fatal(err)
				}
				acked += n
			default:
				t.Fatalf("stuck with %d of %d messages sent, and %d acknowledged", next, len(lengths), acked)
			}
		}
		if !bytes.Equal(got, sent) || sender.MustAsk() {
			t.Fatalf("got %x of %x; the sender must still ask: %v", got, sent, sender.MustAsk())
		}
	})
}

// following passes on the next message, if it came early.
func following(r *Receiver) wire.Records {
	records := r.Peek()
	if records != nil {
		r.Pass()
	}
	return records
}

// Messages arrive in any order, and are applied at any later time. No copy may change until then.
func TestRetainedRecordsLastUntilTheyAreApplied(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := NewConn(limits)
		r := &c.Receive[wire.Device]
		var out []message
		var held []wire.Records
		var sent, got []byte
		for next := 0; next < 100 || len(got) < len(sent); {
			switch action := rapid.IntRange(0, 2).Draw(t, "action"); {
			case len(held) > 0 && (action == 0 || next == 100 && len(out) == 0):
				got, held = append(got, held[0]...), held[1:]
				r.Applied(FirstPosition + uint32(len(got)))
			case len(out) > 0 && (action == 1 || next == 100 || len(sent)-len(got) > int(limits.Window)-limits.Message):
				i := rapid.IntRange(0, len(out)-1).Draw(t, "arrival")
				records, err := r.Receive(out[i].header.Position, out[i].records, true, true)
				if err != nil {
					t.Fatal(err)
				}
				for ; records != nil; records = following(r) {
					held = append(held, records)
				}
				out = slices.Delete(out, i, i+1)
			case next < 100 && len(sent)-len(got) <= int(limits.Window)-limits.Message:
				records := bytes.Repeat([]byte{byte(next)}, 8*rapid.IntRange(1, 28).Draw(t, "words"))
				out = append(out, message{wire.Header{Position: FirstPosition + uint32(len(sent))}, records})
				sent = append(sent, records...)
				next++
			}
		}
		if !bytes.Equal(got, sent) {
			t.Fatalf("got %x of %x", got, sent)
		}
	})
}

func TestAnEmptyStoreIsFilledFromItsStart(t *testing.T) {
	c := NewConn(limits)
	r := &c.Receive[wire.Device]
	for i := range 3 {
		kept, err := r.Receive(r.End(), make([]byte, 40), true, true)
		if err != nil || &kept[0] != &r.store[0] {
			t.Fatalf("message %d is not at the start: %v", i, err)
		}
		r.Applied(r.End())
	}
}

func TestAnAcknowledgementWantedLaterIsAskedFor(t *testing.T) {
	c := NewConn(limits)
	h := c.Header(wire.Device, 0)
	c.Posted(&h, 8)
	s := &c.Send[wire.Device]
	before := s.MustAsk()
	s.Want(1)
	wanted := s.MustAsk()
	h = c.Header(wire.Device, wire.WantAck)
	c.Posted(&h, 0)
	if before || !wanted || s.MustAsk() {
		t.Errorf("must ask: %v at first, %v once wanted, %v once asked", before, wanted, s.MustAsk())
	}
}

func TestPositionsOutsideTheWindowAreRefused(t *testing.T) {
	c, first := NewConn(limits), uint32(FirstPosition)
	for _, position := range []uint32{first + limits.Window, first - 8, first + limits.Window - 8} {
		if _, err := c.Receive[wire.Host].Receive(position, make([]byte, 16), true, false); err == nil {
			t.Errorf("position %d was taken", position)
		}
	}
	if _, err := c.Send[wire.Host].Acknowledge(first + 8); err == nil {
		t.Error("what was never sent was acknowledged")
	}
}

func TestAPeerEndsOnceAndKeepsItsCause(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l Life
		var first error
		failed := false
		for _, event := range rapid.SliceOf(rapid.SampledFrom([]Event{Contact, Close, Fail, Exit})).Draw(t, "events") {
			cause, ends := errors.New("cause"), first == nil && event != Contact
			if ends {
				first, failed = cause, event == Fail
			}
			if l.On(event, cause) != ends || !errors.Is(l.Err(), first) || l.Failed() != failed {
				t.Fatalf("after event %d the state is %d, with %v", event, l.State(), l.Err())
			}
		}
	})
}

func TestPartingWaitsForBothFINs(t *testing.T) {
	var l Life
	expect := func(when string, sending, want bool) {
		t.Helper()
		if l.Parted(sending) != want {
			t.Errorf("%s: parted is %v", when, !want)
		}
	}
	expect("never contacted", false, true)
	l.On(Contact, nil)
	l.QueueFIN(time.Second)
	l.TriedFIN(false, 0)
	if flag, due := l.DueFIN(); flag != wire.FIN || !due {
		t.Error("a FIN that was refused is no longer due")
	}
	l.TriedFIN(true, 0)
	expect("its own FIN posted", false, false)
	l.On(Close, errors.New("closed"))
	expect("its own FIN in flight", true, false)
	expect("both done", false, true)
}

func TestOnlyAnUnbrokenSilenceLosesAPeer(t *testing.T) {
	var k Keepalive
	for tick := range 5 * LastTick {
		switch tick % (3 * (LastTick - 2)) {
		case LastTick - 2:
			k.heard(0)
		case 2 * (LastTick - 2):
			k.Advance()
		case 0:
			k.Vouch(0)
		}
		if k.Tick(1) == GiveUp {
			t.Fatalf("a live peer was given up at tick %d", tick)
		}
	}
	k.heard(0)
	var actions []Action
	for range LastTick + 1 {
		actions = append(actions, k.Tick(1))
	}
	if flags, _ := k.Due(); flags != wire.Ping || !slices.Contains(actions, Inquire) || slices.Index(actions, GiveUp) != LastTick {
		t.Errorf("a silent peer got flags %d and actions %v", flags, actions)
	}
}
