package collective

import (
	"fmt"
	"math/rand/v2"
	"os"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// This file lets mapped members read a source that is in no heap, where the kernel allows that. It spares the copy
// into a window, and each cache line's trip from one core to the next and back.

const (
	// inSource marks an address as an offset in the call's source, wherever a member has that.
	inSource = 1 << 62
	// minPrivateBlock is the shortest block that is worth a system call.
	minPrivateBlock = 32 << 10
)

// permission is what a team knows of whether its members may read each other's memory.
type permission uint8

const (
	untried permission = iota
	granted
	denied
)

// privateSources is where the members have the present call's source.
type privateSources struct {
	permission permission
	pids       []int    // by member, once tried
	addresses  []uint64 // by member
	token      [8]byte  // what the others read to find the permission
}

// A member's window has these words during the plan's round. The token shows that a pid means the same process here.
const sourceAt, pidAt, tokenAddressAt, tokenAt = 0, 8, 16, 24

var ownPID = os.Getpid()

// mayReadPrivately reports whether the call would gain by it. Members with one signature find the same. It does
// where all members read, and each byte has one reader. Otherwise the windows are as quick.
func (r *Runner) mayReadPrivately() bool {
	kind := r.call.Kind
	suits := kind == AllToAll || r.size() == 2 && (kind == AllGather || kind == AllGatherV)
	return suits && len(r.domains) == 1 && r.size() > 1 && r.private.permission != denied && r.wholeLength() >= r.size()*minPrivateBlock
}

// showSource tells the members where this one's source is, in a window whose address it returns. It reports whether
// they could read that source.
func (r *Runner) showSource() (window uint64, readable bool) {
	c, p, table := &r.call, &r.private, r.nextWindow()
	if p.permission == untried {
		le.PutUint64(p.token[:], rand.Uint64())
		le.PutUint64(table.Bytes()[tokenAddressAt:], uint64(uintptr(unsafe.Pointer(&p.token))))
		le.PutUint64(table.Bytes()[pidAt:], uint64(ownPID))
		copy(table.Bytes()[tokenAt:], p.token[:])
	}
	le.PutUint64(table.Bytes()[sourceAt:], c.Src.Address())
	readable = c.Kind != AllToAll || c.Src.Address() != c.Dst.Address()
	if readable && c.Src.Len() > 0 && !c.Src.Symmetric() {
		readable = ipc.ReadProcess(r.sizePayload(1), ownPID, c.Src.Address()) == nil
	}
	return table.HeapAddress(0), readable
}

// findSources follows the round after showSource, and reports whether all members may read each other's memory. The
// team's first such call takes a round to find that out.
func (r *Runner) findSources(window uint64) bool {
	p := &r.private
	p.addresses = p.addresses[:0]
	for member := range r.size() {
		p.addresses = append(p.addresses, le.Uint64(r.mapped(member).Host.Bytes[window+sourceAt:]))
	}
	if p.permission == untried {
		p.permission = r.tryPermission(window)
	}
	return p.permission == granted
}

// tryPermission reads every member's token, and has the members vote.
func (r *Runner) tryPermission(window uint64) permission {
	p, refused := &r.private, uint64(0)
	for member := range r.size() {
		table, seen := r.mapped(member).Host.Bytes[window:], r.sizePayload(len(p.token))
		p.pids = append(p.pids, int(le.Uint64(table[pidAt:])))
		if ipc.ReadProcess(seen, p.pids[member], le.Uint64(table[tokenAddressAt:])) != nil || le.Uint64(seen) != le.Uint64(table[tokenAt:]) {
			refused = 1
		}
	}
	votes := le.AppendUint64(r.payload[:0], refused)
	r.syncWith(votes, func(dst, a, b []byte) { dst[0] = a[0] | b[0] })
	if r.err != nil || votes[0] != 0 {
		return denied
	}
	return granted
}

// readSource fills dst from an offset of a member's source, unless the call has failed.
func (r *Runner) readSource(dst []byte, member int, offset uint64) {
	if r.err != nil {
		return
	}
	if member == r.Me {
		r.copy(dst, r.call.Src.Bytes()[offset:])
		return
	}
	if err := ipc.ReadProcess(dst, r.private.pids[member], r.private.addresses[member]+offset); err != nil { // it has left the call
		r.err = fmt.Errorf("%s: %w", r.round.Name, &errs.PeerError{Rank: r.Ranks[member], Err: rma.Lost(err)})
	}
}
