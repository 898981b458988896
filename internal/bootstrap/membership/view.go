package membership

import "github.com/warprail/warprail/internal/bootstrap/protocol"

// The causes of a departure, as a notice gives them.
const (
	causeLeft   = iota // it called Leave; its own notice of that is its FIN
	causeDied          // its connection ended, or its listener is gone
	causeSilent        // it stopped responding, and may still run
)

// notice returns the message that says that rank has departed. text is its note, or why it is lost.
func notice(rank int, cause uint64, text []byte) protocol.Message {
	return protocol.Message{Kind: protocol.KindNotice, Nums: []uint64{uint64(rank), cause}, Blobs: [][]byte{text}}
}

// rankState is what a member knows of a rank. The view's methods record and ignore are the only transitions.
//
//	rankAlive ──notice of causeLeft, or ignore──► rankLeft
//	rankAlive ──notice of another cause─────────► rankLost
//
// A state that a notice has set is final. One that ignore has set yields to the first notice.
type rankState byte

const (
	rankAlive rankState = iota
	rankLeft
	rankLost
)

// view is one member's knowledge of the job's departures.
type view struct {
	state   []rankState // by rank
	notices [][]byte    // by rank: the frame of its notice, or nil

	unsent        []byte // the frames of the notices that are yet to be forwarded
	unsentForHubs []byte // those among them that this member's hubs may lack
}

func newView(size int) view {
	return view{state: make([]rankState, size), notices: make([][]byte, size)}
}

// record stores a notice and queues it for forwarding. It returns false if the rank has one already.
func (v *view) record(msg protocol.Message, forHubs bool) bool {
	rank, cause := msg.Nums[0], msg.Nums[1]
	if v.notices[rank] != nil {
		return false
	}
	v.state[rank] = rankLost
	if cause == causeLeft {
		v.state[rank] = rankLeft
	}
	frame := msg.Frame()
	v.notices[rank] = frame
	v.unsent = append(v.unsent, frame...)
	if forHubs {
		v.unsentForHubs = append(v.unsentForHubs, frame...)
	}
	return true
}

// ignore counts a rank as having left, without a notice that would tell anybody else so.
func (v *view) ignore(rank int) { v.state[rank] = rankLeft }

// bitmapSize is the length of what known returns.
func (v *view) bitmapSize() int { return (len(v.notices) + 7) / 8 }

// known returns a bitmap of the ranks that have a notice.
func (v *view) known() []byte {
	bits := make([]byte, v.bitmapSize())
	for rank, frame := range v.notices {
		if frame != nil {
			bits[rank/8] |= 1 << (rank % 8)
		}
	}
	return bits
}

// missingFrom returns the frames of the notices whose bits are clear in another member's bitmap.
func (v *view) missingFrom(known []byte) (frames []byte) {
	for rank, frame := range v.notices {
		if known[rank/8]&(1<<(rank%8)) == 0 {
			frames = append(frames, frame...)
		}
	}
	return frames
}
