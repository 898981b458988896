package transport

import "strings"

// Kind selects what an Op does.
type Kind uint8

// The operations.
const (
	// Write copies local bytes into a peer's region.
	Write Kind = iota + 1
	// WriteImm is a Write that also gives the peer a completion of kind Notice, once the bytes are there.
	WriteImm
	// Read copies bytes of a peer's region into the local one.
	Read
	// Send delivers local bytes into any one buffer that the peer has posted with Recv.
	// It waits in the fabric while the peer has none.
	Send
	// Recv posts a buffer for one Send from any peer.
	Recv
	// Notice is only a completion's kind: a peer's WriteImm has landed.
	Notice
)

// Flags modify an Op.
type Flags uint8

const (
	// Delivered holds back a write's completion until its bytes are in the peer's memory.
	// Without it, a completion says only that the local bytes may be reused.
	Delivered Flags = 1 << iota
	// AnyRail frees an operation from the first of several rails, and a backend ignores it.
	//   - A WriteImm gives a Notice for each of its fragments, as soon as that has landed. Its Imm must
	//     leave FurtherNotices clear.
	//   - A Send may wait for a Recv with this flag, whatever others are posted. Such receives are shared
	//     out among the rails, so the peer must keep at least MaxRails of them posted.
	AnyRail
)

// FurtherNotices is the bits of a Notice's value that count the other notices of its AnyRail write.
const FurtherNotices = MaxRails - 1

// Peer identifies a connected endpoint. Connect numbers them from zero.
type Peer uint32

// MaxRails is how many endpoints can be joined into one.
const MaxRails = 4

// Key is what a peer needs to reach a region. It is plain data, to be sent by any means.
type Key struct {
	Base   uint64 // what the fabric calls the region's first byte
	Token  uint64 // the fabric's access key
	Length uint64 // the region's size in bytes

	// Further is for an endpoint of several rails. A backend leaves it zero and ignores it.
	Further FurtherKeys
}

// FurtherKeys is a region's key on each rail after the first.
type FurtherKeys struct {
	Rails [MaxRails - 1]struct{ Base, Token uint64 }
	Skew  uint64 // the region's address modulo the cache line size; Base may be an offset and not show it
}

// Region is memory registered with one endpoint.
type Region interface {
	// Key lets a peer write and read the region.
	Key() Key
	// Close ends the registration. No operation on the region may be in flight.
	Close() error
}

// Op is one operation. Its local bytes belong to the endpoint until its completion is polled.
type Op struct {
	Kind         Kind
	Flags        Flags
	Peer         Peer   // unused by Recv
	Imm          uint32 // WriteImm's value
	ID           uint64 // the caller's own, returned in the completion
	Local        Region
	Offset       uint64 // into Local
	Length       uint64
	Remote       Key    // Write, WriteImm and Read
	RemoteOffset uint64 // into Remote
}

// Completion is the outcome of one Op, or a Notice. Every accepted Op gives exactly one,
// except that a fabric may stay silent about operations to a peer that has died.
type Completion struct {
	Kind   Kind
	Imm    uint32 // a Notice's value
	ID     uint64 // the Op's; zero in a Notice
	Length uint64 // bytes received, for Recv
	Err    error
}

// Info describes an open endpoint.
type Info struct {
	Transport   string // as a user would name it, such as "fabric:tcp"
	Provider    string // what implements it, such as "net" or "tcp;ofi_rxm"
	Device      string // the NIC or interface; with several rails, one for each, joined by commas
	MaxTransfer uint64 // the longest Write, WriteImm or Read
	MaxSend     uint64 // the longest Send
	RecvDepth   int    // how many Recv operations may be posted at once
	Software    bool   // a peer's writes and reads advance only while this endpoint is polled
	Policy      string // how transfers are spread over the rails; empty with one rail

	// Ordered says that a Send arrives only after every earlier Write to that peer has landed, and never
	// if one has failed. It promises no order among writes, nor among sends.
	Ordered bool
}

// OnCPU reports whether the CPU moves the bytes. libfabric's efa counts as Software, since it may need
// its target polled, but there the NIC moves them.
func (i Info) OnCPU() bool { return i.Software && i.Provider != "efa" }

// Rails lists each rail's device.
func (i Info) Rails() []string { return strings.Split(i.Device, ",") }

// Endpoint is one attachment to a fabric. It is not safe for concurrent use.
// Nothing is promised to advance unless both ends call Poll.
type Endpoint interface {
	// Info describes the endpoint and its limits.
	Info() Info
	// Address is what a peer passes to Connect.
	Address() []byte
	// Connect adds a peer, which may be this endpoint. It does not wait for the peer.
	// Both ends connect before either posts to the other.
	Connect(address []byte) (Peer, error)
	// Register makes host memory usable in operations. The memory must not move or be freed
	// until the region or the endpoint is closed.
	Register(memory []byte) (Region, error)
	// Post starts ops[:n], even when err is not nil; err concerns ops[n]. A short count with no
	// error means that the fabric is busy: Poll, then post the rest. It does not allocate.
	Post(ops []Op) (n int, err error)
	// Poll advances the fabric and fills out[:n]. It never blocks, and allocates only for errors.
	Poll(out []Completion) (n int, err error)
	// Close abandons what is in flight and closes every region. It is safe to repeat.
	Close() error
}

// Abandoner is an Endpoint that can end operations early.
type Abandoner interface {
	// Abandon fails the operations to a peer that is taken to be gone, as far as the fabric allows,
	// unless they end within a moment. Their buffers might otherwise never come back.
	Abandon(peer Peer)
}

// Traffic is what an endpoint has posted on one rail, receives left out.
type Traffic struct {
	Device            string
	Operations, Bytes uint64
}

// Counter is an Endpoint of several rails. Calling Traffic counts as using the endpoint.
type Counter interface {
	// Traffic has an entry for each rail. An operation that is split counts once on each of its rails.
	Traffic() []Traffic
}
