package teamsync

import (
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// This file has the buffers that mailboxes borrow for a long call. They take megabytes, so the teams share them.

// maxSpareBytes is the most that a table keeps between calls.
const maxSpareBytes = 8 << 20

// spareBuffers is the buffers that no mailbox has at present.
type spareBuffers struct {
	free  [][]byte
	bytes int // their capacity
}

// get returns an empty buffer, which may have no room.
func (s *spareBuffers) get() (buffer []byte) {
	if last := len(s.free) - 1; last >= 0 {
		buffer, s.free[last], s.free = s.free[last], nil, s.free[:last]
		s.bytes -= cap(buffer)
	}
	return buffer
}

func (s *spareBuffers) put(buffer []byte) {
	if s.bytes+cap(buffer) <= maxSpareBytes {
		s.free, s.bytes = append(s.free, buffer[:0]), s.bytes+cap(buffer)
	}
}

// lenderFor returns the spare buffers if the team of that mailbox is borrowing them, or else nil.
func (t *Table) lenderFor(box uint64) *spareBuffers {
	if slot := box &^ wire.SyncData / 2; slot < ipc.Slots && t.teams[slot] != nil && t.teams[slot].borrows.Load() {
		return &t.spare
	}
	return nil
}

// BorrowBuffers has the team's mailboxes keep long data in shared buffers, until ReturnBuffers.
func (t *Team) BorrowBuffers() { t.borrows.Store(true) }

// ReturnBuffers ends the life of the finished rounds' data. What a member has sent for a later round is kept.
func (t *Team) ReturnBuffers() {
	t.table.lock()
	defer t.table.unlock()
	t.borrows.Store(false)
	finished := t.State.Finished.Load()
	for _, rank := range t.members {
		inbox := t.table.members[rank].inbox
		for box := boxOf(t.slot, 0); box <= boxOf(t.slot, 1) && box < uint64(len(inbox)); box++ {
			b := &inbox[box]
			if !b.borrowed {
				continue
			}
			kept := b.own[:0]
			if b.round != finished && b.round != finished-1 {
				kept = append(kept, b.data...)
			}
			t.table.spare.put(b.data)
			b.borrowed, b.own, b.data = false, nil, kept
		}
	}
}
