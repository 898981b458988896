package bootstrap

import (
	"bytes"
	"math"
	"slices"
	"sync"
)

// board is the job's one meeting point. All members see its announcements in the same order.
type board struct {
	mu        sync.Mutex
	seats     []seat
	completed uint64 // rounds whose result has been announced
	ready     int    // seats that have contributed to the next round

	// Where the mesh reports departures, the board announces only those that fail more rounds.
	terse  bool
	fewest uint64 // rounds that every member which has gone contributed to
}

type seat struct {
	tell  func(frame []byte) // never blocks, and leaves the frame unchanged
	parts [][]byte           // contributions to the rounds from board.completed on
	gone  bool
}

func newBoard(size int) *board { return &board{seats: make([]seat, size), fewest: math.MaxUint64} }

// seatLocal returns a member that lives in the board's process. It gets the same frames as a remote
// one. They were made here, so one that is refused is a bug.
func (b *board) seatLocal(rank int) *member {
	direct := func(handle func(message) error) func([]byte) {
		return func(frame []byte) {
			msg, err := decode(bytes.Clone(frame[lengthBytes:]))
			if err == nil {
				err = handle(msg)
			}
			if err != nil {
				panic("bootstrap: " + err.Error())
			}
		}
	}
	m := newMember(rank, len(b.seats))
	m.send = direct(func(msg message) error { return b.handle(rank, msg) })
	b.seats[rank].tell = direct(m.handle)
	return m
}

// handle acts on a message from a member.
func (b *board) handle(rank int, msg message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seats[rank].gone {
		return nil
	}
	switch msg.kind {
	case kindContribute:
		b.contribute(rank, msg.blobs[0])
	case kindAsk:
		b.nameMissing(rank, msg.nums[0])
	case kindLeave:
		b.depart(rank, kindLeft, msg.blobs[0])
	default:
		return msg.unexpected()
	}
	return nil
}

// lose announces the death of a member, unless it has left already.
func (b *board) lose(rank int, why string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.seats[rank].gone {
		b.depart(rank, kindDied, []byte(why))
	}
}

func (b *board) contribute(rank int, part []byte) {
	from := &b.seats[rank]
	if from.parts = append(from.parts, part); len(from.parts) == 1 {
		b.ready++
	}
	if b.ready < len(b.seats) {
		return
	}
	parts := make([][]byte, len(b.seats))
	for i := range b.seats {
		s := &b.seats[i]
		parts[i] = s.parts[0]
		if s.parts = slices.Delete(s.parts, 0, 1); len(s.parts) == 0 {
			b.ready--
		}
	}
	b.announce(frame(kindResult, []uint64{b.completed}, parts...))
	b.completed++
}

// nameMissing tells rank who has yet to contribute to a round. If nobody has, the result is already
// on its way, and is the answer.
func (b *board) nameMissing(rank int, round uint64) {
	nums := []uint64{round}
	for i := range b.seats {
		if b.contributed(i) <= round {
			nums = append(nums, uint64(i))
		}
	}
	if len(nums) > 1 {
		b.seats[rank].tell(frame(kindMissing, nums))
	}
}

func (b *board) contributed(rank int) uint64 { return b.completed + uint64(len(b.seats[rank].parts)) }

func (b *board) depart(rank int, how kind, text []byte) {
	b.seats[rank].gone = true
	if rounds := b.contributed(rank); !b.terse || rounds < b.fewest || rank == 0 {
		b.fewest = min(b.fewest, rounds)
		b.announce(frame(how, []uint64{uint64(rank), rounds}, text))
	}
}

func (b *board) announce(frame []byte) {
	for _, s := range b.seats {
		if !s.gone {
			s.tell(frame)
		}
	}
}
