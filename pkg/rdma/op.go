package rdma

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
)

// Kind says what an operation does.
type Kind uint8

const (
	// Write copies local bytes into a peer's region. The peer is not told.
	Write = Kind(transport.Write)
	// WriteImm is a Write that also gives the peer a completion of kind Notice once the bytes are
	// there. Some NICs hold it back while the peer has no Recv posted, though it uses none up.
	WriteImm = Kind(transport.WriteImm)
	// Read copies bytes of a peer's region into the local one.
	Read = Kind(transport.Read)
	// Send delivers local bytes into any one buffer that the peer has posted with Recv. While the
	// peer has none it waits, and may hold up later operations to that peer.
	Send = Kind(transport.Send)
	// Recv posts a buffer for one Send from any peer. A longer message makes it fail.
	Recv = Kind(transport.Recv)
	// Notice is only ever a completion's kind: a peer's WriteImm has landed.
	Notice = Kind(transport.Notice)
)

var kindNames = map[Kind]string{Write: "Write", WriteImm: "WriteImm", Read: "Read", Send: "Send", Recv: "Recv", Notice: "Notice"}

// String gives the constant's name.
func (k Kind) String() string {
	if name, ok := kindNames[k]; ok {
		return name
	}
	return fmt.Sprintf("Kind(%d)", uint8(k))
}

// Flags modify an operation.
type Flags uint8

// Delivered holds back the completion of a Write or WriteImm until its bytes are in the peer's
// memory. Without it, a completion says only that the local bytes may be reused.
const Delivered = Flags(transport.Delivered)

// Peer is a connected endpoint. Connect numbers them from zero.
type Peer uint32

// Op is one operation. Its local bytes belong to the endpoint until its completion is polled.
type Op struct {
	Kind         Kind
	Flags        Flags
	Peer         Peer    // unused by Recv
	Imm          uint32  // the value that a WriteImm carries
	ID           uint64  // the caller's own, returned in the completion
	Local        *Region // may be nil if Length is zero
	Offset       uint64  // into Local
	Length       uint64
	Remote       Key    // for Write, WriteImm and Read
	RemoteOffset uint64 // into Remote
}

// Completion is the outcome of one Op, or a Notice.
type Completion struct {
	Kind   Kind
	Imm    uint32 // a Notice's value
	ID     uint64 // the Op's; zero in a Notice
	Length uint64 // the bytes that a Recv received
	Err    error  // nil if the operation succeeded
}

// maxBatch is how many operations Post hands to the backend at a time.
const maxBatch = 128

// Post starts ops[:n], even when err is not nil; err concerns ops[n], which has changed no memory.
// A short count with no error means that the fabric is busy, as it is while the first operation to
// a peer sets up the connection: call Poll, then post the rest. Each started operation gives one
// completion, unless its peer dies. The slice may be reused at once.
func (e *Endpoint) Post(ops []Op) (n int, err error) {
	for {
		rest := ops[n:]
		batch := e.batch[:min(len(rest), maxBatch)]
		for i := range batch {
			from, to := &rest[i], &batch[i]
			to.Kind, to.Flags = transport.Kind(from.Kind), transport.Flags(from.Flags&Delivered)
			to.Peer, to.Imm, to.ID = transport.Peer(from.Peer), from.Imm, from.ID
			to.Offset, to.Length, to.RemoteOffset = from.Offset, from.Length, from.RemoteOffset
			key := &from.Remote.key
			to.Remote.Base, to.Remote.Token, to.Remote.Length = key.Base, key.Token, key.Length
			if e.multiRail {
				to.Remote.Further = key.Further
			}
			if from.Local != nil {
				to.Local = from.Local.region
			} else {
				to.Local = nil
			}
		}
		started, err := e.backend.Post(batch)
		n += started
		if err != nil || started < len(batch) || n == len(ops) {
			return n, err
		}
	}
}

// Poll advances the fabric and fills out[:n]. A failed operation is a completion with its Err set;
// err is a failure of the endpoint itself.
func (e *Endpoint) Poll(out []Completion) (n int, err error) {
	return e.backend.Poll(unsafe.Slice((*transport.Completion)(unsafe.Pointer(unsafe.SliceData(out))), len(out)))
}

// Poll lets the backend fill the caller's slice, so the two layouts must agree.
var (
	_ = [1]int{}[unsafe.Sizeof(Completion{})-unsafe.Sizeof(transport.Completion{})]
	_ = [1]int{}[unsafe.Offsetof(Completion{}.Kind)-unsafe.Offsetof(transport.Completion{}.Kind)]
	_ = [1]int{}[unsafe.Offsetof(Completion{}.Imm)-unsafe.Offsetof(transport.Completion{}.Imm)]
	_ = [1]int{}[unsafe.Offsetof(Completion{}.ID)-unsafe.Offsetof(transport.Completion{}.ID)]
	_ = [1]int{}[unsafe.Offsetof(Completion{}.Length)-unsafe.Offsetof(transport.Completion{}.Length)]
	_ = [1]int{}[unsafe.Offsetof(Completion{}.Err)-unsafe.Offsetof(transport.Completion{}.Err)]
)
